"""Graphs as sparse operators."""

from dfnets.graph import _pytree  # noqa: F401  (registers)
from dfnets.graph._laplacian import laplacian
from dfnets.graph._operator import GraphOperator

__all__ = ["GraphOperator", "laplacian"]
