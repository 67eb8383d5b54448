"""Which of PyG's layers the kernel can serve, and what may stand in its way."""

from typing import Any

# Layers whose message is the source's row, times the argument named here if there is one.
WEIGHT_ARGUMENTS = {
    "APPNP": "edge_weight",
    "ARMAConv": "edge_weight",
    "ChebConv": "norm",
    "GCN2Conv": "edge_weight",
    "GCNConv": "edge_weight",
    "GINConv": None,
    "GraphConv": "edge_weight",
    "LGConv": "edge_weight",
    "LabelPropagation": "edge_weight",
    "MixHopConv": "edge_weight",
    "SAGEConv": None,
    "SGConv": "edge_weight",
    "SSGConv": "edge_weight",
    "TAGConv": "edge_weight",
}
_AGGREGATIONS = {"SumAggregation": "sum", "MeanAggregation": "mean"}
_STEPS = ("message", "aggregate", "message_and_aggregate", "update")
_HOOKS = [
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate")
    for kind in ("pre_hooks", "hooks")
]


def is_layer(module: Any) -> bool:
    return any(
        _is_pygs(kind) and kind.__name__ == "MessagePassing" for kind in type(module).__mro__
    )


def covered_class(layer: Any) -> Any:
    """The class of `WEIGHT_ARGUMENTS` that the layer is of or derives from, or None."""
    for kind in type(layer).__mro__:
        if kind.__name__ in WEIGHT_ARGUMENTS and _is_pygs(kind):
            return kind
    return None


def aggregation_of(layer: Any) -> str | None:
    kind = type(layer._modules["aggr_module"])
    return _AGGREGATIONS.get(kind.__name__) if _is_pygs(kind) else None


def lasting_obstacle(layer: Any) -> str | None:
    kind = covered_class(layer)
    if kind is None:
        return f"{type(layer).__name__} is not among the layers with linear messages"
    for step in _STEPS:
        if getattr(type(layer), step) is not getattr(kind, step):
            return f"it has its own {step}"
    classes = type(layer).__mro__
    for subclass in classes[: classes.index(kind)]:
        # PyG gives each class a generated one, from a module that it names so.
        own = vars(subclass).get("propagate")
        if own is not None and not own.__module__.endswith(f"{subclass.__name__}_propagate"):
            return "it has its own propagate"
    return _aggregation_obstacle(layer)


def passing_obstacle(layer: Any) -> str | None:
    """What may come and go after a layer was accelerated, and so is looked at in every call."""
    own, aggregation = layer.__dict__, layer._modules["aggr_module"]
    if own["_explain"]:
        return "it is being explained"
    if own["_decomposed_layers"] != 1:
        return "it is decomposed"
    for name in _HOOKS:
        if own[name]:
            return "it has hooks on its messages"
    if aggregation._forward_hooks or aggregation._forward_pre_hooks:
        return "it has hooks on its aggregation"
    for step in _STEPS:
        if step in own:
            return f"its {step} was replaced"
    return _aggregation_obstacle(layer)


def _aggregation_obstacle(layer: Any) -> str | None:
    return None if aggregation_of(layer) else f"it aggregates by {layer.aggr}, not by sum or mean"


def _is_pygs(kind: type) -> bool:
    return kind.__module__.startswith("torch_geometric.")
