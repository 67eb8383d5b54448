"""What the operators and sparse features of pickles 1 and 2 need in order to open."""

from typing import Any

import torch

from dfnets._migrations._moved import Csr


def current_matrix(stored: tuple[Any, ...]) -> tuple[Any, ...]:
    """Returns an `Adjacency`'s fields. A matrix used to stand apart from any transpose."""
    return (*stored[0], *stored[-1]) if isinstance(stored[0], Csr) else stored


def current_operator_state(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a copy in format 3. Earlier ones held the attributes, with no unit or version."""
    if "format_version" in stored:
        return dict(stored)
    matrices, is_as_given = stored["_exact"], stored.get("_is_as_given", False)
    _, _, values = matrices[0]
    return {
        "format_version": 3,
        "adjacency": current_matrix(matrices),
        "symmetric": len(matrices) == 1,
        "is_rounded": values.dtype == torch.float32 and not is_as_given,
        "is_ordered": not stored.get("_is_quick"),
        "is_as_given": is_as_given,
        **{name: stored[f"_{name}"] for name in ("order", "spectrum", "lambda_max")},
    }
