"""What the commands do around a `NodePredictor`: checks, trees, calibration and the comparison."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pytorch_lightning import Trainer

from dfnets._checks import fraction
from dfnets._text import printable
from dfnets.data import GraphDataModule, own_columns
from dfnets.predict import Predictions, obstacle_to_trees, rare_class
from dfnets.training._checkpoints import data_record_in
from dfnets.training._comparison import Decisions, compare
from dfnets.training._memory import check_memory
from dfnets.training._preflight import check_run, describe_lacking_classes, is_own_data
from dfnets.training._recorder import RunRecorder
from dfnets.training._summary import line
from dfnets.training._target_scale import prefers_logarithms
from dfnets.training._task import TaskWorkflow
from dfnets.training._twin import train_without_edges
from dfnets.training._workflow import Comparing, PredictOption, as_predicted

if TYPE_CHECKING:
    from dfnets.training._node import NodePredictor

# Where scores of one class stand beside a mean over both, the printed names tell them apart.
_BESIDE_A_RARE_CLASS = {"f1": "macro_f1", "precision": "rare_precision", "recall": "rare_recall"}


class NodeWorkflow(TaskWorkflow):
    task: "NodePredictor"
    predict_options = {  # noqa: RUF012
        "embeddings": PredictOption(bool, "adds the last hidden layer"),
        "labels": PredictOption(bool, "adds each node's split and true label"),
        "explain": PredictOption(str, "a node's id; prints what weighed most in its prediction"),
        "threshold": PredictOption(float, "the probability from which a rare class is predicted"),
    }
    _decisions: Decisions | None = None  # of the finished model, on the validation nodes

    @classmethod
    def decide(
        cls, arguments: Mapping[str, Any], data: Any, stored: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        if arguments.get("log_targets") != "auto":
            return {}
        if stored is not None:
            return {"log_targets": bool(stored.get("log_targets"))}
        return {"log_targets": prefers_logarithms(data)}

    def prepare_training(self, data: Any) -> list[str]:
        has_trees = self.task.hparams["trees"]
        self.task.awaits_calibration = has_trees or is_own_data(data)
        if has_trees:
            return ["trees", "calibration"]
        return ["calibration"] if self.task.awaits_calibration else []

    def monitor_by_data(self, data: Any) -> str:
        """ROC AUC picks the best epoch where accuracy would reward ignoring a class."""
        if not isinstance(data, GraphDataModule) or data.dataset.task != "multiclass":
            return "auto"
        labels = data.prepared_graph().labels(data.dataset.split.val)
        return "auto" if rare_class(labels, data.num_classes) is None else "val_roc_auc"

    def check_run(self, data: Any, trainer: Trainer, monitor: str, *, resumes: bool) -> None:
        check_run(self.task, data, trainer, monitor, resumes=resumes)

    def check_memory(self, data: Any, trainer: Trainer) -> None:
        if isinstance(data, GraphDataModule):
            device = trainer.strategy.root_device
            check_memory(self.task, data, device, trainer.world_size, trainer.num_devices)

    def comparison(self, data: Any) -> Comparing | None:
        """Sets a model for a user's own data beside models that ignore the graph."""
        if not is_own_data(data):
            return None
        untrained, random_state = copy.deepcopy(self.task), torch.get_rng_state()

        def judge(trainer: Trainer, recorder: RunRecorder) -> tuple[dict[str, Any], str] | None:
            twin = None
            if own_columns(data.dataset):  # else the twin could only be a constant
                torch.set_rng_state(random_state)
                twin = train_without_edges(untrained, data, trainer, recorder)
            if not trainer.is_global_zero:
                return None
            assert self._decisions is not None
            found = compare(data.dataset, self._decisions, twin, len(recorder.history))
            return found.metrics(), found.describe(data.dataset.task)

        return judge

    def finish(self, data: Any, *, has_validated: bool) -> dict[str, float]:
        task = self.task
        if not (task.hparams["trees"] or (task.awaits_calibration and has_validated)):
            return {}
        outputs = task.calibrate(data)
        assert task.calibration is not None
        self._decisions = task.decide(outputs)
        if data.dataset.task == "regression" and task.trees is None:
            return {}
        labels = data.prepared_graph().labels(np.sort(data.dataset.split.val), outputs.device)
        scores = task.scores(task.calibration.logits(task.objective.as_learned(outputs)), labels)
        return {f"val_{name}": float(value) for name, value in scores.items()}

    def findings(self) -> dict[str, float]:
        found, trees, calibration = {}, self.task.trees, self.task.calibration
        if self.task.hparams["trees"]:
            found["trees_share"] = trees.share if trees else 0.0
        if calibration is not None and calibration.threshold is not None:
            found["threshold"] = calibration.threshold
        return found

    @classmethod
    def printed_names(cls, findings: Mapping[str, Any]) -> Mapping[str, str]:
        return _BESIDE_A_RARE_CLASS if "threshold" in findings else {}

    def describe_fit(self, data: Any) -> list[str]:
        lines = [line("Classes", sentence) for sentence in describe_lacking_classes(data)]
        if self.task.hparams["log_targets"]:
            lines.append(line("Targets", "learned as logarithms"))
        if self.task.trees is not None:
            share = self.task.trees.share
            lines.append(line("Blend", f"{share:.0%} boosted trees, {1 - share:.0%} network"))
        elif self.task.hparams["trees"]:
            cause = obstacle_to_trees(data.dataset) or "trees did not lower the validation loss"
            lines.append(line("Blend", f"the network alone, since {cause}"))
        return lines

    def describe_model(self) -> list[str]:
        calibration = self.task.calibration
        if calibration is None or calibration.rare_class is None:
            return []
        name = printable(self.task.schema["class_names"][calibration.rare_class])
        rule = f"{name!r} is predicted from a probability of {calibration.threshold:.3g}"
        return [line("Threshold", f"the rare class {rule}")]

    def predict(self, data: Any, checkpoint: dict[str, Any], options: Mapping[str, Any]) -> Any:
        if "threshold" in options:
            self._set_threshold(options["threshold"])
        labelled = None
        if options.get("labels"):
            if not isinstance(data, GraphDataModule):
                raise ValueError("--labels needs a GraphDataModule; omit it.")
            labelled = data.as_trained(data_record_in(checkpoint), "score")
        data = as_predicted(labelled or data, checkpoint)
        found = self.task.predict(data, **{"embeddings": True} if "embeddings" in options else {})
        if labelled is not None:
            self._as_validated(found, labelled, data)
            found = found.with_labels(labelled.dataset)
        if "explain" in options:
            print(self.task.explain(data, options["explain"]).describe())
        return found.to_frame() if isinstance(found, Predictions) else found

    def _set_threshold(self, threshold: float) -> None:
        calibration = self.task.calibration
        if calibration is None or calibration.threshold is None:
            raise ValueError("this run has no rare class with a threshold; omit --threshold.")
        self.task.calibration = calibration._replace(threshold=fraction("--threshold", threshold))

    def _as_validated(
        self, found: Predictions, labelled: GraphDataModule, data: GraphDataModule
    ) -> None:
        """After a split by time, validation nodes get the predictions that they were scored on."""
        if labelled.dataset.until and len(val := data.dataset.split.val):
            then = self.task.predict(data.during("val"))
            found.values[val] = then.values[val]
            if found.probabilities is not None and then.probabilities is not None:
                found.probabilities[val] = then.probabilities[val]
