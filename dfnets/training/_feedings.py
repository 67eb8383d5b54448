"""The ways in which a graph reaches a network: each has its loader, call and memory need."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from pytorch_lightning import Trainer
from torch import Tensor, nn

from dfnets.data import (
    DataRecord,
    GraphBatch,
    GraphDataModule,
    Once,
    PreparedGraph,
    cached,
    content_key,
    is_worth_caching,
    whole_graph_loader,
)
from dfnets.graph import Partition, even_counts
from dfnets.nn import Block, PrefilteredNet, edge_index_of, select
from dfnets.ops import Backend, SparseFeatures, as_sparsified, sparsify, use_backend
from dfnets.predict import NetworkCall, call_as_pyg
from dfnets.training._shares import share_of

_SPARSE_BELOW = 0.2  # of the cells, after dropout
_MOST_FILLED = 0.5  # before it, as validation reads them
_LEAST_SPARSE_COLUMNS = 128
_MOST_SEARCHED_CELLS = 2**25  # both forms stay in memory
_BLOCK_BYTES = 2**28
_LEAST_COLUMNS = 16  # a cache line, below which the kernel only gets slower
_ROWS_AT_ONCE = 2**15


@dataclasses.dataclass
class _RowsBatch(GraphBatch):
    """Holds one rank's rows of the graph. `nodes` counts from its first row."""

    all_labels: Tensor  # of every rank's nodes, rank by rank
    partition: Partition  # of those


@dataclasses.dataclass
class _EdgesBatch(GraphBatch):
    edge_index: Tensor
    edge_weight: Tensor | None


@dataclasses.dataclass
class _FilteredBatch:
    features: "FilteredFeatures"
    nodes: Tensor
    labels: Tensor
    all_labels: Tensor
    partition: Partition


class WholeGraph(NetworkCall):
    """Serves the features and the operator as one batch. Several ranks each get some rows."""

    settings_read: tuple[str, ...] = ()

    def takes_operator(self, network: nn.Module) -> bool:
        return True

    def loader(self, task: Any, data: GraphDataModule, split: str) -> Any:
        trainer: Trainer = task.trainer
        device, graph = trainer.strategy.root_device, data.prepared_graph()
        if trainer.world_size == 1:
            loader = whole_graph_loader(data, split, device)
            loader.batch.features = self.stored(task, graph, loader.batch.features)
            return loader
        counts = even_counts(graph.dataset.num_nodes, trainer.world_size)
        rows, nodes = Partition(counts, trainer.global_rank), np.sort(graph.nodes(split))
        firsts = np.searchsorted(nodes, np.cumsum([0, *counts]))
        partition = Partition(np.diff(firsts).tolist(), rows.rank)
        own = torch.tensor(nodes[partition.own] - rows.own.start, device=device).long()
        operator = graph.operator(device).replace(partition=rows)
        features = self.stored(task, graph, graph.features(device, rows.own))
        labels = graph.labels(nodes, device)
        return Once(_RowsBatch(features, operator, own, labels[partition.own], labels, partition))

    def stored(self, task: Any, graph: PreparedGraph, features: Block) -> Block:
        """Returns the features of this process's rows, in the form that the network gets."""
        return features

    def outputs(self, network: Any, batch: Any, nodes: Tensor | None) -> Tensor:
        """Returns the network's rows for `nodes`, or for all nodes if that is None."""
        return network(batch.features, batch.operator, nodes=nodes)

    def working_bytes(self, network: Any, graph: PreparedGraph, step: Callable[[], float]) -> float:
        """Returns the memory for activations. `step` measures that of a step on the whole graph."""
        return step()

    def probe(self, batch: GraphBatch) -> GraphBatch:
        """Returns the batch of a tiny graph, in the form that such a step is measured on."""
        return batch


class QuickestFeatures(WholeGraph):
    """Makes dense features sparse where that is quicker, for networks that take either form."""

    def stored(self, task: Any, graph: PreparedGraph, features: Block) -> Block:
        whole, settings = graph.dataset.features, task.hparams
        # Sparse batch norm would lose the variance of a dense column with a large mean.
        if not isinstance(features, Tensor) or not features.is_cpu or settings["batch_norm"]:
            return features
        count, width = whole.shape
        if width < _LEAST_SPARSE_COLUMNS or count * width > _MOST_SEARCHED_CELLS:
            return features
        kept = 1 - settings["input_dropout"] * (width >= settings["input_dropout_from"])
        most_filled = min(_SPARSE_BELOW / kept, _MOST_FILLED) * count * width
        if scipy.sparse.issparse(whole) or np.count_nonzero(whole) > most_filled:
            return features
        _, sparse = graph.keep(  # with the tensor, so that its id stays its own
            ("sparse features", id(features)),
            lambda: (features, SparseFeatures(scipy.sparse.csr_array(features.numpy()))),
        )
        return sparse


