import numpy as np
import pytest
import scipy.sparse
import torch

from dfnets import GraphOperator
from tests.support import random_laplacian


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    "convert", [scipy.sparse.csc_matrix, lambda m: torch.tensor(m).to_sparse()]
)
def test_a_matrix_is_taken_as_it_is(symmetric, convert):
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((12, 12)) * (rng.random((12, 12)) < 0.3)
    matrix = matrix + matrix.T if symmetric else matrix
    operator = GraphOperator.from_matrix(convert(matrix))
    assert (operator.num_nodes, operator.symmetric, operator.lambda_max) == (12, symmetric, None)
    np.testing.assert_array_equal(operator.to_scipy().toarray(), matrix)
    assert np.linalg.norm(matrix, 2) <= operator.norm_bound


def test_values_never_fall_below_float32():
    assert random_laplacian().to(torch.bfloat16).dtype == torch.float32


def test_corrupt_sparse_matrices_are_refused():
    from_scipy = scipy.sparse.csr_array(np.eye(3))
    from_scipy.indices[1] = 99
    from_torch = torch.sparse_coo_tensor([[0], [99]], [1.0], (3, 3), check_invariants=False)
    for matrix in (from_scipy, from_torch):
        with pytest.raises(ValueError, match="not a valid sparse matrix"):
            GraphOperator.from_matrix(matrix)


def test_a_dense_matrix_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="to_sparse"):
        GraphOperator.from_matrix(torch.eye(3))
