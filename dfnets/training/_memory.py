"""Estimates a run's memory before it starts."""

import contextlib
import copy
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
import scipy.sparse
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dfnets._limits import address_limit, container_limit
from dfnets.data import GraphBatch, GraphDataModule
from dfnets.graph import laplacian
from dfnets.nn import FeedbackConv, lambda_max_of
from dfnets.ops import AllocationWatcher, SparseFeatures
from dfnets.training._feedings import block_columns
from dfnets.training._networks import TrackedSettings, build_network
from dfnets.training._optimizers import filter_coefficients

if TYPE_CHECKING:
    from dfnets.training._node import NodePredictor

# A path of n nodes has 3 n - 2 entries. Both are prime, so a tensor's size shows which it follows.
_PROBE_SIZES = (61, 67, 127)
_ENTRY_BYTES = 8
_ROW_BYTES = 12
# The CPU kernel's working copies are each a cache line wide, or wider while all fit into this.
_LINE_BYTES, _SCRATCH_BUDGET = 64, 384 * 2**20
# The gradients, Adam's two moments, the best weights, and an untrained copy for the comparison.
_WEIGHT_COPIES = 5
_SURELY_FITS = 2**30
# The allocator keeps freed blocks up to this size, and cannot use all the gaps again. Runs of such
# tensors took 1.1 to 2.2 times their bytes.
_LARGEST_GAP, _GAP_SHARE = 2**26, 1.2
_OVERHEAD_BYTES = 2**27  # the code that torch loads on first use, and the metrics
_CPU = torch.device("cpu")


def check_memory(
    model: "NodePredictor", data: GraphDataModule, device: torch.device, ranks: int, ranks_here: int
) -> None:
    """Raises MemoryError if training would not fit. `ranks_here` are those on this machine."""
    sharing = ranks_here if device == _CPU else 1
    free = free_bytes(device)
    if sharing * _generous_bytes(model, data) < min(free, _SURELY_FITS):
        return
    # The weights come first, since measuring a step makes two more copies of them.
    if (least := sharing * _WEIGHT_COPIES * _weight_bytes(model)) > free:
        remedy = f"fewer features than {data.num_features:,}, or a narrower network"
        raise refusal(least, free, remedy)
    if (needed := sharing * needed_bytes(model, data, ranks, device)) <= free:
        return
    if "network" in model.own_parts:
        raise refusal(needed, free, "a network that sets takes_operator, or a narrower one")
    if model.hparams["architecture"] == "prefiltered":
        raise refusal(needed, free, "a machine with more memory")
    remedies = [
        "mini-batch training (configs/minibatch.yaml)",
        "fewer --model.hidden_channels",
        "more machines (--trainer.num_nodes)",
    ]
    if (leaner := sharing * needed_bytes(_recomputing(model), data, ranks, device)) <= free:
        instead = "" if model.hparams["training_steps"] is None else " in place of training_steps"
        remedies.insert(0, f"--model.recompute true{instead}, which needs {leaner / 2**30:.1f} GiB")
    raise refusal(needed, free, "; or ".join(remedies))


def _generous_bytes(model: "NodePredictor", data: GraphDataModule) -> int:
    """Returns a quick upper bound, which spares small runs the measuring."""
    settings, dataset = model.hparams, data.dataset
    per_node = sum(settings["hidden_channels"]) * settings["passes"] + settings["out_channels"]
    per_edge = settings["heads"]
    if "network" in model.own_parts:  # it may well gather whole rows of features along the edges
        per_node += data.num_features
        per_edge = per_node
    activations = 64 * (dataset.num_nodes * per_node + dataset.edge_index.size * per_edge)
    return activations + 8 * _weight_bytes(model) + 4 * _feature_bytes(data) + _OVERHEAD_BYTES


def _recomputing(model: "NodePredictor") -> "NodePredictor":
    twin = copy.deepcopy(model)
    twin.hparams.update(recompute=True, training_steps=None)
    twin.network = build_network(TrackedSettings(twin.hparams))
    return twin


def refusal(needed: float, free: float, remedy: str) -> MemoryError:
    return MemoryError(
        f"training needs about {needed / 2**30:.1f} GiB more, but {free / 2**30:.1f} GiB are free. "
        f"Use {remedy}. --check_memory false tries anyway."
    )


def needed_bytes(
    model: "NodePredictor", data: GraphDataModule, ranks: int = 1, device: torch.device = _CPU
) -> float:
    """Estimates what one rank needs, on top of the dataset and the model as they are now."""
    count = data.dataset.num_nodes
    entries = data.dataset.edge_index.size + count
    working = model.feeding.working_bytes(
        model.network,
        data.prepared_graph(),
        lambda: _activation_bytes(model, data, entries, device) / ranks,
    )
    weights = _WEIGHT_COPIES * _weight_bytes(model)
    graph = _ENTRY_BYTES * entries * (2 if data.dataset.directed else 1)
    if device != _CPU:  # the weights and the features are still to be uploaded
        is_streamed = model.hparams["architecture"] == "prefiltered"
        features = 0 if is_streamed else _feature_bytes(data) / ranks
        scratch = _working_copies(model) * count * 4 * _widest_signal(model, data) / ranks
        return graph + _ROW_BYTES * count + features + working + scratch + weights
    if scipy.sparse.issparse(data.dataset.features):  # dense ones are used in place
        working += 2 * _feature_bytes(data) / ranks  # with what dropout leaves of them
    rows = _working_copies(model) * count
    scratch = max(rows * _LINE_BYTES, min(rows * 4 * _widest_signal(model, data), _SCRATCH_BUDGET))
    # Building the graph takes twice its size.
    return _OVERHEAD_BYTES + graph + max(graph, working + scratch + weights)


