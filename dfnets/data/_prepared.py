"""A dataset as the tensors that training needs, each made once.

Large ones are cached on disk, named by a hash of all that they are made from, and memory-mapped.
"""

import hashlib
import mmap
import os
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import platformdirs
import scipy.sparse
import torch
from filelock import FileLock
from torch import Tensor

from dfnets._files import remove_partial_files, save_tensors
from dfnets.data._dataset import NodeDataset
from dfnets.data._graph_columns import Links, keys_of
from dfnets.data._record import Fingerprint, fingerprint_of
from dfnets.data._schema import Schema, encoder_of, schema_of
from dfnets.graph import (
    ALONG_AND_AGAINST,
    GraphOperator,
    distinct_edges,
    laplacian,
    operator_from_state,
    read_edges,
)
from dfnets.ops import SparseFeatures

_CACHE_VERSION = 2  # part of every name, so that releases can share a folder
_LEAST_BYTES = 2**26  # less is made again quickly
_HASHED_AT_ONCE = 2**22

Entry = dict[str, Any]
Device = torch.device | str
Made = TypeVar("Made")


class PreparedGraph:
    """Holds a `GraphDataModule`'s graph, ready for a network. `prepared_graph()` returns it.

    Attributes:
        dataset: What was read.
        self_loops: Whether the operator gives each node a loop.
        lambda_max: The frequency bound that the operator is centred for.
    """

    def __init__(
        self, dataset: NodeDataset, self_loops: bool, lambda_max: float, kept: dict[Any, Any]
    ) -> None:
        self.dataset, self.self_loops, self.lambda_max = dataset, self_loops, lambda_max
        self._kept = kept

    def keep(self, name: Hashable, make: Callable[[], Made]) -> Made:
        """Returns what `make` gives, which is called only the first time that `name` is asked."""
        key = name, self.self_loops, self.lambda_max
        if key not in self._kept:
            # Tensors made in inference mode could not be used for training later.
            with torch.inference_mode(False), torch.no_grad():
                self._kept[key] = make()
            if isinstance(pages := getattr(self.dataset.edge_index, "base", None), _Spilled):
                pages.page_out()  # reading the edges has brought them back
        return self._kept[key]

    def operator(self, device: Device = "cpu") -> GraphOperator:
        """Returns the graph's centred Laplacian."""
        return self.keep(
            ("operator", torch.device(device)), lambda: self.build_operator().to(device)
        )

    def features(
        self, device: Device = "cpu", rows: slice | None = None
    ) -> Tensor | SparseFeatures:
        """Returns the float32 features of all nodes, or of a run of them. Sparse stays sparse."""
        name = "features", torch.device(device), rows and (rows.start, rows.stop)
        return self.keep(
            name, lambda: _as_features(self.dataset.features, rows).to(device, torch.float32)
        )

    def edges(self, device: Device = "cpu") -> tuple[Tensor, Tensor | None]:
        """Returns PyG's `edge_index`, with undirected edges both ways, and any weights."""
        return self.keep(("edges", torch.device(device)), partial(self._both_ways, device))

    def nodes(self, split: str) -> np.ndarray:
        """Returns the indices of the "train", "val" or "test" nodes."""
        nodes = getattr(self.dataset.split, split)
        if len(nodes) == 0:
            raise ValueError(f"the split has no {split} node; add some, or skip that stage.")
        return nodes

    def labels(self, nodes: np.ndarray, device: Device = "cpu") -> Tensor:
        """Returns the labels of some nodes: `[n]` classes, or `[n, K]` floats."""
        labels = torch.tensor(self.dataset.labels[nodes], device=device)
        return labels.long() if labels.ndim == 1 else labels.float()

    def feature_names(self) -> list[str]:
        """Says what each feature column stands for."""
        return [name for part in encoder_of(self.dataset).parts for name in part.column_names()]

    def feature_kinds(self) -> list[str]:
        """Gives the kind of the part that made each feature column, if there is an encoding."""
        parts = encoder_of(self.dataset).parts if self.dataset.encoding else ()
        return [part.kind for part in parts for _ in range(part.width)]

    def links(self) -> Links:
        """Returns the edges as they are listed, to make graph columns from."""
        data = self.dataset
        return self.keep(
            "links", lambda: Links(keys_of(data.node_ids, data.num_nodes), data.edge_index)
        )

    def schema(self) -> Schema:
        """Returns the task, the class names and the feature encoding, as plain data."""
        return schema_of(self.dataset, self.self_loops)

    def fingerprint(self) -> Fingerprint:
        """Digests the nodes, edges, features and labels, whatever their order in the files."""
        return self.keep("fingerprint", partial(fingerprint_of, self.dataset))

    def operator_key(self) -> str:
        """Names the operator in the cache on disk."""
        data = self.dataset
        arrays = (a if a is None else np.asarray(a) for a in (data.edge_index, data.edge_weight))
        settings: list[object] = [data.num_nodes, self.self_loops, self.lambda_max]
        if data.directed:
            settings.append("directed")
        return content_key(*arrays, *settings)

    def build_operator(self) -> GraphOperator:
        """Builds the operator on the CPU, for a caller that does not want it kept in memory."""
        data = self.dataset
        build = partial(
            laplacian,
            data.edge_index,
            data.edge_weight,
            num_nodes=data.num_nodes,
            self_loops=self.self_loops,
            lambda_max=self.lambda_max,
            dtype=torch.float32,
            **ALONG_AND_AGAINST if data.directed else {},
        )
        is_large = is_worth_caching(16 * np.shape(data.edge_index)[1])
        return _operator_from_disk(self.operator_key(), build) if is_large else build()

    def _both_ways(self, device: Device) -> tuple[Tensor, Tensor | None]:
        data = self.dataset
        listed = read_edges(data.edge_index, data.edge_weight, data.num_nodes)
        high, low, weights = distinct_edges(listed, data.directed)
        proper = (high != low) & (not data.directed)
        edge_index = torch.tensor(np.stack([np.r_[low, high[proper]], np.r_[high, low[proper]]]))
        edge_weight = torch.tensor(np.r_[weights, weights[proper]]).to(device, torch.float32)
        return edge_index.to(device, torch.int64), None if listed.weights is None else edge_weight


