"""Layers and models."""

from dfnets.nn import baselines
from dfnets.nn._attention import FeedbackAttentionConv
from dfnets.nn._both_ways import BothWays
from dfnets.nn._conv import FeedbackConv
from dfnets.nn._dense_block import DenseBlock
from dfnets.nn._dfnet import DFNet
from dfnets.nn._features import as_blocks
from dfnets.nn._graph_cache import operator_for
from dfnets.nn._hops import monomial
from dfnets.nn._linear import BlockLinear, Init
from dfnets.nn._norm import FeatureBatchNorm
from dfnets.nn._prefiltered import PrefilteredNet
from dfnets.nn._protocols import (
    LayerFactory,
    NetworkFactory,
    edge_index_of,
    lambda_max_of,
    make_layer,
)
from dfnets.nn._residual import ResidualNet, WithOwnFeatures
from dfnets.nn._ridge import FilteredRidge
from dfnets.nn._stand_ins import APPNP, ChebConv, SGConv, TAGConv
from dfnets.ops import Block, select

__all__ = [
    "APPNP",
    "Block",
    "BlockLinear",
    "BothWays",
    "ChebConv",
    "DFNet",
    "DenseBlock",
    "FeatureBatchNorm",
    "FeedbackAttentionConv",
    "FeedbackConv",
    "FilteredRidge",
    "Init",
    "LayerFactory",
    "NetworkFactory",
    "PrefilteredNet",
    "ResidualNet",
    "SGConv",
    "TAGConv",
    "WithOwnFeatures",
    "baselines",
]
