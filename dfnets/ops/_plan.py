"""The arguments of a recursion that take no gradient from the kernel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from dfnets.graph import Csr


class Plan(NamedTuple):
    steps: int
    chebyshev_scale: float  # coefficient j multiplies T_j(scale * L), or L^j if this is 0
    order: Tensor
    matrix: Csr
    transposed: Csr
    # What the CPU kernel can take shortcuts by. The registered ops go without.
    pattern_scale: float = 0.0  # see csrc/cpu/shortcuts.h
    nodes: Tensor | None = None  # the only rows of the result
    halves: bool = False  # signals may be stored as bfloat16 between hops

    @staticmethod
    def from_flat(flat: Sequence[Any]) -> "Plan":
        return Plan(flat[0], flat[1], flat[2], Csr(*flat[3:6]), Csr(*flat[6:]))

    def flat(self) -> tuple[Any, ...]:
        return self.steps, self.chebyshev_scale, self.order, *self.matrix, *self.transposed

    def reversed(self) -> "Plan":
        return Plan(*self[:3], self.transposed, self.matrix, *self[5:])