class WithKnownLabels(WholeGraph):
    """Hands the training labels to a network that spreads them."""

    def check_graph(self, network: Any, graph: PreparedGraph, record: DataRecord) -> None:
        places, keys = network.get_extra_state()[0].cpu().numpy(), graph.fingerprint().keys
        known = record.inputs["split"][0].cpu().numpy() if record.inputs else None
        if known is None or not len(places):
            return
        known = places if record.inputs and record.inputs["numbered"] else known
        if places.max() >= len(keys) or not np.array_equal(keys[places], known):
            raise ValueError(
                "label propagation knows its training nodes by their rows, and these rows now hold "
                "other nodes; keep them in place and add new nodes after them, or train again."
            )

    def outputs(self, network: Any, batch: Any, nodes: Tensor | None) -> Tensor:
        if network.training:
            network.remember(batch.nodes, batch.labels)
        return super().outputs(network, batch, nodes)


class SolvedFromLabels(WholeGraph):
    """Hands the training labels to a network whose weights follow from them in closed form."""

    def outputs(self, network: Any, batch: Any, nodes: Tensor | None) -> Tensor:
        if network.training:
            network.solve(batch.features, batch.operator, batch.nodes, batch.labels)
        return super().outputs(network, batch, nodes)


class OwnNetwork(WholeGraph):
    """Calls a user's network, which has no `backend` argument, on the chosen backend."""

    backend: Backend = "auto"  # the first pickles hold no state, so no migration is called

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def outputs(self, network: Any, batch: Any, nodes: Tensor | None) -> Tensor:
        with use_backend(self.backend):
            return super().outputs(network, batch, nodes)

    def predict(self, network: Any, graph: PreparedGraph) -> Tensor:
        with use_backend(self.backend):
            return super().predict(network, graph)


class PyGCall(OwnNetwork):
    """Makes PyG's call, with dense features and an `edge_index`."""

    def loader(self, task: Any, data: GraphDataModule, split: str) -> Any:
        device = task.trainer.strategy.root_device
        batch, graph = whole_graph_loader(data, split, device).batch, data.prepared_graph()
        dense = self.stored(task, graph, batch.features)
        edges = graph.edges(device)
        return Once(_EdgesBatch(dense, batch.operator, batch.nodes, batch.labels, *edges))

    def stored(self, task: Any, graph: PreparedGraph, features: Block) -> Block:
        return graph.keep(("dense features", features.device), features.to_dense)

    def outputs(self, network: Any, batch: Any, nodes: Tensor | None) -> Tensor:
        edges: tuple[Tensor, Tensor | None]
        if isinstance(batch, _EdgesBatch):
            edges = batch.edge_index, batch.edge_weight
        else:  # from a loader of the user's own
            edges = edge_index_of(batch.operator), None
        x = self._inputs(batch)
        if isinstance(x, Tensor) and x.ndim == 2:
            return select(self._call(network, x, *edges), nodes)
        return select(torch.stack([self._call(network, one, *edges) for one in x]), nodes)

    def takes_operator(self, network: nn.Module) -> bool:
        return False

    def working_bytes(self, network: Any, graph: PreparedGraph, step: Callable[[], float]) -> float:
        features = graph.dataset.features
        return step() + 4.0 * math.prod(features.shape) * scipy.sparse.issparse(features)

    def probe(self, batch: GraphBatch) -> GraphBatch:
        # With loops there is an edge for each of the operator's entries, as the measuring expects.
        loops = torch.arange(batch.operator.num_nodes).expand(2, -1)
        edge_index = torch.cat([edge_index_of(batch.operator), loops], 1)
        dense = batch.features.to_dense()
        return _EdgesBatch(dense, batch.operator, batch.nodes, batch.labels, edge_index, None)

    def _inputs(self, batch: Any) -> Tensor | list[Tensor]:
        """Returns the `x` of a call, or one for each of several passes."""
        return batch.features.to_dense()

    def _call(self, network: Any, x: Tensor, edge_index: Tensor, weights: Tensor | None) -> Tensor:
        with use_backend(self.backend):
            return call_as_pyg(network, x, edge_index, weights)


class SparsePyGCall(PyGCall):
    """Gives one of PyG's own networks a read-only `x` that stays sparse, if the features are.

    That spares the search for its zeros in every call. A user's network may edit its input.
    """

    def stored(self, task: Any, graph: PreparedGraph, features: Block) -> Block:
        if not isinstance(features, SparseFeatures) or features.device.type != "cpu":
            return super().stored(task, graph, features)
        return graph.keep("sparsified features", lambda: sparsify(features.to_scipy()))

    def _inputs(self, batch: Any) -> Tensor | list[Tensor]:
        is_from_our_loader = isinstance(batch, _EdgesBatch)
        if not is_from_our_loader or isinstance(batch.features, Tensor):  # no node was dropped
            return super()._inputs(batch)
        return [as_sparsified(copy) for copy in batch.features.copies()]


