"""The recursion at its best in torch and in GraphBLAS."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Numbers = Sequence[float]


def horner(matrix: Tensor, terms: list[tuple[Numbers, Tensor]]) -> Tensor:
    """The sum over `terms` of polynomial(matrix) @ signal, with one `addmm` per hop."""
    top = max(len(coefficients) for coefficients, _ in terms) - 1
    total, scale = None, 1.0
    for power in range(top, -1, -1):
        added = [(c[power], signal) for c, signal in terms if power < len(c) and c[power]]
        factor, signal = added.pop(0) if added else (0.0, terms[0][1])
        if total is not None:
            total, scale = torch.addmm(signal, matrix, total, beta=factor, alpha=scale), 1.0
        elif added or top == 0:
            total = signal * factor
        else:
            total, scale = signal, factor
        for factor, signal in added:
            total.add_(signal, alpha=factor)
    assert total is not None
    return total


class BestTorch(torch.autograd.Function):
    """Joint Horner; Q x is computed once; backward stores nothing and has its own transpose."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, state: Tensor, *plan: Any) -> Tensor:
        matrix, _, feedback, feedforward, steps = ctx.plan = plan
        loop = [0.0, *(-c for c in feedback)]
        if steps == 1:
            return horner(matrix, [(loop, state), (feedforward, x)])
        forcing = horner(matrix, [(feedforward, x)])
        for _ in range(steps):
            state = horner(matrix, [(loop, state), ([1.0], forcing)])
        return state

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        _, transposed, feedback, feedforward, steps = ctx.plan
        loop = [0.0, *(-c for c in feedback)]
        total, gradient = upstream[0], horner(transposed, [(loop, upstream[0])])
        for step in range(1, steps):
            total = total + gradient if step == 1 else total.add_(gradient)
            gradient = horner(transposed, [(loop, gradient)])
        return horner(transposed, [(feedforward, total)]), gradient, *[None] * 5


class GraphBlas:
    """The same joint Horner by `mxm` with an accumulator, on signals in its own full matrices.

    Its matrices refer to themselves, so each is cleared after its last use: waiting for the garbage
    collector would cost gigabytes and fresh pages in each hop. A result lasts until the next call.
    """

    def __init__(self, matrix: Any, x: Tensor, state: Tensor, *plan: Any) -> None:
        import graphblas

        graphblas.ss.config["nthreads"] = torch.get_num_threads()
        self.matrix, self.plan = graphblas.io.from_scipy_sparse(matrix.astype("f4")), plan
        self.x, self.state = (graphblas.Matrix.from_dense(s.detach().numpy()) for s in (x, state))
        self.binary, self.semiring = graphblas.binary, graphblas.semiring.plus_times
        feedback, feedforward, _ = plan
        # `mxm` has no factor, so a leading coefficient goes into a copy of the matrix, once.
        self.scaled = {c: self._times(self.matrix, c) for c in (-feedback[-1], feedforward[-1])}
        self.result = self.x.dup()

    def __call__(self) -> Any:
        self.result.clear()
        self.result = self._recursion()
        return self.result

    def _recursion(self) -> Any:
        feedback, feedforward, steps = self.plan
        loop, state = [0.0, *(-c for c in feedback)], self.state
        if steps == 1:
            return self._horner([(loop, state), (feedforward, self.x)])
        forcing = self._horner([(feedforward, self.x)])
        for step in range(steps):
            earlier, state = state, self._horner([(loop, state), ([1.0], forcing)])
            if step:
                earlier.clear()
        forcing.clear()
        return state

    def _horner(self, terms: list[tuple[Numbers, Any]]) -> Any:
        numbers, total = max(terms, key=lambda term: len(term[0]))
        if len(numbers) == 1:
            return self._times(total, numbers[0])
        matrix = self.scaled[numbers[-1]]
        for power in range(len(numbers) - 2, -1, -1):
            added = [self._times(s, c[power]) for c, s in terms if power < len(c) and c[power]]
            for other in added[1:]:
                added[0](self.binary.plus) << other
                other.clear()
            added[0](self.binary.plus) << self.semiring(matrix @ total)
            if matrix is self.matrix:  # the first product reads a term, which is the caller's
                total.clear()
            total, matrix = added[0], self.matrix
        total.wait()
        return total

    def _times(self, values: Any, factor: float) -> Any:
        return values.dup() if factor == 1 else self.binary.times(values, np.float32(factor)).new()
