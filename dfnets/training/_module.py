"""Released pickles name this module."""

from dfnets.training._node import NodePredictor  # noqa: F401