def _as_features(matrix: Any, rows: slice | None) -> Tensor | SparseFeatures:
    if scipy.sparse.issparse(matrix):
        return SparseFeatures(matrix if rows is None else matrix.tocsr()[rows])
    with warnings.catch_warnings():  # a mapped file is never written to
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.as_tensor(matrix[rows or slice(None)])


class _Spilled(mmap.mmap):
    """Maps a file that has no name, and so ends with the process."""

    def page_out(self) -> None:
        """Gives back the memory of the pages that were read. Windows does so when it needs it."""
        if hasattr(self, "madvise"):
            self.madvise(mmap.MADV_DONTNEED)


def spilled(array: Any) -> Any:
    """Moves a large array to the cache's disk, from which it is read as it is needed.

    That suits the edge list, which training no longer reads once it has the operator.
    """
    if type(array) is not np.ndarray or array.nbytes < _LEAST_BYTES:
        return array
    try:
        _cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=_cache_folder()) as file:
            for row in array:
                np.ascontiguousarray(row).tofile(file)
            return np.ndarray(array.shape, array.dtype, _Spilled(file.fileno(), array.nbytes))
    except OSError:  # the operator's cache will warn of it
        return array


def _cache_folder() -> Path:
    default = platformdirs.user_cache_path("dfnets") / "prepared"
    return Path(os.environ.get("DFNETS_CACHE") or default)


def is_worth_caching(size: int) -> bool:
    return size >= _LEAST_BYTES or bool(os.environ.get("DFNETS_CACHE"))


def content_key(*parts: Any) -> str:
    """Hashes arrays, and settings whose `repr` tells them apart."""
    digest = hashlib.sha256()
    for part in parts:
        if not isinstance(part, np.ndarray):
            digest.update(repr(part).encode() + b"\0")
            continue
        digest.update(repr((part.dtype.str, part.shape)).encode())
        for start in range(0, part.size, _HASHED_AT_ONCE):
            flat = part.reshape(-1) if part.flags.c_contiguous else part.flat
            digest.update(flat[start : start + _HASHED_AT_ONCE].data)
    return digest.hexdigest()[:32]


def cached(kind: str, key: str, make: Callable[[], Entry], *, is_optional: bool) -> Entry:
    """Returns what `make` gives, from the cache if it is there.

    If it cannot be stored, an optional entry warns and stays in memory.
    """
    folder = _cache_folder()
    path = folder / f"{kind}-{_CACHE_VERSION}-{key}.pt"
    if (entry := _load(path)) is not None:
        return entry
    was_there = path.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # One process makes it while the others wait. The lock ends with the process that holds it.
        with FileLock(path.with_suffix(".lock")):
            if (entry := _load(path)) is not None:
                return entry
            if was_there:
                warnings.warn(f"the cache file {path} is damaged, and is made again.", stacklevel=2)
            entry = make()
            remove_partial_files(folder, path.name)
            save_tensors(entry | {"name": path.name}, path)
        return torch.load(path, weights_only=True, mmap=True)
    except OSError as error:
        problem = f"cannot write the cache in {folder} ({error.strerror}); "
        problem += "free space there, or set DFNETS_CACHE to another folder."
        if not is_optional:
            raise OSError(problem) from None
        warnings.warn(f"{problem} Going on without it.", stacklevel=2)
        return make() if entry is None else entry


def _operator_from_disk(key: str, build: Callable[[], GraphOperator]) -> GraphOperator:
    entry = cached("operator", key, lambda: {"state": build().__getstate__()}, is_optional=True)
    return operator_from_state(entry["state"])


def _load(path: Path) -> Entry | None:
    """Returns None unless the file is there and all its checksums hold."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                return None
        entry = torch.load(path, weights_only=True, mmap=True)
        return entry if entry["name"] == path.name else None
    except Exception:  # a damaged archive can raise almost anything
        return None
