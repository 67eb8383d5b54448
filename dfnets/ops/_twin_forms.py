"""The sparse and the dense form of one matrix, which are never allowed to disagree."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from dfnets.ops._sparse_features import SparseFeatures


class TwinForms:
    """Makes the dense form when it is first needed, and from then on takes that as the truth.

    Version counters miss edits through numpy or `.data`. So while anyone else can reach the dense
    memory, and once more afterwards, the sparse form is compared with it before each use. If they
    differ, the sparse form is given up.

    Args:
        given: A dense or sparse tensor, or the indices, values and shape of one, to be read later.
    """

    _is_suspect = False
    _is_watched = False  # its address is out, so nothing tells when the last user has gone
    _has_signed_zeros = False  # which only the dense form holds
    _own_users = 0

    def __init__(
        self, sparse: SparseFeatures | None = None, dense: Tensor | None = None, given: Any = None
    ) -> None:
        self._sparse, self._dense, self._given = sparse, dense, given

    @property
    def device(self) -> torch.device:
        form = self.sparse()
        return self.dense().device if form is None else form.device

    @property
    def is_lent(self) -> bool:
        """Says whether anyone else can reach the dense memory."""
        return self._dense is not None and (
            self._is_watched or _users(self._dense) > self._own_users
        )

    def prepare(self, most_filled: float = 1.0) -> SparseFeatures | None:
        """Reads what was given. It has no sparse form if it is fuller than this, or not finite."""
        given = self._given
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
            if self._has_signed_zeros:
                self._keep(given.clone(memory_format=torch.contiguous_format))
            elif self._sparse is None and most_filled == 1:
                self._keep(given.to_dense().contiguous())
        self._given = None
        return self._sparse

    def sparse(self, most_filled: float = 1.0) -> SparseFeatures | None:
        """Returns the sparse form, unless it is out of date, or without dropout and too full."""
        if self._given is not None:
            self.prepare()
        if self._sparse is None or not (
            self._sparse.has_dropout or self._sparse.filled <= most_filled
        ):
            return None
        if self._is_suspect:
            is_lent = self.is_lent
            with _lasting():
                if not self._sparse.equals(self.dense()):
                    self._sparse = None
            self._is_suspect = is_lent
        return self._sparse

    def dense(self) -> Tensor:
        """Returns the dense form, for one op. `note_use` must follow."""
        if self._given is not None:
            self.prepare()
        if self._dense is None:
            assert self._sparse is not None
            with _lasting():
                self._keep(self._sparse.to_dense())
        assert self._dense is not None
        return self._dense

    def note_use(self, *, may_write: bool) -> None:
        if self._sparse is not None and (may_write or self.is_lent):
            self._is_suspect = True

    def lend(self, *, same: bool = False) -> Tensor:
        """Returns an alias of the dense form, or that very tensor."""
        self._is_suspect = True
        return self.dense() if same else self.dense().detach()

    def watch_for_good(self) -> None:
        self._is_suspect = self._is_watched = True

    def replace(self, sparse: SparseFeatures) -> None:
        """Takes other values, which only one that is not lent may do."""
        self._sparse, self._dense = sparse, None
        self._is_suspect = self._has_signed_zeros = False

    def copy(self, device: torch.device, dtype: torch.dtype) -> "TwinForms":
        assert self._sparse is not None
        with _lasting():
            twin = TwinForms(self._sparse.to(device, dtype))
            if self._has_signed_zeros:
                twin._has_signed_zeros = True
                twin._keep(self.dense().to(device, dtype, copy=True))
        return twin

    def stored(self) -> tuple[Tensor, ...]:
        """Returns the entries' values and their `[2, E]` indices, or else the dense form alone."""
        assert self._sparse is not None
        if self._has_signed_zeros:
            return (self.dense().clone(),)
        rows, columns, values = self._sparse.entries()
        return values.clone(), torch.stack([rows, columns])

    def _keep(self, dense: Tensor) -> None:
        self._dense, self._own_users = dense, _users(dense)


@contextmanager
def _lasting() -> Iterator[None]:
    """Within it, tensors are made real and ordinary, so that they can outlive the caller's mode."""
    with _disable_current_modes(), torch._C._DisableFuncTorch(), torch.inference_mode(False):
        yield


def _users(tensor: Tensor) -> int:
    return torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)
