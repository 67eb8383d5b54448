"""An operator whose signals are spread over the ranks of torch.distributed, by rows."""

from typing import Any, NamedTuple

from dfnets.graph._operator import GraphOperator


def even_counts(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]


class Shares(NamedTuple):
    """Consecutive rows for each rank."""

    counts: list[int]
    rank: int

    @property
    def total(self) -> int:
        return sum(self.counts)

    @property
    def own(self) -> slice:
        first = sum(self.counts[: self.rank])
        return slice(first, first + self.counts[self.rank])


class SharedOperator(GraphOperator):
    """Every rank holds all of `whole`, and filters its own rows together with the other ranks."""

    def __init__(self, whole: GraphOperator, shares: Shares) -> None:
        vars(self).update(vars(whole))
        self.whole, self.shares = whole, shares


def shares_of(graph: Any) -> Shares | None:
    return graph.shares if type(graph) is SharedOperator else None
