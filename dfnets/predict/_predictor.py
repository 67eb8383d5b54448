"""The way from new data to predictions: plan, encoder, network, trees and calibration."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from dfnets._checks import whole_number
from dfnets.data import Arrays, DataRecord, GraphDataModule, PreparedGraph, Schema
from dfnets.nn import lambda_max_of
from dfnets.predict._calibration import Calibration, fit_calibration
from dfnets.predict._calls import NetworkCall
from dfnets.predict._explanation import Explanation, explain_node
from dfnets.predict._predictions import Predictions
from dfnets.predict._trees import Loss, Trees, fit_trees


@dataclasses.dataclass(frozen=True)
class Predictor:
    """Holds all that turns new data into a prediction for each node. It is no LightningModule.

    Attributes:
        network: Gives a row of outputs for each node.
        record: What `data_record()` gave for the training data, with the plan by which files are
            read, the encoder and the class names.
        in_channels: The number of feature columns.
        directed: Whether the network follows the edges' directions.
        call: Says how the network is called.
        in_units: Turns a regression's outputs into the units of its targets.
        trees: Boosted trees, whose outputs are blended with the network's.
        calibration: Turns the blend into probabilities and decisions.
    """

    network: nn.Module
    record: DataRecord
    in_channels: int
    directed: bool = False
    call: NetworkCall = dataclasses.field(default_factory=NetworkCall)
    in_units: Callable[[Tensor], Tensor] = torch.as_tensor
    trees: Trees | None = None
    calibration: Calibration = dataclasses.field(default_factory=Calibration)

    @property
    def schema(self) -> Schema:
        """This has the task, the class names and the feature encoding of the training data."""
        if self.record.schema is None:
            raise ValueError("record has no schema; pass the training data's data_record().")
        return self.record.schema

    def predict(self, data: Any, *, embeddings: bool = False) -> Predictions:
        """Predicts every node of a DataModule or a PyG `Data`, which needs no labels."""
        graph = self.graph_of(data)
        hidden: list[Tensor] = []
        with torch.no_grad(), _evaluating(self.network, hidden if embeddings else None):
            outputs = self.outputs(graph)
        if not outputs.isfinite().all():
            raise FloatingPointError(
                "a prediction is not finite: the features are far larger than those of training, "
                "or the weights are broken; rescale the features, or use the run's best.ckpt."
            )
        values, probabilities = self.decide(outputs)
        ids = graph.dataset.node_ids
        return Predictions(
            self.schema["task"],
            self.schema["class_names"],
            np.arange(len(outputs)) if ids is None else ids,
            values.cpu().numpy(),
            None if probabilities is None else probabilities.cpu().numpy(),
            torch.cat(hidden).float().cpu().numpy() if hidden else None,
        )

    def graph_of(self, data: Any) -> PreparedGraph:
        """Reads and encodes data as the training data was, and checks that it suits the network."""
        if not hasattr(data, "as_trained"):
            data = Arrays(data, self_loops=self.schema["self_loops"], directed=self.directed)
        data = data.as_trained(self.record, "predict")
        self.require_direction(data)
        if data.num_features != self.in_channels:
            raise ValueError(
                f"the data has {data.num_features:,} features, but the model was trained on "
                f"{self.in_channels:,}; give the same columns."
            )
        graph = centred(data, self.network).prepared_graph()
        self.call.check_graph(self.network, graph, self.record)
        return graph

    def require_direction(self, data: GraphDataModule) -> None:
        if data.dataset.directed != self.directed:
            raise ValueError(
                f"the data has directed={data.dataset.directed}, but the model has directed="
                f"{self.directed}; give both the same."
            )

    def outputs(self, graph: PreparedGraph) -> Tensor:
        """Returns the logits, or a regression's values, of the network and any trees."""
        outputs = self.call.predict(self.network, graph)
        if self.trees is not None:
            outputs = self.trees.blend(outputs, graph, np.arange(len(outputs)))
        return self.in_units(outputs)

    def decide(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Turns `outputs` into predictions, and any probabilities."""
        return self.calibration.decide(self.schema["task"], self.calibration.logits(outputs))

    def explain(self, data: Any, node: str | int, count: int = 5) -> Explanation:
        """Finds the `count` features, and the nodes, that weighed most in one node's prediction."""
        count = whole_number("count", count, 1)
        found = self.predict(data)
        [places] = (found.ids.astype(str) == str(node).strip()).nonzero()
        if not len(places):
            raise ValueError(
                f"there is no node {node!r} to explain; give one of the ids in the data."
            )
        place = int(places[0])
        chosen = int(found.values[place]) if found.task == "multiclass" else None
        with _evaluating(self.network), torch.enable_grad():
            return explain_node(self, self.graph_of(data), place, count, chosen)

    def calibrated(
        self, data: GraphDataModule, loss: Loss, outputs: Tensor, labels: Tensor, *, trees: bool
    ) -> tuple[Self, Tensor]:
        """Returns a copy with a calibration and any trees, and its outputs on validation.

        Args:
            data: The training data.
            loss: The one that the network was trained on.
            outputs: The network's own, for the validation nodes in their order.
            labels: Of those nodes.
            trees: Whether boosted trees are tried.
        """
        fitted = None
        if trees:
            graph, later = (data.during(split).prepared_graph() for split in ("train", "val"))
            fitted = fit_trees(graph, later, loss, outputs, labels)
            if fitted is not None:
                outputs = fitted.blend(outputs, later, np.sort(later.nodes("val")))
        calibration = fit_calibration(self.schema["task"], outputs, labels)
        whole = dataclasses.replace(self, trees=fitted, calibration=calibration)
        return whole, self.in_units(outputs)


def centred(data: GraphDataModule, network: nn.Module) -> GraphDataModule:
    """Returns the data with the operator that a network's filters are for, if it has any."""
    return data.centred_for(lambda_max_of(network, data.prepared_graph().lambda_max))


@contextmanager
def in_precision(model: nn.Module, precision: str | None, device: torch.device) -> Iterator[None]:
    """Makes a trained model compute in the precision of its run, as Lightning names that."""
    if precision in ("bf16-true", "64-true"):
        model.to(torch.float64 if precision == "64-true" else torch.bfloat16)
    mixed = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(str(precision))
    with torch.autocast(device.type, mixed) if mixed else nullcontext():
        yield


@contextmanager
def _evaluating(network: torch.nn.Module, hidden: list[Tensor] | None = None) -> Iterator[None]:
    """Switches to evaluation mode for a while, and collects the head's inputs in `hidden`."""
    with ExitStack() as undo:
        if hidden is not None:
            if (head := getattr(network, "head", None)) is None:
                raise ValueError(
                    "embeddings are the input of the network's head, but it has no hidden layer or "
                    "no module of that name; omit embeddings."
                )

            def keep(_: nn.Module, inputs: tuple[Tensor | list[Tensor], ...]) -> None:
                hidden.append(inputs[0][-1] if isinstance(inputs[0], list) else inputs[0])

            undo.enter_context(head.register_forward_pre_hook(keep))
        undo.callback(network.train, network.training)
        network.eval()
        yield
