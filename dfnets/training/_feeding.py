"""Released pickles name this module."""

from dfnets.training._loaders import EdgeList, WholeGraph  # noqa: F401
