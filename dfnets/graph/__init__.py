"""Graphs as sparse operators."""

from dfnets.graph import _pytree  # registers the operator with torch
from dfnets.graph._csr import (
    MOST_NODES,
    Csr,
    carries_gradient,
    compress,
    is_sparse,
    sparse_entries,
    transpose,
)
from dfnets.graph._edges import read_edges
from dfnets.graph._laplacian import laplacian
from dfnets.graph._lean import distinct_edges
from dfnets.graph._operator import GraphOperator, from_parts
from dfnets.graph._partition import Partition, PartitionedOperator, even_counts, partition_of
from dfnets.graph._pyg import chebyshev_operator, gcn_operator
from dfnets.graph._spectrum import Spectrum, to_scipy

__all__ = ["GraphOperator", "laplacian"]