class Prefiltered(WholeGraph):
    """Serves batches of nodes, whose features a `PrefilteredNet` has filtered once."""

    settings_read = ("batch_size",)

    def loader(self, task: Any, data: GraphDataModule, split: str) -> Any:
        graph = data.prepared_graph()
        features = filtered_features(graph, task.network, task.trainer.strategy.root_device)
        return _NodeBatches(graph, split, task.trainer, features, task.hparams["batch_size"])

    def outputs(self, network: Any, batch: Any, nodes: Tensor | None) -> Tensor:
        if not isinstance(batch, _FilteredBatch):  # from a loader of the user's own
            return super().outputs(network, batch, nodes)
        if not network.training:
            return batch.features.outputs(network, batch.nodes)
        rows = batch.features.rows(batch.nodes).to(network.head.weight, non_blocking=True)
        return network.classify(rows, partition=share_of(batch).partition)

    def predict(self, network: Any, graph: PreparedGraph) -> Tensor:
        every_node = torch.arange(graph.dataset.num_nodes)
        return filtered_features(graph, network, network.head.weight.device).outputs(
            network, every_node
        )

    def with_gradients(self, network: Any, graph: PreparedGraph) -> Tensor:
        return super().predict(network, graph)

    def working_bytes(self, network: Any, graph: PreparedGraph, step: Callable[[], float]) -> float:
        count, width = graph.dataset.features.shape
        return 4.0 * count * min(block_columns(count), width) * (network.stages + 4)


class _NodeBatches:
    """Deals each batch out to the ranks, so that the result is the same on any number of them."""

    def __init__(
        self,
        graph: PreparedGraph,
        split: str,
        trainer: Trainer,
        features: "FilteredFeatures",
        size: int | None,
    ) -> None:
        self._graph, self._trainer, self._features = graph, trainer, features
        self._nodes, self._shuffles = graph.nodes(split), split == "train"
        # Metrics need all their nodes at once.
        self._size = size if size and self._shuffles else len(self._nodes)

    def __len__(self) -> int:
        return math.ceil(len(self._nodes) / self._size)

    def __iter__(self) -> Iterator[Any]:
        nodes, trainer = self._nodes, self._trainer
        if self._shuffles:  # by the epoch, so that a resumed run sees the same batches
            random = np.random.default_rng([torch.initial_seed(), trainer.current_epoch])
            nodes = random.permutation(nodes)
        for part in np.array_split(nodes, len(self)):
            part = np.sort(part).astype(np.int64)  # reads the disk in order
            partition = Partition(even_counts(len(part), trainer.world_size), trainer.global_rank)
            labels = self._graph.labels(part).to(trainer.strategy.root_device, non_blocking=True)
            own = torch.from_numpy(part[partition.own])
            yield _FilteredBatch(self._features, own, labels[partition.own], labels, partition)


class FilteredFeatures:
    """Holds the filtered features of a `PrefilteredNet`, in blocks of columns on disk."""

    def __init__(self, blocks: list[Tensor]) -> None:
        self._blocks = blocks

    def rows(self, nodes: Tensor) -> Tensor:
        return torch.cat([block.index_select(0, nodes) for block in self._blocks], 1)

    def outputs(self, network: PrefilteredNet, nodes: Tensor) -> Tensor:
        like = network.head.weight
        parts = nodes.cpu().split(_ROWS_AT_ONCE)
        return torch.cat([network.classify(self.rows(part).to(like)) for part in parts])


def block_columns(num_nodes: int) -> int:
    return max(1, _BLOCK_BYTES // (4 * _LEAST_COLUMNS * num_nodes)) * _LEAST_COLUMNS


def filtered_features(
    graph: PreparedGraph, network: PrefilteredNet, device: torch.device
) -> FilteredFeatures:
    """Filters the features on `device`, once, and keeps them on the host."""
    settings = content_key(network.filter.to_dict(), network.steps, network.stages)
    return graph.keep(settings, partial(_filter, graph, network, device, settings))


def _filter(
    graph: PreparedGraph, network: PrefilteredNet, device: torch.device, settings: str
) -> FilteredFeatures:
    features = graph.dataset.features
    operator = cache(lambda: graph.build_operator().to(device))  # never built if all is on disk
    count, width = features.shape
    on_disk = is_worth_caching(4 * count * width * (network.stages + 1))
    graph_key = graph.operator_key() if on_disk else None

    def make(columns: np.ndarray) -> dict[str, Tensor]:
        return {"rows": network.prefilter(torch.from_numpy(columns).to(device), operator()).cpu()}

    blocks = []
    for first in range(0, width, block_columns(count)):
        part = features[:, first : first + block_columns(count)]
        columns = np.array(part.toarray() if scipy.sparse.issparse(part) else part, "f4", order="C")
        if on_disk:
            key = content_key(graph_key, settings, columns)
            blocks.append(
                cached("features", key, partial(make, columns), is_optional=False)["rows"]
            )
        else:
            blocks.append(make(columns)["rows"])
    return FilteredFeatures(blocks)
