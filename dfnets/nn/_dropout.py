"""Dropout. With `partition`, each rank gets its rows of the mask that one process would draw."""

import math

import torch
from torch import Tensor

from dfnets.graph import Partition
from dfnets.nn._features import Block
from dfnets.ops import SparseFeatures

_WORDS_AT_ONCE = 2**20


def dropout(
    block: Block, probability: float, training: bool, partition: Partition | None = None
) -> Block:
    if not isinstance(block, SparseFeatures):
        return dense_dropout(block, probability, training, partition)
    if not training or probability == 0:
        return block
    dropped = block.dropout(probability)
    return dropped if partition is None else dropped._starting_at(partition.own.start)


def dense_dropout(
    rows: Tensor, probability: float, training: bool, partition: Partition | None = None
) -> Tensor:
    if not training or probability == 0:
        return rows
    if partition is not None:
        draws = _own_draws(rows, partition)
    elif rows.device.type != "cpu" or torch.compiler.is_compiling():
        return torch.nn.functional.dropout(rows, probability)
    else:
        draws = _draws(rows.numel(), rows.device)
    dropped = min(round(probability * 2**16), 2**16 - 1)
    mask = torch.ge(draws.view(rows.shape), dropped - 2**15, out=rows.new_empty(rows.shape))
    del draws
    return rows * mask.mul_(2**16 / (2**16 - dropped))


def _draws(count: int, device: torch.device) -> Tensor:
    # torch draws one slow random number per entry here. One 64-bit word serves four entries.
    words = torch.empty((count + 3) // 4, dtype=torch.int64, device=device)
    return words.random_(-(2**63), None).view(torch.int16)[:count]


def _own_draws(rows: Tensor, partition: Partition) -> Tensor:
    """Draws for all rows, part by part, and keeps this rank's."""
    copies, width = math.prod(rows.shape[:-2]), rows.shape[-1]
    own = torch.empty(copies, rows.shape[-2] * width, dtype=torch.int16, device=rows.device)
    total = copies * partition.total * width
    for start in range(0, total, 4 * _WORDS_AT_ONCE):
        drawn = _draws(min(4 * _WORDS_AT_ONCE, total - start), rows.device)
        for copy, kept in enumerate(own):
            offset = (copy * partition.total + partition.own.start) * width - start
            part = drawn[max(offset, 0) : max(offset + len(kept), 0)]
            kept[max(-offset, 0) :][: len(part)] = part
    return own
