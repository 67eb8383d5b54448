"""Remembers the operator of the last graph that a layer was called with."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from dfnets.graph import (
    ALONG_AND_AGAINST,
    GraphOperator,
    Snapshot,
    carries_gradient,
    for_reuse,
    is_recorded,
    laplacian,
    traceable_laplacian,
    under_transform,
)
from dfnets.nn._protocols import lambda_max_of


class GraphCache:
    """Graphs are compared by content, so that an edit in place is seen."""

    def __init__(self) -> None:
        self._last: tuple[tuple[Any, ...], list[Snapshot], GraphOperator] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphCache, ()  # copies and pickles of a layer carry no graph

    def get(
        self, build: Callable[..., GraphOperator], x: Any, *inputs: Any, **settings: Any
    ) -> GraphOperator:
        """`build(graph, edge_weight, ..., **settings)` for the nodes and the device of `x`.

        A graph that is an operator already is returned as it is.
        """
        if isinstance(inputs[0], GraphOperator):
            if any([extra is not None for extra in inputs[1:]]):
                raise ValueError("an operator is used as it is; omit edge_weight and lambda_max.")
            return inputs[0]
        settings["num_nodes"] = x.shape[-2]
        if is_recorded() or (under_transform() and _is_listed(inputs[0], settings)):
            # The graph is an input of what is being traced, so nothing may be remembered.
            return (traceable_laplacian if build is laplacian else build)(*inputs, **settings)
        lookup = torch.compiler.disable(self._get) if torch.compiler.is_compiling() else self._get
        return lookup(build, x.device, inputs, settings)

    def _get(
        self,
        build: Callable[..., GraphOperator],
        device: torch.device,
        inputs: tuple[Any, ...],
        settings: dict[str, Any],
    ) -> GraphOperator:
        given = [value for value in inputs if value is not None]
        if not all(isinstance(t, Tensor) and not carries_gradient(t) for t in given):
            return build(*inputs, **settings).to(device)
        key, last = (settings, device, [value is None for value in inputs]), self._last
        if last is None or last[0] != key or not all(map(Snapshot.matches, last[1], given)):
            # Tensors made in inference mode could not be used for training later.
            with torch.inference_mode(False):
                last = key, list(map(Snapshot, given)), build(*inputs, **settings).to(device)
        elif last[2]._is_quick:
            with torch.inference_mode(False):
                last = key, last[1], for_reuse(last[2])
        self._last = last
        return last[2]


def operator_for(
    model: nn.Module, x: Any, graph: Any, edge_weight: Tensor | None, *, self_loops: bool = True
) -> GraphOperator:
    """The Laplacian that the filters within `model` are for, kept until the graph changes."""
    if isinstance(graph, GraphOperator) and edge_weight is None:
        return graph
    if not hasattr(model, "_graphs"):
        model._graphs = GraphCache()  # type: ignore[assignment]
    settings: dict[str, Any] = {"self_loops": self_loops, "lambda_max": lambda_max_of(model)}
    if any([getattr(module, "follows_direction", False) for module in model.modules()]):
        settings |= ALONG_AND_AGAINST
    return cast(GraphCache, model._graphs).get(laplacian, x, graph, edge_weight, **settings)


def _is_listed(graph: Any, settings: dict[str, Any]) -> bool:
    is_tensor = isinstance(graph, Tensor) and graph.layout == torch.strided
    return is_tensor and settings.get("lambda_max", 2) >= 2
