"""Tells whether a graph's tensor is still what it was."""

import weakref

import torch
from torch import Tensor

_EDITED_UNSEEN = "a graph on the GPU was edited through .data; edit the tensor itself, or a copy"


class Snapshot:
    """A copy of a tensor's content, since its version misses edits through numpy or `.data`.

    Learning the outcome of a comparison would stall a GPU. So there, the same tensor at the same
    version is taken to match, and the GPU fails an assertion if it finds that it does not.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.parts = [
            part.clone(memory_format=torch.contiguous_format) for part in _dense_parts(tensor)
        ]
        self._form = _form_of(tensor)
        self._remember(tensor)

    def matches(self, tensor: Tensor) -> bool:
        if _form_of(tensor) != self._form:
            return False
        pairs = list(zip(self.parts, _dense_parts(tensor), strict=True))
        if not tensor.is_cpu and self._last() is tensor and self._stamp == _stamp_of(tensor):
            for copy, part in pairs:
                torch._assert_async((copy == part).all(), _EDITED_UNSEEN)
            return True
        if not all(torch.equal(*pair) for pair in pairs):
            return False
        self._remember(tensor)
        return True

    def _remember(self, tensor: Tensor) -> None:
        self._last, self._stamp = weakref.ref(tensor), None if tensor.is_cpu else _stamp_of(tensor)


def _stamp_of(tensor: Tensor) -> object:
    if tensor.is_inference():  # it counts no versions, so it never equals an earlier stamp
        return object()
    return tensor._version, [(part.data_ptr(), part.shape) for part in _dense_parts(tensor)]


def _form_of(tensor: Tensor) -> tuple[object, ...]:
    return tensor.layout, tensor.shape, tensor.dtype, tensor.device


def _dense_parts(tensor: Tensor) -> list[Tensor]:
    if tensor.layout == torch.strided:
        # PyG's `EdgeIndex` wraps a tensor.
        return [(tensor.as_tensor() if hasattr(tensor, "as_tensor") else tensor).detach()]
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
