"""A process's share of a batch's labelled nodes: all of them, or on several ranks some."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from dfnets.graph import Partition
from dfnets.ops import all_rows, sum_over_ranks


class Share:
    """The share of a process that works alone. A task's steps are written against this.

    Attributes:
        labels: Those of the whole batch, rank by rank.
        partition: Says which rank has which of those, or is None in one process.
    """

    partition: Partition | None = None

    def __init__(self, labels: Tensor) -> None:
        self.labels = labels

    def gathered(self, rows: Tensor) -> Tensor:
        """Returns a row for each of `labels`, given those of this process's own nodes."""
        return rows

    def weighed(self, mean: Tensor, mass: Callable[[Tensor], Any]) -> Tensor:
        """Returns this process's part of a mean, given the mean over its own nodes."""
        return mean

    def joined(self, part: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the loss to log and the loss to differentiate, given this process's part."""
        return part, part


class _RanksShare(Share):
    partition: Partition

    def __init__(self, labels: Tensor, partition: Partition) -> None:
        self.labels, self.partition = labels, partition

    def gathered(self, rows: Tensor) -> Tensor:
        return all_rows(rows, self.partition.counts)

    def weighed(self, mean: Tensor, mass: Callable[[Tensor], Any]) -> Tensor:
        return mean * (mass(self.labels[self.partition.own]) / mass(self.labels))

    def joined(self, part: Tensor) -> tuple[Tensor, Tensor]:
        ranks = len(self.partition.counts)  # DDP averages their gradients
        return sum_over_ranks(part.detach()), part * ranks


def share_of(batch: Any) -> Share:
    """A batch for several ranks has `all_labels` and their `partition`."""
    partition = getattr(batch, "partition", None)
    if partition is None or len(partition.counts) == 1:
        return Share(batch.labels)
    return _RanksShare(batch.all_labels, partition)
