"""How the rows of a signal are spread over the ranks of torch.distributed."""

from typing import NamedTuple


def even_counts(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]


class Partition(NamedTuple):
    """Each rank holds so many consecutive rows."""

    counts: list[int]
    rank: int

    @property
    def total(self) -> int:
        return sum(self.counts)

    @property
    def own(self) -> slice:
        first = sum(self.counts[: self.rank])
        return slice(first, first + self.counts[self.rank])
