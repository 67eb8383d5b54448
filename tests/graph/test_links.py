import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dfnets
from dfnets.graph import link, traceable_laplacian
from dfnets.graph._links import plain_sort

PAIRS = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 4)), max_size=30).map(
    lambda pairs: torch.tensor(pairs).long().view(-1, 2).T
)


@given(edges=PAIRS)
def test_the_counting_sort_is_the_plain_one(edges):
    expected = plain_sort(*edges, 7, 5), plain_sort(*edges.flip(0), 5, 7)
    torch.testing.assert_close(tuple(link(*edges, (7, 5))), expected)


@pytest.mark.parametrize("pair", [(7, 0), (0, 5), (-1, 0), (0, -1), (2**40, 0)])
def test_an_index_out_of_range_is_refused(pair):
    with pytest.raises(IndexError, match="does not exist"):
        link(*torch.tensor(pair)[:, None], (7, 5))


@given(edges=PAIRS, weighted=st.booleans(), loops=st.booleans(), bound=st.sampled_from([2.0, 3.0]))
def test_the_traceable_laplacian_is_the_usual_one(edges, weighted, loops, bound):
    weights = torch.randint(4, edges.shape[1:]) / 2 if weighted else None
    options = {"num_nodes": 8, "self_loops": loops, "lambda_max": bound}
    found, expected = (
        build(edges, weights, **options).to_scipy().toarray()
        for build in (traceable_laplacian, dfnets.laplacian)
    )
    assert found == pytest.approx(expected, abs=1e-12)
