"""The sparse and the dense form of one constant matrix."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from dfnets._dispatch import outside_transforms
from dfnets.ops._sparse_features import SparseFeatures

Listed = tuple[Tensor, Tensor, tuple[int, int]]  # the indices, the values and the shape


class TwinForms:
    """Makes the dense form when it is first needed. Neither is ever edited, so they always agree.

    Args:
        sparse: The sparse form, if there is one.
        dense: The dense form, which nobody else may edit.
        given: In place of those, a dense or sparse tensor or its parts, to be read at first use.
    """

    _has_signed_zeros = False  # which only the dense form holds

    def __init__(
        self,
        sparse: SparseFeatures | None = None,
        dense: Tensor | None = None,
        given: Tensor | Listed | None = None,
    ) -> None:
        self._sparse, self._dense, self._given = sparse, dense, given

    @property
    def device(self) -> torch.device:
        form = self.sparse()
        return self.dense().device if form is None else form.device

    def prepare(self, most_filled: float = 1.0) -> SparseFeatures | None:
        """Reads what was given. It has no sparse form if it is fuller than this, or not finite."""
        given = self._given
        if given is None:
            return self._sparse
        with _lasting():
            if isinstance(given, tuple):
                given = torch.sparse_coo_tensor(*given, check_invariants=True)
            is_dense = given.layout == torch.strided
            if not is_dense and given.dense_dim():
                given, is_dense = given.to_dense(), True
            if not is_dense or given.count_nonzero() <= most_filled * given.numel():
                listed = given.cpu().to_sparse_coo().coalesce()
                values = listed.values()
                if 0 < given.numel() >= len(values) / most_filled and values.isfinite().all():
                    self._sparse = SparseFeatures(listed).to(given.device)
                    self._has_signed_zeros = is_dense and bool(
                        given.signbit().count_nonzero() > values.signbit().count_nonzero()
                    )
            if self._has_signed_zeros or (self._sparse is None and most_filled == 1):
                self._dense = given.to_dense().clone(memory_format=torch.contiguous_format)
        self._given = None
        return self._sparse

    def sparse(self, most_filled: float = 1.0) -> SparseFeatures | None:
        """Returns the sparse form, unless it is fuller than this and has no dropout."""
        form = self._sparse if self._given is None else self.prepare()
        if form is None or not (form.has_dropout or form.filled <= most_filled):
            return None
        return form

    def dense(self) -> Tensor:
        """Returns the dense form, which must not reach anyone who could edit it."""
        sparse = self.prepare()
        if self._dense is None:
            assert sparse is not None
            with _lasting():
                self._dense = sparse.to_dense()
        return self._dense

    def to(self, device: torch.device, dtype: torch.dtype) -> "TwinForms":
        assert self._sparse is not None
        with _lasting():
            twin = TwinForms(self._sparse.to(device, dtype))
            if self._has_signed_zeros:
                twin._has_signed_zeros, twin._dense = True, self.dense().to(device, dtype)
        return twin

    def stored(self) -> tuple[Tensor, ...]:
        """Returns the entries' values and their `[2, E]` indices, or else the dense form alone."""
        assert self._sparse is not None
        if self._has_signed_zeros:
            return (self.dense().clone(),)
        rows, columns, values = self._sparse.entries()
        return values.clone(), torch.stack([rows, columns])


@contextmanager
def _lasting() -> Iterator[None]:
    """Within it, tensors are made real and ordinary, so that they can outlive the caller's mode."""
    with _disable_current_modes(), outside_transforms(), torch.inference_mode(False):
        yield
