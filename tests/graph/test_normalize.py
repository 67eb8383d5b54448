import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dfnets import laplacian
from dfnets.graph import ALONG_AND_AGAINST
from dfnets.graph._laplacian import traceable_laplacian
from tests.graph.test_adjacency import PAIRS


@given(
    st.lists(
        st.tuples(st.integers(0, 7), st.integers(0, 7), st.sampled_from([0, 0.3, 1, 5])),
        max_size=30,
    ),
    st.booleans(),
    st.fixed_dictionaries(
        {
            "self_loops": st.booleans(),
            "directed": st.booleans(),
            "normalization": st.sampled_from(["sym", "rw", "in_out", None]),
            "lambda_max": st.sampled_from([None, 300.0]),
            "dtype": st.sampled_from([torch.float32, torch.float64]),
        }
    ),
)
def test_the_low_memory_build_matches_the_differentiable_one(
    monkeypatch, edges, weighted, settings
):
    monkeypatch.setattr("dfnets.graph._large._CHUNK", 3)
    table = torch.tensor(edges, dtype=torch.float64).reshape(-1, 3).T
    pairs, weights = table[:2].long(), table[2] if weighted else torch.ones(len(edges))
    lean = laplacian(pairs, weights if weighted else None, num_nodes=9, **settings)
    plain = laplacian(pairs, weights.clone().requires_grad_(), num_nodes=9, **settings)
    assert (lean.dtype, lean.symmetric) == (plain.dtype, plain.symmetric)
    assert lean.norm_bound == pytest.approx(plain.norm_bound)
    for ours, theirs in ((lean, plain), (lean.transposed(), plain.transposed())):
        assert ours.to_scipy().toarray() == pytest.approx(
            theirs.to_scipy().toarray(), rel=1e-12 if lean.dtype.itemsize == 8 else 1e-6, abs=1e-12
        )


@given(
    edges=PAIRS,
    weighted=st.booleans(),
    loops=st.booleans(),
    bound=st.sampled_from([2.0, 3.0]),
    form=st.sampled_from([{}, ALONG_AND_AGAINST]),
)
def test_the_traceable_laplacian_is_the_usual_one(edges, weighted, loops, bound, form):
    weights = torch.randint(4, edges.shape[1:]) / 2 if weighted else None
    options = {"num_nodes": 8, "self_loops": loops, "lambda_max": bound, **form}
    found, expected = (
        build(edges, weights, **options).to_scipy().toarray()
        for build in (traceable_laplacian, laplacian)
    )
    assert found == pytest.approx(expected, abs=1e-12)
