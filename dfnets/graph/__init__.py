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
from dfnets.graph._derived import once_for_each_operator
from dfnets.graph._edges import read_edges
from dfnets.graph._given import HOW_TO_CENTRE, is_uncentred_laplacian
from dfnets.graph._laplacian import ALONG_AND_AGAINST, laplacian
from dfnets.graph._lean import distinct_edges
from dfnets.graph._links import Links, SortedEntries, link
from dfnets.graph._operator import GraphOperator, from_parts
from dfnets.graph._partition import Partition, PartitionedOperator, even_counts, partition_of
from dfnets.graph._pyg import gcn_operator, quick_chebyshev_operator, quick_gcn_operator
from dfnets.graph._quick import for_reuse, quick_operator
from dfnets.graph._snapshot import Snapshot
from dfnets.graph._spectrum import Spectrum, to_scipy
from dfnets.graph._submatrix import submatrix
from dfnets.graph._traceable import traceable_laplacian
from dfnets.graph._tracing import has_plain_tensors, is_recorded, under_transform

__all__ = ["GraphOperator", "gcn_operator", "laplacian"]
