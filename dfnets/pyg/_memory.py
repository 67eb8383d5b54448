"""What has been worked out from a graph's tensors, shared by all layers while they live."""

import weakref
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor

from dfnets.graph import Snapshot

Made = TypeVar("Made")


class _Record:
    """A tensor's content when it was last seen, and what has been derived from that."""

    def __init__(self, tensor: Tensor, seen: Snapshot | None) -> None:
        key, forget = id(tensor), _records.pop
        self._watch = weakref.ref(tensor, lambda _: forget(key, None))
        self.seen = seen  # None for a tensor that only this package holds
        self.derived: dict[Hashable, tuple[list[object], Any]] = {}
        self.identity = object()


_records: dict[int, _Record] = {}  # by id; torch's weak dictionary is too slow for small graphs


def remembered(name: Hashable, make: Callable[..., Made], *tensors: Tensor | None) -> Made:
    """`make(*tensors)`, which is called again only once one of them is another or has changed.

    It gets private copies without gradients, which its result may hold. The first is never None.
    """
    # Tensors made in inference mode could not be used for training later.
    with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
        records = [None if tensor is None else _record_of(tensor) for tensor in tensors]
        first, identities = records[0], [record and record.identity for record in records]
        assert first is not None
        known = first.derived.get(name)
        if known is None or known[0] != identities:
            pairs = zip(records, tensors, strict=True)
            made = make(*[t if r is None or r.seen is None else r.seen.parts[0] for r, t in pairs])
            known = first.derived[name] = identities, made
    return known[1]


def trust(tensor: Tensor) -> Tensor:
    """Marks a tensor as one that nobody will change."""
    if id(tensor) not in _records:
        _records[id(tensor)] = _Record(tensor, None)
    return tensor


def as_plain(tensor: Tensor) -> Tensor:
    """PyG's `EdgeIndex` wraps a tensor."""
    return tensor.as_tensor() if hasattr(tensor, "as_tensor") else tensor


def _record_of(tensor: Tensor) -> _Record:
    record = _records.get(id(tensor))
    if record is None or not (record.seen is None or record.seen.matches(tensor)):
        record = _records[id(tensor)] = _Record(tensor, Snapshot(tensor))
    return record
