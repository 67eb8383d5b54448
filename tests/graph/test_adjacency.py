import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dfnets.graph import Adjacency
from dfnets.ops import plain_torch, use_backend

PAIRS = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 4)), max_size=30).map(
    lambda pairs: torch.tensor(pairs).long().view(-1, 2).T
)


@given(edges=PAIRS)
def test_the_counting_sort_is_the_plain_one(edges):
    weights = torch.rand(edges.shape[1])
    with plain_torch():
        expected = Adjacency.from_edges(*edges, (7, 5), weights)
    found = Adjacency.from_edges(*edges, (7, 5), weights)
    torch.testing.assert_close(tuple(found), tuple(expected))
    dense = torch.zeros(7, 5).index_put(tuple(edges), weights, accumulate=True)
    assert found.transposed().to_scipy().toarray() == pytest.approx(dense.T.numpy())


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("pair", [(7, 0), (0, 5), (-1, 0), (0, -1), (2**40, 0)])
def test_an_index_out_of_range_is_refused(pair, backend):
    with use_backend(backend), pytest.raises(IndexError, match="does not exist"):
        Adjacency.from_edges(*torch.tensor(pair)[:, None], (7, 5))
