"""Layers and models."""

from dfnets.nn import baselines
from dfnets.nn._attention import FeedbackAttentionConv
from dfnets.nn._conv import FeedbackConv
from dfnets.nn._dense_block import DenseBlock
from dfnets.nn._dfnet import DFNet
from dfnets.nn._linear import BlockLinear
from dfnets.nn._norm import FeatureBatchNorm
from dfnets.nn._prefiltered import PrefilteredNet
from dfnets.nn._residual import ResidualNet, WithOwnFeatures
from dfnets.nn._stand_ins import APPNP, ChebConv, SGConv, TAGConv

__all__ = [
    "APPNP",
    "BlockLinear",
    "ChebConv",
    "DFNet",
    "DenseBlock",
    "FeatureBatchNorm",
    "FeedbackAttentionConv",
    "FeedbackConv",
    "PrefilteredNet",
    "ResidualNet",
    "SGConv",
    "TAGConv",
    "WithOwnFeatures",
    "baselines",
]
