"""Keeps what is worked out from an operator for as long as that lives."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch

from dfnets.graph._operator import GraphOperator

Made = TypeVar("Made")


def once_for_each_operator(make: Callable[..., Made]) -> Callable[..., Made]:
    """Caches `make(operator, *settings)`, whose result must not hold the operator."""
    known = weakref.WeakKeyDictionary[GraphOperator, dict[Hashable, Any]]()

    @functools.wraps(make)
    def remembered(operator: GraphOperator, *settings: Hashable) -> Made:
        if operator not in known:
            known[operator] = {}
        if settings not in known[operator]:
            # Tensors made in inference mode could not be used for training later.
            with torch.inference_mode(False), torch.no_grad():
                known[operator][settings] = make(operator, *settings)
        return known[operator][settings]

    return remembered
