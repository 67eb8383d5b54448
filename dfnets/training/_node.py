"""The task of predicting something about each node."""

import copy
import inspect
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins import MixedPrecision
from torch import Tensor
from torch.optim import Optimizer

from dfnets._checks import non_negative, positive, whole_number
from dfnets._lightning import either
from dfnets._migrations import current_task_state
from dfnets._plain import plain, require_known
from dfnets.data import DataRecord, GraphDataModule, PreparedGraph, Schema, Task
from dfnets.nn import NetworkFactory, as_blocks, operator_for
from dfnets.predict import Calibration, Explanation, Predictions, Predictor, Trees, centred
from dfnets.training._checkpoints import SECTION
from dfnets.training._consistency import passes_for
from dfnets.training._feedings import WholeGraph
from dfnets.training._metrics import calibration_error, class_metrics, score
from dfnets.training._networks import (
    ARCHITECTURES,
    NetworkSettings,
    TrackedSettings,
    apply_unit_norm,
    build_network,
    constrained,
    kernels,
    own_network,
    preset_in_one_process,
)
from dfnets.training._node_workflow import NodeWorkflow
from dfnets.training._objectives import ClassWeights, make_objective
from dfnets.training._optimizers import MakeOptimizer, MakeScheduler, filter_coefficients
from dfnets.training._recorded import qualified_name
from dfnets.training._shares import share_of
from dfnets.training._task import BaseTask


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
            Its PyG layers are accelerated, unless `backend` is "reference".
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

    workflow = NodeWorkflow

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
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
        self.hparams.update(plain(given | vars(NetworkSettings(**described))))
        self.hparams.pop("network", None)
        self._hparams_initial = copy.deepcopy(self.hparams)
        positive("learning_rate", learning_rate)
        non_negative("weight_decay", weight_decay)
        non_negative("kernel_l2", self.hparams["kernel_l2"])
        whole_number("input_dropout_from", self.hparams["input_dropout_from"], 0)
        batch_size = self.hparams["batch_size"]
        whole_number("batch_size", 1 if batch_size is None else batch_size, 1)
        settings = TrackedSettings(self.hparams)
        self.calibration: Calibration | None = None
        self.trees: Trees | None = None
        self.awaits_calibration = False
        self._has_fitted_objective = False
        self._served: Mapping[str, PreparedGraph] = {}  # by split, for the trees
        self._own_feeding: WholeGraph | None = None
        self._passes = passes_for(settings)
        if network is None:
            self.network = build_network(settings)
        else:
            self.network, self._own_feeding = own_network(network, settings)
            self.own_parts = {**self.own_parts, "network": qualified_name(self.network)}
        self.objective = make_objective(task, out_channels, class_weights, log_targets)
        read = {*settings.read, *self.feeding.settings_read, *_ALWAYS_READ}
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
        self._served = {}
        self.hparams.update(SETTINGS | dict(self.hparams))  # for settings that came later
        self._passes = passes_for(TrackedSettings(self.hparams))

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

    def as_predictor(self) -> Predictor:
        """Returns this network with all that `fit` found, to turn new data into predictions."""
        return Predictor(
            self.network,
            self._data_record._replace(schema=self.schema),
            self.hparams["in_channels"],
            self.hparams["directed"],
            self.feeding,
            self.objective.in_units,
            self.trees,
            self.calibration or Calibration(),
        )

    def forward(self, x: Any, edge_index: Any, *arguments: Any, **options: Any) -> Tensor:
        """Calls the network, and returns its logits, or a regression's values in their units."""
        if getattr(self.network, "takes_operator", False):
            edge_weight, *rest = arguments or [options.pop("edge_weight", None)]
            first = as_blocks("x", x, self.hparams["in_channels"], self)[0]
            x = x if isinstance(x, list | tuple) else first
            loops = self.schema["self_loops"]
            edge_index = operator_for(self, first, edge_index, edge_weight, self_loops=loops)
            arguments, options = tuple(rest), {"nodes": None} | options
        return self.objective.in_units(self.network(x, edge_index, *arguments, **options))

    def predict(self, data: Any, *, embeddings: bool = False) -> Predictions:
        """Predicts every node of a DataModule or a PyG `Data`, which needs no labels.

        `Files` and `Arrays` are encoded as the training data was, so the graph may be another.
        """
        return self.as_predictor().predict(data, embeddings=embeddings)

    def decide(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Turns what `forward` returns into the predictions and probabilities of `predict`."""
        return self.as_predictor().decide(outputs)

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
        whole, outputs = self.as_predictor().calibrated(
            data, self.objective, outputs, labels, trees=self.hparams["trees"]
        )
        self.trees, self.calibration = whole.trees, whole.calibration
        return outputs

    def explain(self, data: Any, node: str | int, count: int = 5) -> Explanation:
        """Finds the `count` features, and the nodes, that weighed most in one node's prediction.

        `data` is as in `predict`, and `node` is an id.
        """
        return self.as_predictor().explain(data, node, count)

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
        share = share_of(batch)
        logged, loss = share.joined(self.training_loss(batch))
        self.record({"train_loss": logged}, len(share.labels))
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
            return self.objective.in_units(self._outputs(batch, batch.nodes))
        predictor = self.as_predictor()
        return predictor.outputs(predictor.graph_of(batch))

    def training_loss(self, batch: Any) -> Tensor:
        """Returns the loss of a batch. On several ranks, it is one rank's part of the sum."""
        return self._passes.loss(batch, self._outputs, self._label_loss)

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
        self.as_predictor().require_direction(data)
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
        return self.feeding.loader(self, centred(data, self.network), split)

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
        optimizer: MakeOptimizer | None = None,
        lr_scheduler: MakeScheduler | None = None,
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
        is_mixed = trainer and isinstance(trainer.precision_plugin, either(MixedPrecision))
        clips = is_mixed and self.trainer.gradient_clip_val
        return torch.optim.Adam(groups, self.hparams["learning_rate"], fused=not clips)

    def _optimizer(self) -> Optimizer:
        optimizer = super()._optimizer()
        if self.hparams["unit_norm"]:
            optimizer.register_step_post_hook(lambda *_: apply_unit_norm(self))
        return optimizer

    def _warn_of_unread(self, names: Iterable[str], reader: str) -> None:
        if unread := sorted(name for name in names if self.hparams[name] != SETTINGS[name]):
            warnings.warn(f"{reader} does not read the model's {', '.join(unread)}.", stacklevel=3)

    def _fit_objective(self, labels: Tensor) -> None:
        self.objective.fit(labels)
        self._has_fitted_objective = True

    def _outputs(self, batch: Any, nodes: Tensor | None) -> Tensor:
        return self.feeding.outputs(self.network, batch, nodes)

    def _label_loss(self, outputs: Tensor, batch: Any) -> Tensor:
        labels, objective = batch.labels, self.objective
        if outputs.shape[-2:] != (len(labels), objective.width):
            raise ValueError(
                f"the network gave {list(outputs.shape[-2:])} for {len(labels)} nodes and "
                f"{objective.width} out_channels; return one such row for each of `nodes`."
            )
        if not len(labels):  # a rank without labels must still take part in backward
            return outputs.sum().to(torch.promote_types(outputs.dtype, torch.float32))
        if outputs.ndim == 3:  # several passes
            outputs, labels = outputs.flatten(0, 1), torch.cat([labels] * len(outputs))
        return share_of(batch).weighed(objective.loss(outputs, labels), objective.mass)

    def _outputs_and_labels(self, batch: Any) -> tuple[Tensor, Tensor]:
        """Gathers the outputs, in at least float32, and the labels of all ranks' nodes."""
        outputs, share = self._outputs(batch, batch.nodes), share_of(batch)
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        return share.gathered(outputs), share.labels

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


# Each setting that a checkpoint holds, with its default.
SETTINGS = {
    name: None if parameter.default is parameter.empty else plain(parameter.default)
    for name, parameter in inspect.signature(NodePredictor).parameters.items()
    if name not in ("network", "described")
} | plain(vars(NetworkSettings()))
_ALWAYS_READ = {"in_channels", "out_channels", "task", "class_weights", "learning_rate"}
_ALWAYS_READ |= {"weight_decay", "directed", "log_targets", "trees"}
