"""One call of an accelerated layer, and the record of what its calls have run on."""

import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dfnets._dispatch import route
from dfnets._migrations._attributes import with_later_attributes
from dfnets.ops import is_sparsified
from dfnets.pyg._graphs import ON_A_GPU, Graph
from dfnets.pyg._lazy import Lazy, Scope
from dfnets.pyg._messages import stems_from_sparsified

FUSED = "fused"
# Sorting a graph costs more than PyG spends on so few values, unless the graph comes back.
_FEWEST_VALUES, _MOST_SMALL_GRAPHS = 2**18, 8
# These pass the result of `propagate` only to torch's functions and their own linear maps.
_MULTIPLYING = "SAGE", "Graph", "TAG", "MixHop", "Cheb", "SG", "SSG", "Signed", "ClusterGCN"
_TAKE_HOPS = {f"{name}Conv.forward" for name in _MULTIPLYING}
# These only pass their attention weights on to `propagate`, or drop them, unless asked for them.
_TAKE_ATTENTION = {"GATConv.forward", "GATv2Conv.forward", "TransformerConv.forward"}


@with_later_attributes
class Model:
    """The modules that were accelerated together share this, so that they warn once.

    Attributes:
        torch_masks: Dropout stays torch's.
        drew_masks: Some dropout has run on the kernel.
    """

    def __init__(self, layers: int, torch_masks: bool = True) -> None:
        self.layers, self.torch_masks, self.drew_masks = layers, torch_masks, False
        self.missed = set[int]()  # the ids of the records of layers that have not been fused
        self.misses = 0  # the calls that were not
        self.is_settled = False  # a call has been fused, or the warning given


class Record:
    """What has run in one module's calls. A copy starts afresh."""

    def __init__(self, model: Model) -> None:
        self.model, self.outcomes = model, Counter[str]()
        self.last_graph: Callable[[], Any] = lambda: None
        self.small_graphs = 0  # new ones in a row
        self.width = 0  # the values for each edge that its last call kept PyG from forming
        # What the module holds is looked up when a call first has to know.
        self.drops: bool | None = None
        self.attentions: list[torch.nn.MultiheadAttention] | None = None

    def meet(self, graph: Any) -> tuple[bool, bool]:
        """Says whether a call's graph is new, and whether it is one of a stream of small ones.

        Nothing else lets earlier calls choose the route of a later one. A call that may be
        recomputed must take the same route again, so there each graph counts as one that is back.
        """
        if saving_hooks() is not None or torch.jit.is_tracing():
            return False, False
        if not isinstance(graph, Tensor):
            return True, False
        if self.last_graph() is graph:
            return False, False
        self.last_graph = weakref.ref(graph)
        is_small = type(graph) is Tensor and 0 < self.width * graph.numel() < 2 * _FEWEST_VALUES
        self.small_graphs = (self.small_graphs + 1) * is_small
        return True, self.small_graphs > _MOST_SMALL_GRAPHS

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, (self.model,)


class Call:
    """One `forward` of a layer, or one `propagate` that runs outside any.

    Args:
        is_new: The layer's last call had another graph.
        obstacle: Why all of the call is left to PyG.
        inputs: Its arguments if it is *sealed*, and otherwise None. In a sealed
            call, no code but PyG's and torch's sees a tensor before it is returned.
    """

    def __init__(
        self,
        layer: Any,
        record: Record,
        is_new: bool,
        obstacle: str | None = None,
        inputs: Sequence[Any] | None = None,
    ) -> None:
        self.layer, self.record, self.is_new, self.obstacle = layer, record, is_new, obstacle
        self.is_sealed, self.saving = inputs is not None, saving_hooks()
        forward = type(layer).forward.__qualname__ if self.is_sealed else None
        self.takes_hops, self.takes_attention = forward in _TAKE_HOPS, forward in _TAKE_ATTENTION
        # With a weight for the node itself, PyG too saves the input, so nobody may edit that.
        saves_input = self.is_sealed and layer.__dict__.get("root_weight") is True
        self.scope = Scope(() if saves_input else inputs)
        self.graph: Graph | None = None  # while rows that are gathered on it may be lazy
        self.assigned: Sequence[str] = ()  # the layer's attributes that may then hold such rows
        self.outcome: str | None = None
        self.graph_functions = self.width = 0
        self.normalizes = False

    def puts_off(self, x: Tensor, rows: int) -> bool:
        """Says whether a product may follow that is quicker before this hop than after it."""
        if not self.takes_hops:
            return False
        narrows = 2 * self.layer.out_channels <= x.shape[1]
        return stems_from_sparsified(x) or (narrows and 2 * rows >= x.shape[0])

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


def saving_hooks() -> object:
    """Returns the hooks that take the tensors saved for backward, or None.

    Gradient checkpointing sets new ones both for a call and for its recomputation, and requires
    that the two save the same tensors.
    """
    return torch._C._autograd._top_saved_tensors_default_hooks(False)


def current_call() -> Call | None:
    """Returns the call that this thread's code is part of.

    What a layer checkpoints is no part of its call, since it is recomputed after that has ended.
    """
    call = active.call
    return call if call is not None and call.saving == saving_hooks() else None


def call_of(layer: Any) -> Call | None:
    """Returns the layer's current call, unless that is left to PyG."""
    call = None if torch.compiler.is_compiling() else current_call()
    return call if call is not None and call.layer is layer and not call.obstacle else None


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
