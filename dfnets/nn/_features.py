"""Node features as layers take them: dense, sparse, or several blocks of columns side by side."""

from typing import Any

import torch
from torch import Tensor, nn

from dfnets.graph import Partition, is_sparse
from dfnets.ops import Block, DroppedFeatures, SparseFeatures, activate, as_block


def as_blocks(name: str, features: Any, channels: int | None, reader: nn.Module) -> list[Block]:
    """Checks features and lists their blocks. A scipy matrix goes to the device of its reader."""
    given = features if isinstance(features, (list, tuple)) else [features]
    blocks = [_as_block(name, part, reader) for part in given]
    found = sum([block.shape[-1] for block in blocks])
    if channels is not None and found != channels:
        raise ValueError(f"{name} has {found} columns, but the layer was built for {channels}.")
    if any([block.shape[-2] != blocks[0].shape[-2] for block in blocks]):
        raise ValueError(f"the blocks of {name} differ in their rows; pass one row per node.")
    return blocks


def is_narrow(blocks: list[Block], out_channels: int) -> bool:
    """Says whether it is clearly cheaper to filter the features than their projection."""
    first = blocks[0]
    is_dense = len(blocks) == 1 and not isinstance(first, SparseFeatures)
    return is_dense and 4 * first.shape[-1] <= out_channels


def side_by_side(features: Any, reader: nn.Module) -> Tensor:
    """Returns any features as one dense tensor."""
    given = features if isinstance(features, (list, tuple)) else [features]
    parts = [part.to_dense() for part in (_as_block("x", part, reader) for part in given)]
    batch = max([part.shape[:-2] for part in parts])
    return torch.cat([part.expand(*batch, -1, -1) for part in parts], -1) if parts[1:] else parts[0]


def dropout_of(
    module: nn.Module, probability: float, partition: Partition | None
) -> tuple[float, int | None]:
    """Returns the `dropout` and the `first_row` that a module's ops take in its present mode.

    With `partition`, each rank draws its own rows of the mask that one process would.
    """
    return probability * module.training, None if partition is None else partition.own.start


def drop(block: Block, dropout: float, first_row: int | None) -> Block:
    if isinstance(block, SparseFeatures):
        return block.dropout(dropout, first_row)
    return activate(block, "linear", dropout, first_row)


def _as_block(name: str, part: Any, reader: nn.Module) -> Block:
    if isinstance(part, (SparseFeatures, DroppedFeatures)):
        return part  # type: ignore[return-value]  # only `project` meets the second
    if is_sparse(part):
        like = part if isinstance(part, Tensor) else next(reader.parameters(), None)
        return SparseFeatures(part).to("cpu" if like is None else like.device)
    if not isinstance(part, Tensor) or not part.is_floating_point():
        kind = f"tensor of {part.dtype}" if isinstance(part, Tensor) else type(part).__name__
        raise TypeError(
            f"{name} must be a floating-point tensor or a sparse matrix, but it is a {kind}; "
            f"pass torch.as_tensor({name}).float()."
        )
    if part.ndim not in (2, 3):
        raise ValueError(f"{name} must be [N, C] or [B, N, C], but it is {list(part.shape)}.")
    return as_block(part)
