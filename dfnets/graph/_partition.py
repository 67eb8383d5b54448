"""An operator whose signals are spread over the ranks of torch.distributed, by rows."""

from typing import Any, NamedTuple

from dfnets.graph._operator import GraphOperator


def even_counts(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]


class Partition(NamedTuple):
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


class PartitionedOperator(GraphOperator):
    """Every rank holds all of `whole`, and filters its own rows together with the other ranks."""

    def __init__(self, whole: GraphOperator, partition: Partition) -> None:
        vars(self).update(vars(whole))
        self.whole, self.partition = whole, partition

    def _transposed(self) -> "PartitionedOperator":
        return PartitionedOperator(self.whole._transposed(), self.partition)


def partition_of(graph: Any) -> Partition | None:
    return graph.partition if type(graph) is PartitionedOperator else None
