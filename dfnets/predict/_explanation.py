"""Why a model predicts what it does for one node."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets._text import printable, shortened
from dfnets.data import FeatureMatrix, PreparedGraph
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
    def __init__(self, graph: PreparedGraph, features: Tensor | SparseFeatures) -> None:
        vars(self).update(vars(graph))
        self._features = features

    def features(self, *_: object, **__: object) -> Tensor | SparseFeatures:
        return self._features


class _Entries:
    """Holds the stored `values` of a dense or sparse matrix, and their `rows` and `columns`."""

    def __init__(self, matrix: FeatureMatrix) -> None:
        self._is_sparse = scipy.sparse.issparse(matrix)
        self._shape = matrix.shape
        if self._is_sparse:
            listed = scipy.sparse.coo_array(matrix)
            self.values = torch.tensor(listed.data, dtype=torch.float32)
            self.rows, self.columns = (torch.from_numpy(side).long() for side in listed.coords)
        else:
            self.values = torch.tensor(matrix, dtype=torch.float32)
            self.rows = torch.arange(matrix.shape[0])[:, None]
            self.columns = torch.arange(matrix.shape[1])[None]

    def as_features(self, values: Tensor) -> Tensor | SparseFeatures:
        """Returns the matrix with other values in the same places."""
        if not self._is_sparse:
            return values
        places = torch.stack([self.rows, self.columns])
        return SparseFeatures(
            torch.sparse_coo_tensor(places, values, self._shape, check_invariants=False)
        )


def explain_node(
    model: "Predictor", graph: PreparedGraph, node: int, count: int, chosen: int | None
) -> Explanation:
    """Picks candidates by their gradients, and weighs each by clearing it.

    `chosen` is the predicted class, if there is one.
    """
    task, data = model.schema["task"], graph.dataset
    device = next(model.network.parameters()).device
    entries = _Entries(data.features)

    def outputs_for(values: Tensor) -> Tensor:
        changed = _WithFeatures(graph, entries.as_features(values).to(device))
        return model.call.with_gradients(model.network, changed)[node].float()

    of_network = outputs_for(entries.values.requires_grad_())
    blended = of_network.detach()
    share_of_trees = 0.0
    by_trees: dict[str, Tensor] = {}
    if model.trees is not None:
        share_of_trees = model.trees.share
        of_trees, by_trees = model.trees.contributions(graph, node, blended)
        blended = blended.lerp(of_trees, share_of_trees)
    if chosen is None:
        chosen = 0 if task == "regression" else int(blended.argmax())

    def evidence(outputs: Tensor) -> Tensor:
        outputs = model.calibration.logits(model.in_units(outputs[None]))[0].cpu()
        others = outputs[torch.arange(len(outputs)) != chosen]
        return outputs[chosen] - (others.logsumexp(0) if task == "multiclass" else 0)

    [gradient] = torch.autograd.grad(evidence(of_network), entries.values, materialize_grads=True)
    effects = (gradient * entries.values).detach().abs()

    @torch.no_grad()
    def when_cleared(places: Tensor, names: Sequence[object] | np.ndarray) -> dict[str, Tensor]:
        """Returns how the outputs change without each of the likeliest rows or columns."""
        totals = np.bincount(places.expand_as(effects).flatten(), effects.flatten())
        tried = [p for p in np.argsort(-totals)[: _TRIED_FOR_EACH * count] if totals[p] > 0]
        return {
            str(names[place]): outputs_for(entries.values * (places != place)) - of_network
            for place in tried
        }

    def heaviest(start: Tensor, changes: Mapping[str, Tensor | float]) -> list[tuple[str, float]]:
        weights = {n: float(evidence(start) - evidence(start + c)) for n, c in changes.items()}
        return sorted(weights.items(), key=lambda pair: -abs(pair[1]))[:count]

    ids = range(data.num_nodes) if data.node_ids is None else data.node_ids
    by_network = when_cleared(entries.columns, graph.feature_names())
    by_both = {
        name: (1 - share_of_trees) * by_network.get(name, 0)
        - share_of_trees * by_trees.get(name, 0)
        for name in by_network | by_trees
    }
    features = heaviest(blended, by_both)
    nodes = heaviest(of_network.detach(), when_cleared(entries.rows, ids))
    return Explanation(str(ids[node]), model.schema["class_names"][chosen], features, nodes)
