"""The task of predicting something about each node."""

import copy
import dataclasses
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins import MixedPrecision
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dfnets._checks import fraction, non_negative, positive, whole_number
from dfnets._migrations import current_task_state
from dfnets._plain import plain, require_known
from dfnets.data import Arrays, DataRecord, GraphDataModule, PreparedGraph, Schema, Task
from dfnets.graph import Partition, partition_of
from dfnets.nn import Block, NetworkFactory, as_blocks, lambda_max_of, operator_for
from dfnets.ops import SparseFeatures, activate, all_rows, consistency, sum_over_ranks, use_backend
from dfnets.training._calibration import Calibration, fit_calibration
from dfnets.training._checkpoints import SECTION
from dfnets.training._loaders import EdgeList, Prefiltered, WholeGraph, over_ranks
from dfnets.training._metrics import calibration_error, class_metrics, score
from dfnets.training._networks import (
    ARCHITECTURES,
    NetworkSettings,
    Settings,
    apply_unit_norm,
    build_network,
    constrained,
    kernels,
    preset_in_one_process,
)
from dfnets.training._objectives import ClassWeights, make_objective
from dfnets.training._predictions import Explanation, Predictions, explain_node
from dfnets.training._task import BaseTask, filter_coefficients, qualified_name
from dfnets.training._trees import Trees, fit_trees