def _weight_bytes(model: "NodePredictor") -> int:
    return sum(parameter.nbytes for parameter in model.parameters())


def _feature_bytes(data: GraphDataModule) -> int:
    features = data.dataset.features
    if scipy.sparse.issparse(features):  # the matrix and its transpose
        return 2 * _ENTRY_BYTES * features.nnz + 8 * sum(features.shape)
    return 4 * features.size


def _working_copies(model: "NodePredictor") -> int:
    """Says how many copies of a signal the filter's kernels work on; see csrc/common/schedule.h."""
    if filter_coefficients(model):
        return 8
    layers = [module for module in model.modules() if isinstance(module, FeedbackConv)]
    is_simplest = all(
        not layer.reads_source and layer.carry is None and _is_first_order(layer.filter)
        for layer in layers
    )
    return 3 if layers and is_simplest else 6


def _is_first_order(filter: Any) -> bool:
    return len(filter.feedback) <= 1 and len(filter.feedforward) == 1


def _widest_signal(model: "NodePredictor", data: GraphDataModule) -> int:
    settings = model.hparams
    if settings["architecture"] == "prefiltered":
        return min(block_columns(data.dataset.num_nodes), data.num_features)
    layers = [m for m in model.network.modules() if getattr(m, "takes_operator", False)]
    leaves = [m for m in layers if not any(o in layers for o in list(m.modules())[1:])]
    widths = [getattr(m, "out_channels", max(settings["hidden_channels"])) for m in leaves]
    return max(widths, default=0) * settings["passes"]


def _activation_bytes(
    model: "NodePredictor", data: GraphDataModule, entries: int, device: torch.device = _CPU
) -> float:
    """Measures the peak of one training step on a tiny graph, and scales it up."""
    dataset = data.dataset
    sizes = [parameter.numel() for parameter in model.parameters() if parameter.numel()]
    n = next((n for n in _PROBE_SIZES if all(size % n for size in sizes)), _PROBE_SIZES[0])
    rows = dataset.features[np.arange(n) % dataset.num_nodes]
    wrap = SparseFeatures if scipy.sparse.issparse(rows) else torch.as_tensor
    path = np.stack([np.arange(n - 1), np.arange(1, n)])
    operator = laplacian(path, lambda_max=lambda_max_of(model), dtype=torch.float32)
    trained = dataset.split.train
    labelled = max(1, round(n * len(trained) / dataset.num_nodes))
    labels = data.prepared_graph().labels(trained[np.arange(labelled) % len(trained)])
    batch = GraphBatch(wrap(rows).to(torch.float32), operator, torch.arange(labelled), labels)
    factors = {n: dataset.num_nodes / n, operator.num_entries: entries / operator.num_entries}
    batch = model.feeding.probe(batch)
    twin = copy.deepcopy(model).train()
    kind = _Peak if device == _CPU else _UnfusedPeak
    peak = kind(factors, labelled, len(trained) / labelled)
    # A user's network may hold something for each node, and so not run on another graph.
    expected = (RuntimeError, IndexError) if model.own_parts else ()
    with torch.random.fork_rng([]), contextlib.suppress(*expected), peak:
        for _ in range(1 if model.hparams["training_steps"] is None else 3):  # until all is carried
            twin.training_loss(batch).backward()
    return peak.most


class _UnfusedPeak(TorchDispatchMode):
    """Finds the most bytes alive at once, with each tensor scaled by what its size grows with.

    Under it the layers run in torch's own ops, as they do on a GPU.
    """

    def __init__(self, factors: dict[int, float], labelled: int, labelled_factor: float) -> None:
        super().__init__()
        self._factors = factors
        self._labelled = labelled
        self._labelled_factor = labelled_factor
        self._alive: dict[int, float] = {}
        self.most = 0.0

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        given = {id(t.untyped_storage()) for t in _dense_tensors([args, kwargs])}
        for tensor in _dense_tensors(result):
            if id(storage := tensor.untyped_storage()) not in given:
                self._alive[id(storage)] = storage.nbytes() * self._factor(tensor)
                weakref.finalize(storage, self._alive.pop, id(storage), None)
        # Only under a mode does the gradient of `index_select` make this copy of its zeros.
        if function is not torch.ops.aten.index_add.default:
            self._count(list(self._alive.values()))
        return result

    def _count(self, sizes: list[float]) -> None:
        self.most = max(self.most, sum(sizes))

    def _factor(self, tensor: Tensor) -> float:
        for size, factor in self._factors.items():
            if tensor.numel() % size == 0:
                return factor
        has_a_row_per_label = tensor.ndim >= 2 and tensor.shape[-2] == self._labelled
        return self._labelled_factor if has_a_row_per_label else 0.0


class _Peak(_UnfusedPeak, AllocationWatcher):
    """Does the same with the CPU's fused kernels, and for its allocator."""

    _small = _large = 0.0

    def _count(self, sizes: list[float]) -> None:
        # The small tensors' memory is kept, so their peak adds to the large ones' whenever it came.
        self._small = max(self._small, sum(size for size in sizes if size <= _LARGEST_GAP))
        self._large = max(self._large, sum(size for size in sizes if size > _LARGEST_GAP))
        self.most = self._large + (1 + _GAP_SHARE) * self._small


def _dense_tensors(nested: Any) -> list[Tensor]:
    return [t for t in tree_leaves(nested) if isinstance(t, Tensor) and t.layout == torch.strided]


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    bounds = [psutil.virtual_memory().available]
    used = psutil.Process().memory_info()
    if (limit := container_limit()) is not None:
        bounds.append(limit - used.rss)
    if (addresses := address_limit()) is not None:
        bounds.append(addresses - used.vms)
    return max(0, min(bounds))
