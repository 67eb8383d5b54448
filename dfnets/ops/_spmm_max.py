"""The sparse product with a maximum in place of the sum, and nothing of size E x F."""

import torch
from torch import Tensor

from dfnets.graph import Adjacency


def spmm_max(matrix: Adjacency, x: Tensor, *, smallest: bool = False) -> Tensor:
    """Returns the largest of matrix.values[e] * x[j] over each row's entries, or 0 if it has none.

    Gradients reach `x` and the values as from torch's `scatter_reduce` onto zeros. Entries that tie
    get equal shares, and a maximum of exactly 0 loses one more share to the zero that it replaced.

    Args:
        matrix: Its values are `[E]`, or `[E, heads]` to multiply each head's part of the channels.
        x: `[..., N, F]`.
        smallest: Takes the minimum instead.

    Examples:
        >>> matrix = Adjacency.from_edges(torch.tensor([0, 0]), torch.tensor([1, 2]), (1, 3))
        >>> spmm_max(matrix, torch.tensor([[8.0], [2.0], [4.0]]))
        tensor([[4.]])
    """
    if x.shape[-2] != matrix.shape[1]:
        raise ValueError(f"x has {x.shape[-2]} rows, but the matrix has {matrix.shape[1]} columns.")
    if matrix.values.ndim > 1 and x.shape[-1] % matrix.values.shape[1]:
        raise ValueError(f"{matrix.values.shape[1]} heads cannot share {x.shape[-1]} channels.")
    if x.ndim > 2:
        each = [spmm_max(matrix, one, smallest=smallest) for one in x.flatten(0, -3)]
        return torch.stack(each).unflatten(0, x.shape[:-2])
    matrix = matrix.with_dtype(x.dtype)
    return _reference(x, matrix.values, matrix, smallest)


def _reference(x: Tensor, values: Tensor, matrix: Adjacency, smallest: bool) -> Tensor:
    by_head = values if values.ndim > 1 else values[:, None]
    parts = x.index_select(0, matrix.columns).unflatten(1, (by_head.shape[1], -1))
    messages = (parts * by_head[..., None]).flatten(1)
    rows = matrix.entry_rows()[:, None].expand_as(messages)
    zeros = messages.new_zeros(matrix.shape[0], x.shape[1])
    return zeros.scatter_reduce(
        0, rows, messages, "amin" if smallest else "amax", include_self=False
    )
