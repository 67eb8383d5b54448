"""Builds the network that a `NodePredictor`'s settings describe."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, get_args

from torch import nn

from dfnets._checks import one_of
from dfnets.filters import Filter, LearnableFilter
from dfnets.filters._settings import filter_from_settings
from dfnets.nn import (
    DFNet,
    FeedbackAttentionConv,
    FeedbackConv,
    PrefilteredNet,
    ResidualNet,
    WithOwnFeatures,
    baselines,
)

Architecture = Literal["dfnet", "stack", "residual", "prefiltered", "label_propagation"]
Layer = Literal[
    "feedback",
    "feedback_attention",
    "gcn",
    "gat",
    "chebyshev",
    "lanczos",
    "cayley",
    "arma1",
    "linear",
]
Learnable = Literal["none", "shared", "per_channel"]
_UNUSED_WHEN_PREFILTERED = {
    "layer": "feedback",
    "learnable_filter": "none",
    "dense": False,
    "batch_norm": False,
    "node_dropout": 0,
    "passes": 1,
    "consistency_weight": 0,
}
# These reach across the graph by other means than the op.
_IN_ONE_PROCESS = ("feedback_attention", "gat", "lanczos", "label_propagation")


def check_can_share(settings: Mapping[str, Any], num_nodes: int, ranks: int) -> None:
    for name in ("architecture", "layer"):
        if ranks > 1 and settings[name] in _IN_ONE_PROCESS:
            raise ValueError(
                f"the {name} {settings[name]} cannot run on several processes, since it needs "
                "other ranks' rows outside the filter; use one device, or another model."
            )
    if ranks > num_nodes:
        raise ValueError(f"{ranks} processes are more than the {num_nodes} nodes; use fewer.")


def build_network(settings: Mapping[str, Any]) -> nn.Module:
    for name, choices in (
        ("architecture", Architecture),
        ("layer", Layer),
        ("learnable_filter", Learnable),
    ):
        one_of(name, settings[name], get_args(choices))
    filter, architecture = filter_from_settings(settings["filter"] or {}), settings["architecture"]
    if architecture == "label_propagation":
        if settings["task"] != "multiclass":
            raise ValueError(
                "label_propagation needs the task multiclass; choose another architecture."
            )
        options = _some(settings, "out_channels", "steps", "backend")
        return baselines.LabelPropagation(contraction=filter.contraction, **options)
    layer = partial(_make_layer, settings, filter)
    common = _some(settings, "in_channels", "hidden_channels", "out_channels", "backend")
    common |= _some(settings, "dropout", "input_dropout")
    if settings["in_channels"] < settings["input_dropout_from"]:
        common["input_dropout"] = 0.0
    if architecture == "prefiltered":
        for name, plain in _UNUSED_WHEN_PREFILTERED.items():
            if settings[name] != plain:
                raise ValueError(
                    f"the prefiltered architecture is an MLP behind a fixed filter; set {name} to "
                    f"{plain}, or start from configs/minibatch.yaml."
                )
        return PrefilteredNet(filter=filter, **common, **_some(settings, "steps", "stages"))
    if settings["batch_size"] is not None:
        raise ValueError(
            "batch_size needs the architecture prefiltered, as in configs/minibatch.yaml."
        )
    common["recompute"] = settings["recompute"]
    if architecture == "residual":
        if settings["dense"] or settings["batch_norm"]:
            raise ValueError("the residual architecture has layer norm; omit dense and batch_norm.")
        return ResidualNet(layer=layer, **common)
    head = (
        partial(_make_layer, {**settings, "heads": 1}, filter) if architecture == "stack" else None
    )
    return DFNet(layer=layer, head=head, **common, **_some(settings, "dense", "batch_norm", "init"))


def _some(settings: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: settings[name] for name in names}


def _make_layer(
    settings: Mapping[str, Any],
    filter: Filter,
    in_channels: int,
    out_channels: int,
    source_channels: int | None = None,
) -> nn.Module:
    kind, steps = settings["layer"], settings["steps"]
    attention = _some(settings, "heads", "attention_dropout")
    feedback = {
        "filter": filter,
        "source_channels": source_channels,
        **_some(settings, "steps", "tie_weights"),
    }
    if settings["learnable_filter"] != "none" and kind.startswith("feedback"):
        width = out_channels * (settings["heads"] if kind == "feedback_attention" else 1)
        own = settings["learnable_filter"] == "per_channel"
        feedback["filter"] = LearnableFilter(filter, channels=width if own else None)
    makers: dict[str, Callable[..., nn.Module]] = {
        "feedback": partial(FeedbackConv, **feedback),
        "feedback_attention": partial(FeedbackAttentionConv, **feedback, **attention),
        "gcn": baselines.GCNConv,
        "gat": partial(baselines.GATConv, **attention),
        "chebyshev": partial(baselines.ChebyshevConv, order=steps),
        "lanczos": partial(baselines.LanczosConv, order=steps),
        "cayley": partial(baselines.CayleyConv, order=steps),
        "arma1": partial(baselines.ARMA1Conv, iterations=steps),
        "linear": partial(FeedbackConv, filter=Filter([], [1.0]), steps=1, tie_weights=True),
    }
    layer = makers[kind](in_channels, out_channels, **_some(settings, "init", "backend"))
    if settings["own_features"]:
        return WithOwnFeatures(layer, in_channels, backend=settings["backend"])
    return layer
