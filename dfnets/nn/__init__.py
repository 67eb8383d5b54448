"""Layers and models."""

from dfnets.nn import baselines
from dfnets.nn._attention import FeedbackAttentionConv
from dfnets.nn._carry import carried_state, is_carried_state, load_carried_state
from dfnets.nn._conv import BothWays, FeedbackConv
from dfnets.nn._dfnet import DenseBlock, DFNet
from dfnets.nn._features import as_blocks
from dfnets.nn._linear import BlockLinear, Init
from dfnets.nn._norm import FeatureBatchNorm
from dfnets.nn._polynomials import appnp, mean_of_powers, power
from dfnets.nn._prefiltered import PrefilteredNet
from dfnets.nn._protocols import (
    LayerFactory,
    NetworkFactory,
    edge_index_of,
    lambda_max_of,
    make_layer,
    operator_for,
)
from dfnets.nn._residual import ResidualNet, WithOwnFeatures
from dfnets.nn._ridge import FilteredRidge
from dfnets.nn._stand_ins import APPNP, ChebConv, SGConv, TAGConv
from dfnets.ops import Block, select

__all__ = [
    "FeedbackConv",
    "DFNet",
    "ResidualNet",
    "DenseBlock",
    "FeedbackAttentionConv",
    "PrefilteredNet",
    "FilteredRidge",
    "APPNP",
    "SGConv",
    "TAGConv",
    "ChebConv",
    "BothWays",
    "WithOwnFeatures",
    "BlockLinear",
    "FeatureBatchNorm",
    "carried_state",
    "load_carried_state",
    "LayerFactory",
    "NetworkFactory",
    "Block",
    "Init",
    "baselines",
]
