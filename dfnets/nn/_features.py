"""Node features as layers take them: dense, sparse, or several blocks of columns side by side."""

from typing import Any

import torch
from torch import Tensor

from dfnets.graph._csr import is_sparse
from dfnets.ops import SparseFeatures
from dfnets.ops._backends import Backend

Block = Tensor | SparseFeatures


def as_blocks(name: str, features: Any, channels: int) -> list[Block]:
    given = features if isinstance(features, (list, tuple)) else [features]
    blocks = [_as_block(name, part) for part in given]
    found = sum([block.shape[-1] for block in blocks])
    if found != channels:
        raise ValueError(f"{name} has {found} columns, but the layer was built for {channels}.")
    if any([block.shape[-2] != blocks[0].shape[-2] for block in blocks]):
        raise ValueError(f"the blocks of {name} differ in their rows; pass one row per node.")
    return blocks


def project(
    blocks: list[Block], weight: Tensor, backend: Backend, nodes: Tensor | None = None
) -> Tensor:
    """The blocks side by side, times `weight`; only the rows `nodes`, if given."""
    parts = [weight] if len(blocks) == 1 else weight.split([block.shape[-1] for block in blocks])
    products = [
        select(block.matmul(part, backend=backend), nodes)
        if isinstance(block, SparseFeatures)
        else select(block, nodes) @ part
        for block, part in zip(blocks, parts, strict=True)
    ]
    return sum(products[1:], products[0])


def select(rows: Tensor, nodes: Tensor | None) -> Tensor:
    return rows if nodes is None else rows.index_select(-2, nodes)


def dropout(block: Block, probability: float, training: bool) -> Block:
    if isinstance(block, SparseFeatures):
        return block.dropout(probability) if training else block
    return dense_dropout(block, probability, training)


def dense_dropout(rows: Tensor, probability: float, training: bool) -> Tensor:
    if not training or probability == 0:
        return rows
    if rows.device.type != "cpu" or torch.compiler.is_compiling():
        return torch.nn.functional.dropout(rows, probability)
    # torch draws one slow random number per entry here. One 64-bit word serves four entries.
    words = torch.empty((rows.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    dropped = min(round(probability * 2**16), 2**16 - 1)
    draws = words.view(torch.int16)[: rows.numel()].view(rows.shape)
    mask = torch.ge(draws, dropped - 2**15, out=torch.empty(rows.shape, dtype=rows.dtype))
    return rows * mask.mul_(2**16 / (2**16 - dropped))


def _as_block(name: str, part: Any) -> Block:
    if isinstance(part, SparseFeatures):
        return part
    if is_sparse(part):
        return SparseFeatures(part)
    if not isinstance(part, Tensor) or not part.is_floating_point():
        kind = f"tensor of {part.dtype}" if isinstance(part, Tensor) else type(part).__name__
        raise TypeError(
            f"{name} must be a floating-point tensor or a sparse matrix, but it is a {kind}; "
            f"pass torch.as_tensor({name}).float()."
        )
    if part.ndim not in (2, 3):
        raise ValueError(f"{name} must be [N, C] or [B, N, C], but it is {list(part.shape)}.")
    return part
