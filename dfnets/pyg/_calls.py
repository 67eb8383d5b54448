"""One call of an accelerated layer, and the record of what its calls have run on."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dfnets._dispatch import route
from dfnets.ops import is_sparsified
from dfnets.pyg._graphs import ON_A_GPU, Graph
from dfnets.pyg._inspection import has_pygs
from dfnets.pyg._lazy import Lazy, Scope

FUSED = "fused"


class Model:
    """The layers that were accelerated together share this, so that they warn once."""

    def __init__(self, layers: int) -> None:
        self.layers, self.missed, self.misses, self.is_settled = layers, set[int](), 0, False


class Record:
    """What has run in one layer's calls. A copy starts afresh."""

    def __init__(self, model: Model) -> None:
        self.model, self.outcomes = model, Counter[str]()
        self.last_graph: Callable[[], Any] = lambda: None
        self.small_graphs = 0  # new ones in a row
        self.width = 0  # the values for each edge that its last call kept PyG from forming

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, (self.model,)


class Call:
    """One `forward` of a layer."""

    def __init__(self, layer: Any, record: Record, is_new: bool) -> None:
        self.layer, self.record, self.is_new = layer, record, is_new
        self.scope = Scope(has_pygs(layer, "forward", "message"))
        self.graph: Graph | None = None  # within `propagate` and `edge_updater`
        self.outcome: str | None = None
        self.graph_functions = self.width = 0
        self.normalizes = False

    def narrows(self, width: int) -> bool:
        """Says whether a product with a much narrower weight may follow on so many channels."""
        outputs = self.layer.__dict__.get("out_channels")
        return self.scope.is_pygs and type(outputs) is int and 2 * outputs <= width

    def settle(self, found: Tensor | str, form: Any) -> Tensor | None:
        """Notes that messages of this form were aggregated, or why they were not."""
        if isinstance(found, str):
            self.outcome = self.outcome or found
            return None
        self.outcome = FUSED
        self.width += form.x.numel() // max(form.x.shape[form.axis], 1)
        return found


class _Active(threading.local):
    call: Call | None = None


active = _Active()


def call_of(layer: Any) -> Call | None:
    call = None if torch.compiler.is_compiling() else active.call
    return call if call is not None and call.layer is layer else None


def suits_kernels(x: Any, graph: Graph) -> bool:
    if not (isinstance(x, Tensor) and x.layout == torch.strided and x.is_floating_point()):
        return False
    plain = None if type(x) is Lazy or is_sparsified(x) else x
    return x.device == graph.tensor.device and route(graph.sources, plain, on_gpu=True) == "direct"


def warn_if_nothing_is_fused(call: Call) -> None:
    record, model = call.record, call.record.model
    if model.is_settled or not record.outcomes:
        return
    if not (call.is_new and call.outcome == ON_A_GPU):  # the graph may yet come back
        model.missed.add(id(record))
    model.misses += 1
    model.is_settled = FUSED in record.outcomes
    if not model.is_settled and (
        len(model.missed) >= model.layers or model.misses > 10 * model.layers
    ):
        model.is_settled, [(reason, _)] = True, record.outcomes.most_common(1)
        warnings.warn(
            f"accelerate has sped up no layer of this model. For the last, {reason}; see "
            "acceleration_report(model).",
            stacklevel=2,
        )
