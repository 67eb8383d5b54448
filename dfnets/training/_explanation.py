"""Says which features and which other nodes a prediction rests on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets.data import PreparedGraph, Task
from dfnets.ops import SparseFeatures

_TRIED_FOR_EACH = 3


class Explanation(NamedTuple):
    """Lists what weighed most in one node's prediction, the heaviest first.

    A weight is how far the prediction falls when a feature is cleared in all nodes, or a node's
    features are all cleared. For classes it is in log-odds, and for a regression in its units.
    A cleared number is its column's mean.

    Attributes:
        node: Its id.
        target: The class, label or target that is explained.
        features: Names and weights.
        nodes: Ids and weights of the nodes nearby, among which it may be itself.
    """

    node: str
    target: str
    features: list[tuple[str, float]]
    nodes: list[tuple[str, float]]


class _WithFeatures(PreparedGraph):
    def __init__(self, graph: PreparedGraph, features: Any) -> None:
        vars(self).update(vars(graph))
        self._features = features

    def features(self, *_: Any) -> Any:
        return self._features


def explain_node(
    run: Callable[[PreparedGraph], Tensor],
    graph: PreparedGraph,
    node: int,
    task: Task,
    names: list[str],
    count: int,
    device: torch.device,
    chosen: int | None,
) -> Explanation:
    """`run` gives all nodes' outputs. Gradients pick candidates, and clearing weighs them."""
    matrix = graph.dataset.features
    listed = matrix.tocoo() if scipy.sparse.issparse(matrix) else None
    values = torch.tensor(matrix if listed is None else listed.data, dtype=torch.float32)
    rows, columns = (
        (torch.arange(len(values))[:, None], torch.arange(values.shape[1])[None])
        if listed is None
        else (torch.from_numpy(side).long() for side in listed.coords)
    )

    def outputs_for(given: Tensor) -> Tensor:
        if listed is not None:
            places = torch.stack([rows, columns])
            given = torch.sparse_coo_tensor(places, given, listed.shape, check_invariants=False)
        features = given if listed is None else SparseFeatures(given)
        return run(_WithFeatures(graph, features.to(device)))[node].cpu()

    def evidence(outputs: Tensor) -> Tensor:
        others = outputs[torch.arange(len(outputs)) != target]
        return outputs[target] - (others.logsumexp(0) if task == "multiclass" else 0)

    outputs = outputs_for(values.requires_grad_())
    target = (0 if task == "regression" else int(outputs.argmax())) if chosen is None else chosen
    whole = evidence(outputs)
    [gradient] = torch.autograd.grad(whole, values, materialize_grads=True)
    shares = (gradient * values).detach().abs()

    @torch.no_grad()
    def heaviest(places: Tensor, labels: Any) -> list[tuple[str, float]]:
        totals = np.bincount(places.expand_as(shares).flatten(), shares.flatten())
        tried = [p for p in np.argsort(-totals)[: _TRIED_FOR_EACH * count] if totals[p] > 0]
        weights = [float(whole - evidence(outputs_for(values * (places != p)))) for p in tried]
        ranked = sorted(zip(tried, weights, strict=True), key=lambda pair: -abs(pair[1]))
        return [(str(labels[place]), weight) for place, weight in ranked[:count]]

    ids = (
        range(graph.dataset.num_nodes) if graph.dataset.node_ids is None else graph.dataset.node_ids
    )
    found = heaviest(columns, graph.feature_names()), heaviest(rows, ids)
    return Explanation(str(ids[node]), names[target], *found)
