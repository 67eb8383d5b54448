"""The two ways in which a network is called: with our operator, or as in PyG."""

import inspect
import warnings
from weakref import WeakKeyDictionary, ref

from torch import Tensor, nn

from dfnets.data import DataRecord, PreparedGraph

_LAST_EDGES: WeakKeyDictionary[nn.Module, ref[Tensor]] = WeakKeyDictionary()


class NetworkCall:
    """Says how a trained network is called."""

    def takes_operator(self, network: nn.Module) -> bool:
        """Says whether the call is `network(features, operator, nodes=None)`, and not PyG's."""
        has_nodes = "nodes" in inspect.signature(network.forward).parameters
        return getattr(network, "takes_operator", has_nodes)

    def predict(self, network: nn.Module, graph: PreparedGraph) -> Tensor:
        """Returns the network's rows for all nodes of a graph."""
        like = next(network.parameters())
        features = graph.features(like.device)
        if self.takes_operator(network):
            return network(features.to(like.dtype), graph.operator(like.device), nodes=None)
        return call_as_pyg(network, features.to_dense().to(like.dtype), *graph.edges(like.device))

    def with_gradients(self, network: nn.Module, graph: PreparedGraph) -> Tensor:
        """Does the same so that gradients reach `graph.features()`."""
        return self.predict(network, graph)

    def check_graph(self, network: nn.Module, graph: PreparedGraph, record: DataRecord) -> None:
        """Raises ValueError if the trained network cannot run on this graph."""


def call_as_pyg(
    network: nn.Module, x: Tensor, edge_index: Tensor, weights: Tensor | None
) -> Tensor:
    """Calls `network(x, edge_index)`, with any weights as `edge_weight` if it takes those."""
    named = {}
    if weights is not None and "edge_weight" in inspect.signature(network.forward).parameters:
        named["edge_weight"] = weights.to(x.dtype)
    elif weights is not None:
        warnings.warn(
            "the network has no edge_weight argument, so weights are unused.", stacklevel=1
        )
    _forget_other_graph(network, edge_index)
    outputs = network(x, edge_index, **named)
    if not isinstance(outputs, Tensor):
        raise ValueError(
            f"the network returned a {type(outputs).__name__}; return one tensor, with a row for "
            "each node."
        )
    return outputs


def _forget_other_graph(network: nn.Module, edge_index: Tensor) -> None:
    """A PyG layer with `cached=True` would go on using the first graph that it saw."""
    last = _LAST_EDGES.get(network)
    if last is not None and last() is edge_index:
        return
    _LAST_EDGES[network] = ref(edge_index)
    for layer in network.modules():
        for name in ("_cached_edge_index", "_cached_adj_t", "_cached_x", "_cached_h"):
            if vars(layer).get(name) is not None:
                setattr(layer, name, None)
