"""A dataset as the tensors that training needs, each made once."""

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets.data._cache import cached_operator, content_key, is_worth_caching
from dfnets.data._dataset import NodeDataset
from dfnets.data._record import Fingerprint, fingerprint_of
from dfnets.data._schema import Schema, column_names, schema_of
from dfnets.graph import ALONG_AND_AGAINST, GraphOperator, distinct_edges, laplacian, read_edges
from dfnets.ops import SparseFeatures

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
        whole = [{"kind": "matrix", "width": self.dataset.features.shape[1]}]
        return [name for part in self.dataset.encoding or whole for name in column_names(part)]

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
        settings = data.num_nodes, self.self_loops, self.lambda_max, *["directed"] * data.directed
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
        return cached_operator(self.operator_key(), build) if is_large else build()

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
