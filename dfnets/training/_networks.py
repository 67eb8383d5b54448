"""The networks that a config can name, their settings, and the paper's constraints on them.

A new layer or architecture needs only an entry in `LAYERS` or `ARCHITECTURES`.
"""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

from dfnets._checks import one_of
from dfnets._lazy import cached_property
from dfnets.filters import Filter, LearnableFilter, filter_from_settings
from dfnets.nn import (
    BlockLinear,
    BothWays,
    DFNet,
    FeedbackAttentionConv,
    FeedbackConv,
    FilteredRidge,
    Init,
    NetworkFactory,
    PrefilteredNet,
    ResidualNet,
    WithOwnFeatures,
    baselines,
    make_layer,
)
from dfnets.ops import Backend, column_lengths
from dfnets.pyg import accelerate, acceleration_report
from dfnets.training._feedings import (
    OwnNetwork,
    Prefiltered,
    PyGCall,
    QuickestFeatures,
    SolvedFromLabels,
    SparsePyGCall,
    WholeGraph,
    WithKnownLabels,
)

# No `Any`, under which the config parser would import a `class_path`.
FilterSettings = dict[str, bool | int | float | str | list[float] | None]
"""A config gives a filter as its `kind` and that kind's arguments."""


@dataclasses.dataclass
class NetworkSettings:
    """Describes one of the package's networks. `NodePredictor` takes each of these as an argument.

    Args:
        hidden_channels: The width of each layer.
        filter: `kind` ("first_order", "low_pass", "high_pass", "band_pass", "band_stop", "heat",
            "authors" or "coefficients"), that filter's arguments, and optionally its `gain`.
            Default: first order.
        steps: Steps of the recursion in each layer. For "chebyshev", "lanczos" and "cayley" layers
            it is their order, and for "arma1" their iterations.
        tie_weights: Gives each layer one weight matrix, and not the two of the paper's Eq. 13.
        dense: Each layer, and the head, reads the features and all layers before it.
        batch_norm: Normalises each layer's input.
        dropout: The dropout on each layer's output: one rate, or one for each layer.
        input_dropout: The dropout on the features.
        init: "glorot", or the paper's Xavier-normal weights and biases.
        unit_norm: Scales each kernel column and bias vector to length 1 after each update.
        kernel_l2: Minimises this times the sum of the layers' squared weights too.
        backend: "auto", "native", "reference" or "bfloat16"; see `feedback_filter`.
        architecture: "dfnet" (layers and a linear head), "stack" (the head is a graph layer too),
            "residual", "prefiltered" (an MLP on filtered features), "ridge" (a linear model on
            them, for few labels), or "label_propagation".
        layer: "feedback", "feedback_attention", "gcn", "gat", "chebyshev", "lanczos", "cayley",
            "arma1", or "linear" to ignore the graph.
        learnable_filter: "none", "shared" or "per_channel". It starts from `filter`.
        own_features: Adds to each layer a linear map of the node's own input.
        heads: The heads of each attention layer, which multiply its width.
        attention_dropout: The dropout on the attention weights.
        input_dropout_from: With fewer feature columns than this there is no `input_dropout`, since
            few columns seldom stand in for one another.
        recompute: Saves memory by running each layer again in backward. The result is the same.
        stages: How often "prefiltered" applies its filter.
        batch_size: Training nodes in a step of "prefiltered", over all ranks. Default: all.
        fresh_statistics: Batch norm predicts with the statistics of the graph at hand, and not
            with running ones.
        ridge: The penalty on the squared weights of the "ridge" architecture.
        idf: Lets "ridge" weigh each feature column by how rare it is, as suits counts of words.
        activate_embedding: Passes the embedding of "residual" through GELU and dropout.
        training_steps: Makes feedback layers take only so many steps in training, and go on from
            the last epoch's result. Validation and predictions still take all `steps`.
        attention_temperature: Divides the scores of "feedback_attention" layers.
    """

    hidden_channels: Sequence[int] = (64,)
    filter: FilterSettings | None = None
    steps: int = 10
    tie_weights: bool = False
    dense: bool = False
    batch_norm: bool = False
    dropout: float | list[float] = 0.5
    input_dropout: float = 0.5
    init: Init = "glorot"
    unit_norm: bool = False
    kernel_l2: float = 0.0
    backend: Backend = "auto"
    architecture: str = "dfnet"
    layer: str = "feedback"
    learnable_filter: Literal["none", "shared", "per_channel"] = "none"
    own_features: bool = False
    heads: int = 8
    attention_dropout: float = 0.0
    input_dropout_from: int = 0
    recompute: bool = False
    stages: int = 2
    batch_size: int | None = None
    fresh_statistics: bool = False
    ridge: float = 1.0
    idf: bool = False
    activate_embedding: bool = False
    training_steps: int | None = None
    attention_temperature: float = 1.0


