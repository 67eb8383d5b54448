"""The LightningModule."""

import os
from collections.abc import Sequence
from typing import IO, Any, Self, cast

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor

from dfnets._checks import fraction, non_negative, positive, whole_number
from dfnets.data import GraphBatch, GraphDataModule
from dfnets.data._dataset import Task
from dfnets.data._module import Once
from dfnets.data._schema import Schema
from dfnets.filters import LearnableFilter
from dfnets.graph._shares import Shares, shares_of
from dfnets.nn import PrefilteredNet
from dfnets.nn._linear import Init
from dfnets.nn.baselines import LabelPropagation
from dfnets.ops._backends import Backend
from dfnets.ops._exchange import all_rows, sum_over_ranks
from dfnets.training._batches import NodeBatch, NodeBatches, SharedBatch, shared_batch
from dfnets.training._checkpoints import FORMAT_VERSION, SECTION, read_checkpoint
from dfnets.training._consistency import consistency_loss, drop_nodes
from dfnets.training._filtered import filtered_features
from dfnets.training._inference import as_trained, predict_nodes
from dfnets.training._networks import Architecture, Layer, Learnable, build_network, check_can_share
from dfnets.training._objectives import ClassWeights, make_objective
from dfnets.training._plain import plain
from dfnets.training._predictions import Predictions
from dfnets.training._regularisers import apply_unit_norm, kernels

# No `Any`, under which the config parser would import a `class_path`.
FilterSettings = dict[str, bool | int | float | str | list[float] | None]


