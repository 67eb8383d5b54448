"""The architectures and layers that a config can name. A new one needs only an entry here."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

from torch import nn

from dfnets._checks import one_of
from dfnets.filters import Filter, LearnableFilter, filter_from_settings
from dfnets.nn import (
    BothWays,
    DFNet,
    FeedbackAttentionConv,
    FeedbackConv,
    FilteredRidge,
    PrefilteredNet,
    ResidualNet,
    WithOwnFeatures,
    baselines,
    make_layer,
)
from dfnets.training._feeding import (
    Prefiltered,
    QuickestFeatures,
    SolvedFromLabels,
    WholeGraph,
    WithKnownLabels,
)


class Settings:
    """A task's settings, which note what is read so that the rest can be pointed out."""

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
    """`factory` returns a `LayerFactory` for the settings."""

    factory: Callable[[Settings], Callable[..., nn.Module]]
    runs_on_ranks: bool = True  # false if nodes meet by other means than the op


class Architecture(NamedTuple):
    """`fixed` has the settings that would contradict it, each with the only value it accepts."""

    build: Callable[[Settings], nn.Module]
    feeding: WholeGraph = QuickestFeatures()
    runs_on_ranks: bool = True
    fixed: Mapping[str, Any] = {"batch_size": None}


def _feedback(
    kind: type[nn.Module], settings: Settings, **options: Any
) -> Callable[..., nn.Module]:
    learns = one_of(
        "learnable_filter", settings["learnable_filter"], ("none", "shared", "per_channel")
    )
    options |= settings.some("steps", "tie_weights", "init", "backend")

    def make(in_channels: int, out_channels: int, **more: Any) -> nn.Module:
        given, filter = options | more, settings.filter
        width = out_channels * given.get("heads", 1) if learns == "per_channel" else None
        chosen = filter if learns == "none" else LearnableFilter(filter, channels=width)
        return kind(in_channels, out_channels, filter=chosen, **given)

    return make


def _attention(settings: Settings) -> dict[str, Any]:
    return settings.some("heads", "attention_dropout")


def _baseline(
    kind: Callable[..., nn.Module], settings: Settings, **options: Any
) -> Callable[..., nn.Module]:
    return partial(kind, **settings.some("init", "backend"), **options)


def _ignoring_the_graph(in_channels: int, out_channels: int, init: Any, backend: Any) -> nn.Module:
    options = {"steps": 1, "tie_weights": True, "init": init, "backend": backend}
    return FeedbackConv(in_channels, out_channels, filter=Filter([], [1.0]), **options)


LAYERS = {
    "feedback": Layer(lambda s: _feedback(FeedbackConv, s)),
    "feedback_attention": Layer(
        lambda s: _feedback(FeedbackAttentionConv, s, **_attention(s)), False
    ),
    "gcn": Layer(lambda s: _baseline(baselines.GCNConv, s)),
    "gat": Layer(lambda s: _baseline(baselines.GATConv, s, **_attention(s)), False),
    "chebyshev": Layer(lambda s: _baseline(baselines.ChebyshevConv, s, order=s["steps"])),
    "lanczos": Layer(lambda s: _baseline(baselines.LanczosConv, s, order=s["steps"]), False),
    "cayley": Layer(lambda s: _baseline(baselines.CayleyConv, s, order=s["steps"])),
    "arma1": Layer(lambda s: _baseline(baselines.ARMA1Conv, s, iterations=s["steps"])),
    "linear": Layer(lambda s: _baseline(_ignoring_the_graph, s)),
}


def _layer(settings: Settings, *, is_head: bool = False) -> Callable[..., nn.Module]:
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
            layer = BothWays(
                layer, make_layer(factory, in_channels, out_channels, source_channels)[0]
            )
        if settings["own_features"]:
            return WithOwnFeatures(layer, in_channels, backend=settings["backend"])
        return layer

    return make


def _sizes_and_dropout(settings: Settings) -> dict[str, Any]:
    options = settings.some("in_channels", "hidden_channels", "out_channels", "backend")
    options |= settings.some("dropout", "input_dropout")
    is_narrow = settings["in_channels"] < settings["input_dropout_from"]
    return options | ({"input_dropout": 0.0} if is_narrow else {})


def _dfnet(settings: Settings, head: Callable[..., nn.Module] | None = None) -> nn.Module:
    options = _sizes_and_dropout(settings) | settings.some(
        "dense", "batch_norm", "init", "recompute"
    )
    options |= settings.some("fresh_statistics") if options["batch_norm"] else {}
    return DFNet(layer=_layer(settings), head=head, **options)


def _residual(settings: Settings) -> nn.Module:
    options = _sizes_and_dropout(settings) | settings.some("recompute", "activate_embedding")
    return ResidualNet(layer=_layer(settings), **options)


def _prefiltered(settings: Settings) -> nn.Module:
    options = _sizes_and_dropout(settings) | settings.some("steps", "stages")
    return PrefilteredNet(filter=settings.filter, **options)


def _label_propagation(settings: Settings) -> nn.Module:
    options = settings.some("out_channels", "steps", "backend")
    return baselines.LabelPropagation(contraction=settings.filter.contraction, **options)


def _ridge(settings: Settings) -> nn.Module:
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
        _label_propagation, WithKnownLabels(), False, fixed=_UNDIRECTED | {"task": "multiclass"}
    ),
    "ridge": Architecture(
        _ridge, SolvedFromLabels(), False, _ONE_PASS | _UNDIRECTED | {"task": "multiclass"}
    ),
}


def build_network(settings: Settings) -> nn.Module:
    name = one_of("architecture", settings["architecture"], ARCHITECTURES)
    for key, only in ARCHITECTURES[name].fixed.items():
        if settings[key] != only:
            raise ValueError(
                f"the {name} architecture cannot use {key}={settings[key]}; set {key} to {only}, "
                "or choose another architecture (configs/minibatch.yaml shows mini-batches)."
            )
    return ARCHITECTURES[name].build(settings)


def preset_in_one_process(settings: Mapping[str, Any]) -> str | None:
    """Names the chosen architecture or layer if it cannot run on several ranks."""
    for key, table in (("architecture", ARCHITECTURES), ("layer", LAYERS)):
        if settings[key] in table and not table[settings[key]].runs_on_ranks:
            return f"the {key} {settings[key]}"
    return None