class TrackedSettings:
    """Holds a task's settings, and notes which are read, so that the rest can be pointed out."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values, self.read = values, set[str]()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return self._values[name]

    def some(self, *names: str) -> dict[str, Any]:
        return {name: self[name] for name in names}

    @cached_property  # a design can take seconds
    def filter(self) -> Filter:
        return filter_from_settings(self["filter"] or {})


class Layer(NamedTuple):
    """Describes a kind of layer. `factory` returns a `LayerFactory` for the settings."""

    factory: Callable[[TrackedSettings], Callable[..., nn.Module]]
    runs_on_ranks: bool = True  # false if nodes meet by other means than the op


class Architecture(NamedTuple):
    """Describes a kind of network. `fixed` has the settings of which it accepts only one value."""

    build: Callable[[TrackedSettings], nn.Module]
    feeding: WholeGraph = QuickestFeatures()
    runs_on_ranks: bool = True
    fixed: Mapping[str, Any] = {"batch_size": None}


def _feedback(
    kind: type[nn.Module], settings: TrackedSettings, **options: Any
) -> Callable[..., nn.Module]:
    learns = one_of(
        "learnable_filter", settings["learnable_filter"], ("none", "shared", "per_channel")
    )
    options |= settings.some("steps", "training_steps", "tie_weights", "init", "backend")
    if options["training_steps"] is not None and settings["recompute"]:
        raise ValueError(
            "recompute runs each layer again, which would move training_steps on twice; omit one."
        )

    def make(in_channels: int, out_channels: int, **more: Any) -> nn.Module:
        given, filter = options | more, settings.filter
        width = out_channels * given.get("heads", 1) if learns == "per_channel" else None
        chosen = filter if learns == "none" else LearnableFilter(filter, channels=width)
        return kind(in_channels, out_channels, filter=chosen, **given)

    return make


def _attention(settings: TrackedSettings, *more: str) -> dict[str, Any]:
    return settings.some("heads", "attention_dropout", *more)


def _baseline(
    kind: Callable[..., nn.Module], settings: TrackedSettings, **options: Any
) -> Callable[..., nn.Module]:
    return partial(kind, **settings.some("init", "backend"), **options)


def _ignoring_the_graph(
    in_channels: int, out_channels: int, init: Init, backend: Backend
) -> nn.Module:
    identity = Filter([], [1.0])
    return FeedbackConv(
        in_channels,
        out_channels,
        filter=identity,
        steps=1,
        tie_weights=True,
        init=init,
        backend=backend,
    )


LAYERS = {
    "feedback": Layer(lambda s: _feedback(FeedbackConv, s)),
    "feedback_attention": Layer(
        lambda s: _feedback(FeedbackAttentionConv, s, **_attention(s, "attention_temperature")),
        runs_on_ranks=False,
    ),
    "gcn": Layer(lambda s: _baseline(baselines.GCNConv, s)),
    "gat": Layer(lambda s: _baseline(baselines.GATConv, s, **_attention(s)), runs_on_ranks=False),
    "chebyshev": Layer(lambda s: _baseline(baselines.ChebyshevConv, s, order=s["steps"])),
    "lanczos": Layer(
        lambda s: _baseline(baselines.LanczosConv, s, order=s["steps"]), runs_on_ranks=False
    ),
    "cayley": Layer(lambda s: _baseline(baselines.CayleyConv, s, order=s["steps"])),
    "arma1": Layer(lambda s: _baseline(baselines.ARMA1Conv, s, iterations=s["steps"])),
    "linear": Layer(lambda s: _baseline(_ignoring_the_graph, s)),
}


def _layer(settings: TrackedSettings, *, is_head: bool = False) -> Callable[..., nn.Module]:
    factory = LAYERS[one_of("layer", settings["layer"], LAYERS)].factory(settings)
    if settings["directed"] and settings["layer"] == "lanczos":
        raise ValueError(
            "Lanczos layers need an undirected graph; choose another, or omit directed."
        )
    if is_head and "heads" in settings.read:
        factory = partial(factory, heads=1)

    def make(in_channels: int, out_channels: int, source_channels: int | None = None) -> nn.Module:
        layer, _ = make_layer(factory, in_channels, out_channels, source_channels)
        if settings["directed"]:
            against, _ = make_layer(factory, in_channels, out_channels, source_channels)
            layer = BothWays(layer, against)
        if settings["own_features"]:
            return WithOwnFeatures(layer, in_channels, backend=settings["backend"])
        return layer

    return make


def _sizes_and_dropout(settings: TrackedSettings) -> dict[str, Any]:
    options = settings.some("in_channels", "hidden_channels", "out_channels", "backend")
    options |= settings.some("dropout", "input_dropout")
    is_narrow = settings["in_channels"] < settings["input_dropout_from"]
    return options | ({"input_dropout": 0.0} if is_narrow else {})


def _dfnet(settings: TrackedSettings, head: Callable[..., nn.Module] | None = None) -> nn.Module:
    options = _sizes_and_dropout(settings)
    options |= settings.some("dense", "batch_norm", "init", "recompute")
    options |= settings.some("fresh_statistics") if options["batch_norm"] else {}
    return DFNet(layer=_layer(settings), head=head, **options)


def _residual(settings: TrackedSettings) -> nn.Module:
    options = _sizes_and_dropout(settings) | settings.some("recompute", "activate_embedding")
    return ResidualNet(layer=_layer(settings), **options)


def _prefiltered(settings: TrackedSettings) -> nn.Module:
    options = _sizes_and_dropout(settings) | settings.some("steps", "stages")
    return PrefilteredNet(filter=settings.filter, **options)


def _label_propagation(settings: TrackedSettings) -> nn.Module:
    options = settings.some("out_channels", "steps", "backend")
    return baselines.LabelPropagation(contraction=settings.filter.contraction, **options)


def _ridge(settings: TrackedSettings) -> nn.Module:
    options = settings.some("in_channels", "out_channels", "steps", "ridge", "idf", "backend")
    return FilteredRidge(filter=settings.filter, **options)


_UNDIRECTED = {"directed": False}
_NO_BLOCK = {"dense": False, "batch_norm": False}
_ONE_PASS = {"node_dropout": 0, "passes": 1, "consistency_weight": 0}
ARCHITECTURES = {
    "dfnet": Architecture(_dfnet),
    "stack": Architecture(lambda s: _dfnet(s, head=_layer(s, is_head=True))),
    "residual": Architecture(_residual, fixed=_NO_BLOCK | {"batch_size": None}),
    "prefiltered": Architecture(
        _prefiltered,
        Prefiltered(),
        fixed=_NO_BLOCK
        | _ONE_PASS
        | _UNDIRECTED
        | {"layer": "feedback", "learnable_filter": "none"},
    ),
    "label_propagation": Architecture(
        _label_propagation,
        WithKnownLabels(),
        runs_on_ranks=False,
        fixed=_UNDIRECTED | {"task": "multiclass"},
    ),
    "ridge": Architecture(
        _ridge,
        SolvedFromLabels(),
        runs_on_ranks=False,
        fixed=_ONE_PASS | _UNDIRECTED | {"task": "multiclass"},
    ),
}


def build_network(settings: TrackedSettings) -> nn.Module:
    name = one_of("architecture", settings["architecture"], ARCHITECTURES)
    for key, only in ARCHITECTURES[name].fixed.items():
        if settings[key] != only:
            raise ValueError(
                f"the {name} architecture cannot use {key}={settings[key]}; set {key} to {only}, "
                "or choose another architecture (configs/minibatch.yaml shows mini-batches)."
            )
    try:
        return ARCHITECTURES[name].build(settings)
    except RuntimeError as error:
        if "allocate memory" not in str(error):
            raise
        raise MemoryError(
            f"the weights for {settings['in_channels']:,} features do not fit in memory; use fewer "
            "features, or fewer --model.hidden_channels."
        ) from None


def own_network(given: NetworkFactory, settings: TrackedSettings) -> tuple[nn.Module, WholeGraph]:
    """Returns a user's network, with any PyG layers accelerated, and the way to feed it."""
    sizes, backend = settings.some("in_channels", "out_channels"), settings["backend"]
    network = given if isinstance(given, nn.Module) else given(**sizes)
    is_accelerated = backend != "reference" and bool(acceleration_report(network))
    if is_accelerated:
        with warnings.catch_warnings(action="ignore"):  # the run's summary says what was fused
            accelerate(network)
    if getattr(network, "takes_operator", False):
        return network, OwnNetwork(backend)
    try:
        inspect.signature(network.forward).bind_partial("x", "edge_index")
    except TypeError:
        raise ValueError(
            f"{type(network).__name__} will be called as network(x, edge_index); give its forward "
            "those two arguments."
        ) from None
    if is_accelerated and type(network).__module__.startswith("torch_geometric.nn.models."):
        return network, SparsePyGCall(backend)
    return network, PyGCall(backend)


def preset_in_one_process(settings: Mapping[str, Any]) -> str | None:
    """Names the chosen architecture or layer if it cannot run on several ranks."""
    for key, table in (("architecture", ARCHITECTURES), ("layer", LAYERS)):
        if settings[key] in table and not table[settings[key]].runs_on_ranks:
            return f"the {key} {settings[key]}"
    return None


def constrained(model: nn.Module) -> Iterator[nn.Module]:
    """Yields the layers that have kernels in the paper's sense."""
    return (module for module in model.modules() if isinstance(module, (FeedbackConv, BlockLinear)))


@torch.no_grad()
def apply_unit_norm(model: nn.Module) -> None:
    """Scales each kernel column and each bias vector to length 1. Call it after each update."""
    for module in constrained(model):
        for parameter in module.parameters(recurse=False):
            parameter.div_(column_lengths(parameter).clamp_min_(1e-7))


def kernels(model: nn.Module) -> Iterator[nn.Parameter]:
    """Yields the weight matrices that `kernel_l2` penalises: all but those of a linear head."""
    head = getattr(model, "head", None)
    for module in constrained(model):
        if module is not head or not isinstance(module, BlockLinear):
            yield from (p for p in module.parameters(recurse=False) if p.ndim == 2)