class NodePredictor(LightningModule):
    """Trains a network to predict the classes, labels or values of nodes, with Adam.

    Args:
        in_channels: Feature columns.
        out_channels: Classes, labels or targets.
        hidden_channels: The width of each layer.
        filter: `kind` ("first_order", "low_pass", "high_pass", "band_pass", "band_stop", "heat",
            "authors" or "coefficients") and that filter's arguments. Default: first order.
        steps: Steps of the recursion in each layer. For "chebyshev", "lanczos" and "cayley" layers
            it is their order, and for "arma1" their iterations.
        tie_weights: One weight matrix in each layer, not Eq. 13's two.
        dense: Each layer, and the head, reads the features and all layers before it.
        batch_norm: On each layer's input.
        dropout: On each layer's output: one rate, or one for each layer.
        input_dropout: On the features.
        init: "glorot", or the paper's Xavier-normal weights and biases.
        unit_norm: Scales each kernel column and bias vector to length 1 after each update.
        kernel_l2: Minimises this times the sum of the layers' squared weights too.
        learning_rate: Adam's.
        weight_decay: Adam's, on everything but filter coefficients.
        backend: "auto", "native" or "reference".
        architecture: "dfnet" (layers and a linear head), "stack" (the head is a graph layer too),
            "residual", "prefiltered" (an MLP on filtered features), or "label_propagation".
        layer: "feedback", "feedback_attention", a baseline's name, or "linear" to ignore the graph.
        learnable_filter: "none", "shared" or "per_channel". It starts from `filter`.
        own_features: Adds to each layer a linear map of the node's own input.
        heads: Of attention layers, whose widths they multiply.
        attention_dropout: On the attention weights.
        node_dropout: The share of nodes whose features are set to zero in each pass.
        passes: Forward passes in each step, each with its own dropped nodes and hidden units.
        consistency_weight: Of the distance of each pass's probabilities from their sharpened mean.
        temperature: Sharpens that mean; lower is sharper.
        confidence: Nodes whose mean has no probability this high are left out of that distance.
        task: "multiclass", "multilabel" or "regression".
        class_weights: In the training loss: "none", "balanced", or one for each class, in the order
            that `inspect` prints. For several labels they weigh the positive cases.
        input_dropout_from: With fewer feature columns than this there is no `input_dropout`, since
            few columns seldom stand in for one another.
        recompute: Saves memory by running each layer again in backward. The result is the same.
        stages: How often "prefiltered" applies its filter.
        batch_size: Training nodes in a step of "prefiltered", over all ranks. Default: all.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: Sequence[int] = (64,),
        filter: FilterSettings | None = None,
        steps: int = 10,
        tie_weights: bool = False,
        dense: bool = False,
        batch_norm: bool = False,
        dropout: float | list[float] = 0.5,
        input_dropout: float = 0.5,
        init: Init = "glorot",
        unit_norm: bool = False,
        kernel_l2: float = 0.0,
        learning_rate: float = 0.01,
        weight_decay: float = 5e-4,
        backend: Backend = "auto",
        architecture: Architecture = "dfnet",
        layer: Layer = "feedback",
        learnable_filter: Learnable = "none",
        own_features: bool = False,
        heads: int = 8,
        attention_dropout: float = 0.0,
        node_dropout: float = 0.0,
        passes: int = 1,
        consistency_weight: float = 0.0,
        temperature: float = 0.5,
        confidence: float = 0.0,
        task: Task = "multiclass",
        class_weights: ClassWeights = "none",
        input_dropout_from: int = 0,
        recompute: bool = False,
        stages: int = 2,
        batch_size: int | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.hparams.update(plain(dict(self.hparams)))
        positive("learning_rate", learning_rate)
        non_negative("weight_decay", weight_decay)
        non_negative("kernel_l2", kernel_l2)
        non_negative("consistency_weight", consistency_weight)
        fraction("node_dropout", node_dropout)
        fraction("confidence", confidence)
        whole_number("passes", passes, 1)
        positive("temperature", temperature)
        whole_number("input_dropout_from", input_dropout_from, 0)
        whole_number("batch_size", 1 if batch_size is None else batch_size, 1)
        if consistency_weight and task != "multiclass":
            raise ValueError(f"consistency_weight needs classes, but the task is {task}; omit it.")
        self.network = build_network(self.hparams)
        self.objective = make_objective(task, out_channels, class_weights)
        self._schema: Schema | None = None
        self._is_calibrated = False

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str] | IO[bytes],
        map_location: torch.device | str | None = None,
        *,
        strict: bool = True,
        weights_only: bool = True,
        **overrides: Any,
    ) -> Self:
        """The saved model in evaluation mode, on the CPU by default. No code in the file is run."""
        if not weights_only:
            raise ValueError("weights_only must be True; every dfnets checkpoint loads with it.")
        model = cls._from_checkpoint(read_checkpoint(checkpoint_path), strict, **overrides)
        return model.to(map_location or "cpu")

    @classmethod
    def _from_checkpoint(
        cls, checkpoint: dict[str, Any], strict: bool = True, **overrides: Any
    ) -> Self:
        model = cls(**{**checkpoint["hyper_parameters"], **overrides})
        model.load_state_dict(checkpoint["state_dict"], strict)
        model.on_load_checkpoint(checkpoint)
        return model.eval()

    def forward(self, x: Any, edge_index: Any, *arguments: Any, **options: Any) -> Tensor:
        """Logits as in `DFNet.forward`, or the values of a regression."""
        return self.objective.in_units(self.network(x, edge_index, *arguments, **options))

    def predict(self, data: Any, *, embeddings: bool = False) -> Predictions:
        """Predicts every node of a DataModule or a PyG `Data`, which needs no labels.

        `Files` and `Arrays` are encoded as the training data was, so the graph may be another.
        """
        data = self._as_trained(data)
        return predict_nodes(self.network, self.objective, data, self._known_schema(), embeddings)

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, GraphDataModule):
            return
        check_can_share(self.hparams, data.dataset.num_nodes, self.trainer.world_size)
        if data.dataset.task != self.hparams["task"]:
            raise ValueError(
                f"the data's task is {data.dataset.task}, but the model's is "
                f"{self.hparams['task']}; make the model with task=data.task."
            )
        if stage == "fit":
            self._schema = data._own_schema()
            self._calibrate(data._labels_of(data.dataset.split.train, "cpu"))

    def training_step(self, batch: GraphBatch | NodeBatch, batch_idx: int) -> Tensor:
        if not self._is_calibrated:  # the batch comes from a loader of the user's own
            self._calibrate(batch.labels)
        loss, (labels, shares) = self._training_loss(batch), _over_ranks(batch)
        whole = sum_over_ranks(loss.detach()) if shares else loss.detach()
        self._record({"train_loss": whole}, len(labels))
        return loss * len(shares.counts) if shares else loss  # DDP averages the ranks' gradients

    def validation_step(self, batch: GraphBatch | NodeBatch, batch_idx: int) -> None:
        self._score("val", batch)

    def test_step(self, batch: GraphBatch | NodeBatch, batch_idx: int) -> None:
        self._score("test", batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Adam's decay adds the gradient of the kernel penalty, within its one pass.
        decay, penalised = self.hparams["weight_decay"], set(kernels(self.network))
        filters = [module for module in self.modules() if isinstance(module, LearnableFilter)]
        coefficients = [parameter for module in filters for parameter in module.parameters()]
        exempt = penalised | set(coefficients)
        groups: list[dict[str, Any]] = [
            {
                "params": [p for p in self.parameters() if p in penalised],
                "weight_decay": decay + 2 * self.hparams["kernel_l2"],
            },
            {"params": [p for p in self.parameters() if p not in exempt], "weight_decay": decay},
            *([{"params": coefficients}] if coefficients else []),
        ]
        optimizer = torch.optim.Adam(groups, self.hparams["learning_rate"], fused=True)
        if self.hparams["unit_norm"]:
            optimizer.register_step_post_hook(lambda *_: apply_unit_norm(self))
        return optimizer

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        data = getattr(self.trainer, "datamodule", None)
        checkpoint.pop("datamodule_hyper_parameters", None)
        checkpoint[SECTION] = {
            "format_version": FORMAT_VERSION,
            "data": data and {"name": type(data).__name__, "arguments": plain(dict(data.hparams))},
            "schema": self._schema,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._schema = checkpoint.get(SECTION, {}).get("schema") or self._schema
        if self._trainer is not None and self.trainer.precision == "64-true":
            self.double()  # Lightning would do so only after rounding the loaded weights

    def _known_schema(self) -> Schema:
        names = [str(number) for number in range(self.hparams["out_channels"])]
        return self._schema or Schema(
            task=self.hparams["task"], class_names=names, encoding=None, self_loops=True
        )

    def _as_trained(self, data: Any) -> GraphDataModule:
        return as_trained(data, self._known_schema(), self.hparams["in_channels"])

    def _calibrate(self, labels: Tensor) -> None:
        self.objective.calibrate(labels)
        self._is_calibrated = True

    def _own_loader(self, data: GraphDataModule, split: str) -> Any:
        """None where the DataModule's own single batch will do."""
        if isinstance(self.network, PrefilteredNet):
            size = self.hparams["batch_size"] or data.dataset.num_nodes
            return NodeBatches(
                data, split, self.trainer, filtered_features(data, self.network), size
            )
        return (
            Once(shared_batch(data, split, self.trainer)) if self.trainer.world_size > 1 else None
        )

    def _training_loss(self, batch: GraphBatch | NodeBatch) -> Tensor:
        """On several ranks, this one's part of the sum."""
        settings, network = self.hparams, cast(Any, self.network)
        if isinstance(batch, NodeBatch):
            rows = batch.features.rows(batch.nodes).to(network.head.weight)
            return self._label_loss(
                network.classify(rows, _shares=_over_ranks(batch)[1])[None], batch
            )
        features, shares = batch.features, shares_of(batch.operator)
        if isinstance(network, LabelPropagation):
            network.remember(batch.nodes, batch.labels)
        if settings["passes"] > 1 or settings["node_dropout"]:
            features = drop_nodes(features, settings["node_dropout"], settings["passes"], shares)
        weight = settings["consistency_weight"]
        logits = network(features, batch.operator, nodes=None if weight else batch.nodes)
        passes = logits if logits.ndim == 3 else logits[None]
        if not weight:
            return self._label_loss(passes, batch)
        loss = self._label_loss(passes.index_select(1, batch.nodes), batch)
        return loss + weight * consistency_loss(
            passes, settings["temperature"], settings["confidence"], shares
        )

    def _label_loss(self, passes: Tensor, batch: GraphBatch | NodeBatch) -> Tensor:
        if not len(batch.labels):  # a rank without labels must still take part in backward
            return passes.sum().to(torch.promote_types(passes.dtype, torch.float32))
        loss = self.objective.loss(passes.flatten(0, 1), torch.cat([batch.labels] * len(passes)))
        labels, shares = _over_ranks(batch)
        return (
            loss * (self.objective.mass(batch.labels) / self.objective.mass(labels))
            if shares
            else loss
        )

    def _score(self, split: str, batch: GraphBatch | NodeBatch) -> None:
        if isinstance(batch, NodeBatch):
            outputs = batch.features.outputs(cast(PrefilteredNet, self.network), batch.nodes)
        else:
            outputs = self.network(batch.features, batch.operator, nodes=batch.nodes)
        labels, shares = _over_ranks(batch)
        scores = self.objective.scores(
            all_rows(outputs, shares.counts) if shares else outputs, labels
        )
        self._record({f"{split}_{name}": value for name, value in scores.items()}, len(labels))

    def _record(self, metrics: dict[str, Tensor], count: int) -> None:
        """The values are already those of all ranks."""
        trainer = self.trainer
        is_whole_epoch = not trainer.training or trainer.num_training_batches == 1
        if trainer.state.fn == TrainerFn.FITTING and is_whole_epoch and not trainer.loggers:
            trainer.callback_metrics.update(metrics)  # there is nothing for `log` to average
        else:
            self.log_dict(metrics, on_step=False, on_epoch=True, batch_size=count)


def _over_ranks(batch: GraphBatch | NodeBatch) -> tuple[Tensor, Shares | None]:
    """The labels of all ranks' nodes, and how those are shared. None in one process."""
    if isinstance(batch, SharedBatch | NodeBatch) and len(batch.shares.counts) > 1:
        return batch.all_labels, batch.shares
    return batch.labels, None
