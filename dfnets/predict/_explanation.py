"""Why a model predicts what it does for one node."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets._text import printable, shortened
from dfnets.data import PreparedGraph
from dfnets.ops import SparseFeatures

if TYPE_CHECKING:
    from dfnets.predict._predictor import Predictor

_TRIED_FOR_EACH = 3


class Explanation(NamedTuple):
    """Lists what weighed most in one node's prediction, the heaviest first.

    A weight is how far the prediction falls when a feature is cleared in all nodes, or a node's
    features are all cleared. For classes it is in log-odds, and for a regression in its units.
    A cleared number is its column's mean. Trees add their Shapley values, by their share, and each
    summary of the neighbours counts as a feature. Nodes are weighed by the network alone.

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

    def describe(self) -> str:
        """Returns the text that `predict --explain` prints."""
        lines = [printable(f"How much each adds to {self.target!r} for the node {self.node!r}:")]
        for title, pairs in (
            ("Features", self.features),
            ("Itself and its neighbours", self.nodes),
        ):
            shown = zip(shortened((name for name, _ in pairs), 60), pairs, strict=True)
            lines += [f"  {title}", *(f"    {weight:+8.3g}  {name}" for name, (_, weight) in shown)]
        return "\n".join(lines)


class _WithFeatures(PreparedGraph):
    def __init__(self, graph: PreparedGraph, features: Any) -> None:
        vars(self).update(vars(graph))
        self._features = features

    def features(self, *_: Any) -> Any:
        return self._features


def explain_node(
    model: "Predictor", graph: PreparedGraph, node: int, count: int, chosen: int | None
) -> Explanation:
    """Picks candidates by their gradients, and weighs each by clearing it.

    `chosen` is the predicted class, if there is one.
    """
    task, trees = model.schema["task"], model.trees
    device = next(model.network.parameters()).device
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
        changed = _WithFeatures(graph, features.to(device))
        return model.call.with_gradients(model.network, changed)[node].float()

    def evidence(outputs: Tensor) -> Tensor:
        outputs = model.calibration.logits(model.in_units(outputs[None]))[0].cpu()
        others = outputs[torch.arange(len(outputs)) != target]
        return outputs[target] - (others.logsumexp(0) if task == "multiclass" else 0)

    alone = outputs_for(values.requires_grad_())
    outputs, share, shifts = alone.detach(), 0.0, dict[str, Tensor]()
    if trees is not None:
        share, (own, shifts) = trees.share, trees.contributions(graph, node, outputs)
        outputs = outputs.lerp(own, share)
    target = (0 if task == "regression" else int(outputs.argmax())) if chosen is None else chosen
    [gradient] = torch.autograd.grad(evidence(alone), values, materialize_grads=True)
    shares = (gradient * values).detach().abs()

    @torch.no_grad()
    def when_cleared(places: Tensor, labels: Any) -> dict[str, Tensor]:
        totals = np.bincount(places.expand_as(shares).flatten(), shares.flatten())
        tried = [p for p in np.argsort(-totals)[: _TRIED_FOR_EACH * count] if totals[p] > 0]
        return {str(labels[p]): outputs_for(values * (places != p)) - alone for p in tried}

    def heaviest(start: Tensor, changes: dict[str, Any]) -> list[tuple[str, float]]:
        weights = {n: float(evidence(start) - evidence(start + c)) for n, c in changes.items()}
        return sorted(weights.items(), key=lambda pair: -abs(pair[1]))[:count]

    ids = (
        range(graph.dataset.num_nodes) if graph.dataset.node_ids is None else graph.dataset.node_ids
    )
    changes: dict[str, Any] = when_cleared(columns, graph.feature_names())
    changes = {
        name: (1 - share) * changes.get(name, 0) - share * shifts.get(name, 0)
        for name in changes | shifts
    }
    found = heaviest(outputs, changes), heaviest(alone.detach(), when_cleared(rows, ids))
    return Explanation(str(ids[node]), model.schema["class_names"][target], *found)
