"""Dropout. With `partition`, each rank draws its own rows of the mask that one process would."""

from torch import Tensor

from dfnets.graph import Partition
from dfnets.ops import Activation, Backend, Block, SparseFeatures, activate


def dropout(
    block: Block, probability: float, training: bool, partition: Partition | None, backend: Backend
) -> Block:
    if not isinstance(block, SparseFeatures):
        return dense_dropout(block, probability, training, partition, backend)
    if not training or probability == 0:
        return block
    dropped = block.dropout(probability)
    return dropped if partition is None else dropped._starting_at(partition.own.start)


def dense_dropout(
    rows: Tensor,
    probability: float,
    training: bool,
    partition: Partition | None = None,
    backend: Backend = "auto",
    after: Activation = "linear",
) -> Tensor:
    """Applies the activation `after` first, within the same pass."""
    return activate(rows, after, *mask_settings(probability, training, partition), backend)


def mask_settings(
    probability: float, training: bool, partition: Partition | None
) -> tuple[float, int | None]:
    """The `dropout` and `first_row` of `activate`."""
    return probability if training else 0.0, None if partition is None else partition.own.start