class NodePredictor(BaseTask):
    """Trains a network to predict the classes, labels or values of nodes.

    The network is either yours, given as `network`, or one of the package's. Those are described
    by the remaining arguments, such as `hidden_channels`, `architecture` and `layer`, which
    `NetworkSettings` lists. A setting that is not read gets a warning.

    Args:
        in_channels: The number of feature columns.
        out_channels: The number of classes, labels or targets.
        learning_rate: Adam's learning rate.
        weight_decay: Adam's weight decay, on everything but filter coefficients.
        node_dropout: The share of nodes whose features are set to zero in each pass.
        passes: Forward passes in each step, each with its own dropped nodes and hidden units.
        consistency_weight: Weighs the distance of each pass's probabilities from their sharpened
            mean (Feng et al. 2020), which reads no labels.
        temperature: Sharpens that mean; lower is sharper.
        confidence: Nodes whose mean has no probability this high are left out of that distance.
        task: "multiclass", "multilabel" or "regression".
        class_weights: In the training loss: "none", "balanced", or one for each class, in the order
            that `inspect` prints. For several labels they weigh the positive cases.
        network: Your own network, or what makes it, such as its class; see `NetworkFactory`.
        directed: Each layer filters along the edges and against them. The commands take this from
            the data.
        log_targets: Learns a regression's targets as logarithms, as suits skewed positive ones.
            With "auto", `dfnets fit` decides that on the validation nodes.
        trees: Lets `calibrate` train boosted trees too, and blend their outputs with the network's
            as far as the validation nodes favour that. `forward` stays the network alone.

    Attributes:
        calibration: What `calibrate` found. Checkpoints hold it, and further training drops it.
        trees: Likewise the trees, if they got a share.
        awaits_calibration: Says that `calibrate` will follow training, so that each epoch is scored
            at the threshold that a rare class would get.
    """

    calibration: Calibration | None = None
    trees: Trees | None = None
    awaits_calibration = False
    _has_fitted_objective = False
    _served: Mapping[str, PreparedGraph] = {}  # by split, for the trees
    _own_feeding: WholeGraph | None = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *in_order: Any,
        learning_rate: float = 0.01,
        weight_decay: float = 5e-4,
        node_dropout: float = 0.0,
        passes: int = 1,
        consistency_weight: float = 0.0,
        temperature: float = 0.5,
        confidence: float = 0.0,
        task: Task = "multiclass",
        class_weights: ClassWeights = "none",
        network: NetworkFactory | None = None,
        directed: bool = False,
        log_targets: bool | Literal["auto"] = False,
        trees: bool = False,
        **described: Any,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in SETTINGS}
        super().__init__()
        self.hparams.update(plain(given | vars(NetworkSettings(*in_order, **described))))
        self.hparams.pop("network", None)
        self._hparams_initial = copy.deepcopy(self.hparams)
        positive("learning_rate", learning_rate)
        non_negative("weight_decay", weight_decay)
        non_negative("kernel_l2", self.hparams["kernel_l2"])
        non_negative("consistency_weight", consistency_weight)
        fraction("node_dropout", node_dropout)
        fraction("confidence", confidence)
        whole_number("passes", passes, 1)
        positive("temperature", temperature)
        whole_number("input_dropout_from", self.hparams["input_dropout_from"], 0)
        batch_size = self.hparams["batch_size"]
        whole_number("batch_size", 1 if batch_size is None else batch_size, 1)
        if consistency_weight and task != "multiclass":
            raise ValueError(f"consistency_weight needs classes, but the task is {task}; omit it.")
        settings = Settings(self.hparams)
        self.network = build_network(settings) if network is None else self._adopt(network)
        self.objective = make_objective(task, out_channels, class_weights, log_targets)
        read = {*settings.read, *self.feeding.settings_read, *_ALWAYS_READ}
        read |= {"temperature", "confidence"} if consistency_weight else set()
        read |= {"unit_norm", "kernel_l2"} if any(constrained(self.network)) else set()
        self._warn_of_unread(SETTINGS.keys() - read, "the chosen network")

    @classmethod
    def check_stored(cls, settings: Mapping[str, Any]) -> None:
        if cls is NodePredictor:
            require_known(settings, NodePredictor, NetworkSettings)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_served"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(current_task_state(state, DataRecord))
        self.hparams.update(SETTINGS | dict(self.hparams))  # for settings that came later

    @property
    def default_monitor(self) -> str:  # type: ignore[override]
        return "val_accuracy" if self.hparams["task"] == "multiclass" else "val_loss"

    @property
    def feeding(self) -> WholeGraph:
        """This decides how the graph reaches the network."""
        return self._own_feeding or ARCHITECTURES[self.hparams["architecture"]].feeding

    @property
    def schema(self) -> Schema:
        """This has the task, the class names and the feature encoding of the training data."""
        names = [str(number) for number in range(self.hparams["out_channels"])]
        return self._data_record.schema or Schema(
            task=self.hparams["task"], class_names=names, encoding=None, self_loops=True
        )

    def forward(self, x: Any, edge_index: Any, *arguments: Any, **options: Any) -> Tensor:
        """Calls the network, and returns its logits, or a regression's values in their units."""
        if getattr(self.network, "takes_operator", False):
            edge_weight, *rest = arguments or [options.pop("edge_weight", None)]
            first = as_blocks("x", x, self.hparams["in_channels"], self)[0]
            x, loops = x if isinstance(x, list | tuple) else first, self.schema["self_loops"]
            edge_index = operator_for(self, first, edge_index, edge_weight, self_loops=loops)
            arguments, options = tuple(rest), {"nodes": None} | options
        return self.objective.in_units(self.network(x, edge_index, *arguments, **options))

    def predict(self, data: Any, *, embeddings: bool = False) -> Predictions:
        """Predicts every node of a DataModule or a PyG `Data`, which needs no labels.

        `Files` and `Arrays` are encoded as the training data was, so the graph may be another.
        """
        graph, hidden = self._to_predict(data), list[Tensor]()
        with torch.no_grad(), _evaluating(self.network, hidden if embeddings else None):
            outputs = self._predict_all(graph)
        if not outputs.isfinite().all():
            raise FloatingPointError(
                "a prediction is not finite: the features are far larger than those of training, "
                "or the weights are broken; rescale the features, or use the run's best.ckpt."
            )
        (values, probabilities), ids = self.decide(outputs), graph.dataset.node_ids
        return Predictions(
            self.schema["task"],
            self.schema["class_names"],
            np.arange(len(outputs)) if ids is None else ids,
            values.cpu().numpy(),
            None if probabilities is None else probabilities.cpu().numpy(),
            torch.cat(hidden).float().cpu().numpy() if hidden else None,
        )

    def decide(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Turns what `forward` returns into the predictions and probabilities of `predict`."""
        rule = self.calibration or Calibration()
        return rule.decide(self.hparams["task"], rule.logits(outputs))

    def calibrate(self, data: GraphDataModule) -> Tensor:
        """Fits any trees, the probabilities and any threshold, as `fit` does.

        Call it after training, with the weights that are kept. It returns what `decide` takes, for
        the validation nodes in their order.
        """
        data, trainer = data.as_trained(self._data_record, "resume"), self.trainer
        with torch.no_grad(), trainer.precision_plugin.val_step_context():
            self.to(trainer.strategy.root_device).eval()
            [batch] = self.make_loader(data, "val")
            outputs, labels = self._outputs_and_labels(
                trainer.precision_plugin.convert_input(batch)
            )
        if self.hparams["trees"]:
            graph, later = (data.during(split).prepared_graph() for split in ("train", "val"))
            self.trees = fit_trees(graph, later, self.objective, outputs, labels)
            if self.trees is not None:
                outputs = self.trees.blend(outputs, later, np.sort(later.nodes("val")))
        self.calibration = fit_calibration(self.hparams["task"], outputs, labels)
        return self.objective.in_units(outputs)

    def explain(self, data: Any, node: str | int, count: int = 5) -> Explanation:
        """Finds the `count` features, and the nodes, that weighed most in one node's prediction.

        `data` is as in `predict`, and `node` is an id.
        """
        graph, schema = self._to_predict(data), self.schema
        found = self.predict(data)
        [places] = (found.ids.astype(str) == str(node).strip()).nonzero()
        if not len(places):
            raise ValueError(
                f"there is no node {node!r} to explain; give one of the ids in the data."
            )
        chosen = int(found.values[places[0]]) if schema["task"] == "multiclass" else None
        whole_graph = WholeGraph() if isinstance(self.feeding, Prefiltered) else self.feeding

        def run(changed: PreparedGraph) -> Tensor:
            return whole_graph.predict(self.network, changed)

        def finish(outputs: Tensor) -> Tensor:
            return (self.calibration or Calibration()).logits(self.objective.in_units(outputs))

        described = schema["task"], schema["class_names"], whole_number("count", count, 1)
        with _evaluating(self.network), torch.enable_grad():
            return explain_node(
                run, finish, self.trees, graph, int(places[0]), *described, self.device, chosen
            )

    def on_train_start(self) -> None:
        self.calibration = self.trees = None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[SECTION]["calibration"] = self.calibration and self.calibration._asdict()
        checkpoint[SECTION]["trees"] = self.trees and self.trees._asdict()
        checkpoint[SECTION]["floors"] = self.objective.floors

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        stored = checkpoint.get(SECTION, {})
        self.calibration = stored.get("calibration") and Calibration(**stored["calibration"])
        self.trees = stored.get("trees") and Trees(**stored["trees"])
        self.objective.floors = stored.get("floors")

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        if not self._has_fitted_objective:  # the batch comes from a loader of the user's own
            self._fit_objective(batch.labels)
        loss, (labels, partition) = self.training_loss(batch), over_ranks(batch)
        whole = sum_over_ranks(loss.detach()) if partition else loss
        self.record({"train_loss": whole}, len(labels))
        if partition:  # DDP averages the ranks' gradients
            loss = loss * len(partition.counts)
        if self._make_optimizer is not None and (weight := self.hparams["kernel_l2"]):
            loss = loss + weight * sum(kernel.square().sum() for kernel in kernels(self.network))
        return loss

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self._score("val", batch)

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._score("test", batch)

    def predict_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        """Returns what `forward` does for a batch, or with any trees for a DataModule's nodes."""
        if hasattr(batch, "operator"):
            return self.objective.in_units(self.feeding.outputs(self.network, batch, batch.nodes))
        return self._predict_all(self._to_predict(batch))

    def scores(self, outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Returns the metrics of a split's nodes, by name. Extend it to add your own.

        `outputs` are the logits that `predict` decides from, or a regression's standardised values.
        """
        task, rule = self.hparams["task"], self.calibration or Calibration()
        found = {"loss": self.objective.loss(outputs, labels, weighted=False)}
        if task == "multiclass" and outputs.shape[1] > 2 and self.calibration is None:
            # No metric reads the probabilities, which would slow short epochs.
            return found | class_metrics(outputs.argmax(1), labels, outputs.shape[1])
        if self.awaits_calibration and self.calibration is None:
            rule = rule.with_threshold(outputs, labels)
        predicted, chances = rule.decide(task, self.objective.in_units(outputs))
        found |= score(task, predicted, chances, labels, rule.rare_class)
        if self.calibration is not None and task == "multiclass" and chances is not None:
            found["calibration_error"] = calibration_error(chances, labels)
        return found

    def make_loader(self, data: GraphDataModule, split: str) -> Any:
        if data.dataset.task != self.hparams["task"]:
            raise ValueError(
                f"the data's task is {data.dataset.task}, but the model's is "
                f"{self.hparams['task']}; make the model with task=data.task."
            )
        self._require_direction(data)
        if self.trainer.world_size > data.dataset.num_nodes:
            raise ValueError(
                f"there are more processes than the {data.dataset.num_nodes} nodes; use fewer."
            )
        data = data.during(split)
        self._served = {**self._served, split: data.prepared_graph()}
        if split == "train":
            graph = data.prepared_graph()
            self._fit_objective(graph.labels(graph.nodes(split)))
        elif self.trainer.state.fn != "fit":
            self.feeding.check_graph(self.network, data.prepared_graph(), self._data_record)
        return self.feeding.loader(self, data.centred_for(lambda_max_of(self.network)), split)

    def check_trainer(self, trainer: Trainer) -> None:
        super().check_trainer(trainer)
        if trainer.precision == "bf16-true" and self.hparams["task"] == "regression":
            raise ValueError("the precision bf16-true would round the targets; use bf16-mixed.")
        obstacle = preset_in_one_process(self.hparams)
        if self._own_feeding is not None:
            promises = getattr(self.network, "runs_on_ranks", False)
            obstacle = None if promises else "a network that does not set runs_on_ranks"
        if obstacle and trainer.world_size > 1:
            raise ValueError(
                f"{obstacle} cannot run on several processes, since it needs other ranks' rows "
                "outside the filter; use one device, or another model."
            )

    def optimize_with(
        self,
        optimizer: Callable[[Any], Optimizer] | None = None,
        lr_scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        super().optimize_with(optimizer, lr_scheduler)
        if optimizer is not None:
            self._warn_of_unread(["learning_rate", "weight_decay"], "the chosen optimizer")

    def default_optimizer(self) -> Optimizer:
        # Adam's decay adds the gradient of the kernel penalty, within its one pass.
        decay, penalised = self.hparams["weight_decay"], set(kernels(self.network))
        coefficients = filter_coefficients(self)
        exempt = penalised | set(coefficients)
        groups: list[dict[str, Any]] = [
            {
                "params": [p for p in self.parameters() if p in penalised],
                "weight_decay": decay + 2 * self.hparams["kernel_l2"],
            },
            {"params": [p for p in self.parameters() if p not in exempt], "weight_decay": decay},
            *([{"params": coefficients}] if coefficients else []),
        ]
        # Under mixed precision, Lightning refuses to clip the gradients of a fused optimiser.
        trainer = self._trainer
        clips = (
            trainer
            and trainer.gradient_clip_val
            and isinstance(trainer.precision_plugin, MixedPrecision)
        )
        return torch.optim.Adam(groups, self.hparams["learning_rate"], fused=not clips)

    def _optimizer(self) -> Optimizer:
        optimizer = super()._optimizer()
        if self.hparams["unit_norm"]:
            optimizer.register_step_post_hook(lambda *_: apply_unit_norm(self))
        return optimizer

    def _adopt(self, given: NetworkFactory) -> torch.nn.Module:
        sizes = {name: self.hparams[name] for name in ("in_channels", "out_channels")}
        network = given if isinstance(given, torch.nn.Module) else given(**sizes)
        self._own_feeding = (
            WholeGraph() if getattr(network, "takes_operator", False) else EdgeList()
        )
        self.own_parts = {**self.own_parts, "network": qualified_name(network)}
        return network

    def _warn_of_unread(self, names: Iterable[str], reader: str) -> None:
        if unread := sorted(name for name in names if self.hparams[name] != SETTINGS[name]):
            warnings.warn(f"{reader} does not read the model's {', '.join(unread)}.", stacklevel=3)

    def _to_predict(self, given: Any) -> PreparedGraph:
        data, schema = given, self.schema
        if not hasattr(data, "as_trained"):
            data = Arrays(given, self_loops=schema["self_loops"], directed=self.hparams["directed"])
        data = data.as_trained(self._data_record._replace(schema=schema), "predict")
        self._require_direction(data)
        if data.num_features != self.hparams["in_channels"]:
            raise ValueError(
                f"the data has {data.num_features:,} features, but the model was trained on "
                f"{self.hparams['in_channels']:,}; give the same columns."
            )
        graph = data.centred_for(lambda_max_of(self.network)).prepared_graph()
        self.feeding.check_graph(self.network, graph, self._data_record)
        return graph

    def _predict_all(self, graph: PreparedGraph) -> Tensor:
        outputs = self.feeding.predict(self.network, graph)
        if self.trees is not None:
            outputs = self.trees.blend(outputs, graph, np.arange(len(outputs)))
        return self.objective.in_units(outputs)

    def _require_direction(self, data: GraphDataModule) -> None:
        if data.dataset.directed != self.hparams["directed"]:
            raise ValueError(
                f"the data has directed={data.dataset.directed}, but the model has directed="
                f"{self.hparams['directed']}; give both the same."
            )

    def _fit_objective(self, labels: Tensor) -> None:
        self.objective.fit(labels)
        self._has_fitted_objective = True

    def training_loss(self, batch: Any) -> Tensor:
        """Returns the loss of a batch. On several ranks, it is one rank's part of the sum."""
        settings = self.hparams
        if settings["passes"] > 1 or settings["node_dropout"]:
            dropping = settings["node_dropout"], settings["passes"], partition_of(batch.operator)
            batch = dataclasses.replace(batch, features=drop_nodes(batch.features, *dropping))
        weight = settings["consistency_weight"]
        logits = self.feeding.outputs(self.network, batch, None if weight else batch.nodes)
        passes = logits if logits.ndim == 3 else logits[None]
        if not weight:
            return self._label_loss(passes, batch)
        sharpening = settings["temperature"], settings["confidence"], partition_of(batch.operator)
        loss = self._label_loss(passes.index_select(1, batch.nodes), batch)
        with use_backend(settings["backend"]):
            return loss + weight * consistency_loss(passes, *sharpening)

    def _label_loss(self, passes: Tensor, batch: Any) -> Tensor:
        if passes.shape[1:] != (len(batch.labels), self.objective.width):
            raise ValueError(
                f"the network gave {list(passes.shape[1:])} for {len(batch.labels)} nodes and "
                f"{self.objective.width} out_channels; return one such row for each of `nodes`."
            )
        if not len(batch.labels):  # a rank without labels must still take part in backward
            return passes.sum().to(torch.promote_types(passes.dtype, torch.float32))
        loss = self.objective.loss(passes.flatten(0, 1), torch.cat([batch.labels] * len(passes)))
        labels, partition = over_ranks(batch)
        if partition is None:
            return loss
        return loss * (self.objective.mass(batch.labels) / self.objective.mass(labels))

    def _outputs_and_labels(self, batch: Any) -> tuple[Tensor, Tensor]:
        """Gathers the outputs, in at least float32, and the labels of all ranks' nodes."""
        outputs = self.feeding.outputs(self.network, batch, batch.nodes)
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        labels, partition = over_ranks(batch)
        return all_rows(outputs, partition.counts) if partition else outputs, labels

    def _score(self, split: str, batch: Any) -> None:
        outputs, labels = self._outputs_and_labels(batch)
        if self.trees is not None:
            if (graph := self._served.get(split)) is None:
                raise ValueError("this model has trees, which need a GraphDataModule; pass one.")
            outputs = self.trees.blend(outputs, graph, np.sort(graph.nodes(split)))
        if self.calibration is not None:
            outputs = self.calibration.logits(outputs)
        scores = self.scores(outputs, labels)
        self.record({f"{split}_{name}": value for name, value in scores.items()}, len(labels))


def drop_nodes(
    features: Block, probability: float, copies: int, partition: Partition | None = None
) -> Block:
    """Returns a batch of copies, each with its own rows set to zero and the rest scaled up."""
    ones = torch.ones(copies, features.shape[0], 1, device=features.device)
    scale = activate(
        ones, "linear", probability, None if partition is None else partition.own.start
    )
    if isinstance(features, SparseFeatures):
        return features.scale_rows(scale)  # one product then serves all copies
    return features * scale


def consistency_loss(
    logits: Tensor,
    temperature: float,
    confidence: float,
    partition: Partition | None = None,
) -> Tensor:
    """Returns the mean of `consistency`. With `partition` it is this rank's part of a sum."""
    total, count = consistency(logits, temperature, confidence)
    count = sum_over_ranks(count.detach()) if partition else count.detach()
    return total / count.clamp_min(1)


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

            def keep(_: Any, inputs: Any) -> None:
                hidden.append(inputs[0][-1] if isinstance(inputs[0], list) else inputs[0])

            undo.enter_context(head.register_forward_pre_hook(keep))
        undo.callback(network.train, network.training)
        network.eval()
        yield


# Each setting that a checkpoint holds, with its default.
SETTINGS = {
    name: None if parameter.default is parameter.empty else plain(parameter.default)
    for name, parameter in inspect.signature(NodePredictor).parameters.items()
    if name not in ("network", "in_order", "described")
} | plain(vars(NetworkSettings()))
_ALWAYS_READ = {"in_channels", "out_channels", "task", "class_weights", "learning_rate"}
_ALWAYS_READ |= {"weight_decay", "node_dropout", "passes", "consistency_weight"}
_ALWAYS_READ |= {"directed", "log_targets", "trees"}
