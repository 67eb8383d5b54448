"""Graphs as sparse operators."""

from dfnets.graph._adjacency import MOST_NODES, Adjacency
from dfnets.graph._cache import (
    as_plain,
    cached_operator,
    forget,
    is_trusted,
    once_for_each_operator,
    remember,
    trust,
)
from dfnets.graph._inputs import is_sparse, read_edges, sparse_entries, to_scipy
from dfnets.graph._laplacian import (
    ALONG_AND_AGAINST,
    gcn_operator,
    laplacian,
    traceable_chebyshev_operator,
    traceable_gcn_operator,
)
from dfnets.graph._large import distinct_edges
from dfnets.graph._operator import (
    GraphOperator,
    fast_order,
    inverse_order,
    make_operator,
    operator_from_state,
    partition_of,
)
from dfnets.graph._partition import Partition, even_counts
from dfnets.graph._spectrum import (
    HOW_TO_CENTRE,
    UNKNOWN,
    Spectrum,
    eigenvalue_range,
    is_uncentred_laplacian,
)
from dfnets.graph._submatrix import submatrix

__all__ = ["laplacian", "GraphOperator", "gcn_operator"]
