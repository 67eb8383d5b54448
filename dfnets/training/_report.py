"""What a run prints, and its `metrics.json`."""

import json
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, Trainer
from pytorch_lightning.utilities.model_helpers import is_overridden

from dfnets._files import write_text
from dfnets._text import printable
from dfnets.data import GraphDataModule
from dfnets.ops import instruction_set, runs_natively
from dfnets.training._calibration import rare_class
from dfnets.training._comparison import Comparison, compare
from dfnets.training._explanation import Explanation
from dfnets.training._module import NodePredictor
from dfnets.training._recorder import RunRecorder
from dfnets.training._task import BaseTask

_METRICS_VERSION = 1


def fit_and_report(
    trainer: Trainer,
    model: BaseTask,
    data: LightningDataModule,
    recorder: RunRecorder,
    *,
    ckpt_path: Any,
    seed: int | bool,
    tests: bool,
    compares: bool,
) -> dict[str, Any]:
    """Trains, scores the best weights, prints a summary, and returns what `metrics.json` holds."""
    recorder.keep_random_state()
    trainer.fit(model, datamodule=data, ckpt_path=ckpt_path)
    model.load_state_dict(recorder.best_weights)
    metrics = run_metrics(recorder, model, trainer, seed)
    assessed, findings = assess(model, data, recorder, compares)
    metrics |= assessed
    if tests and _can_test(model, data):
        metrics |= trainer.test(model, datamodule=data, verbose=False)[0]
    if trainer.is_global_zero:
        write_text(recorder.folder / "metrics.json", json.dumps(metrics, indent=2) + "\n")
        print(summary(metrics, recorder.folder, model, findings))
    return metrics


def score_and_report(
    command: str, trainer: Trainer, model: BaseTask, data: LightningDataModule, ckpt_path: Any
) -> dict[str, Any]:
    """Scores a checkpoint for the command "validate" or "test", and prints the scores."""
    metrics = dict(getattr(trainer, command)(model, None, ckpt_path, False, data)[0])
    if trainer.is_global_zero:
        print(describe_scores(metrics))
    return metrics


def _can_test(model: BaseTask, data: LightningDataModule) -> bool:
    if isinstance(data, GraphDataModule) and not len(data.dataset.split.test):
        return False
    return is_overridden("test_step", model) and is_overridden("test_dataloader", data)


def run_metrics(
    recorder: RunRecorder, model: BaseTask, trainer: Trainer, seed: int | bool
) -> dict[str, Any]:
    device = trainer.strategy.root_device
    native = runs_natively(model.hparams.get("backend", "auto"), device)
    return {
        "format_version": _METRICS_VERSION,
        "backend": "native" if native else "reference",
        "device": device.type,
        "instruction_set": instruction_set() if native and device.type == "cpu" else None,
        "threads": torch.get_num_threads(),
        "ranks": trainer.world_size,
        "seed": seed,
        "epochs": len(recorder.history),
        "best_epoch": recorder.best.get("epoch"),
        "train_seconds": recorder.seconds,
        **{name: value for name, value in recorder.best.items() if name.startswith("val")},
    }


def describe_scores(metrics: dict[str, Any]) -> str:
    lines = []
    for prefix, title in (("val_", "Validation"), ("test_", "Test")):
        scores = [
            f"accuracy {value:.1%}"
            if name.endswith("accuracy")
            else f"{name.removeprefix(prefix)} {value:.4g}"
            for name, value in sorted(metrics.items())
            if name.startswith(prefix)
        ]
        if scores:
            lines.append(f"{title + ':':12}{', '.join(scores)}")
    return "\n".join(lines)


def summary(metrics: dict[str, Any], folder: Path, model: BaseTask, findings: list[str]) -> str:
    where = (
        f" on the {metrics['backend']} backend ({metrics['instruction_set'] or metrics['device']})"
    )
    if not any(getattr(module, "takes_operator", False) for module in model.modules()):
        where = ""  # it may never call the kernel
    best = f"; the best was epoch {metrics['best_epoch']}" if metrics["best_epoch"] else ""
    lines = [
        f"Trained {metrics['epochs']} epochs in {metrics['train_seconds']:.1f} s{where}{best}.",
        describe_scores(metrics),
        *findings,
        f"{'Saved in:':12}{folder}",
    ]
    return "\n".join(filter(None, lines))


def monitor_for(asked: str, data: Any) -> str:
    """With "by_data", ROC AUC picks the best epoch where accuracy would reward ignoring a class."""
    if asked != "by_data":
        return asked
    if not isinstance(data, GraphDataModule) or data.dataset.task != "multiclass":
        return "auto"
    labels = data.dataset.labels[data.dataset.split.val]
    return "auto" if rare_class(labels, data.num_classes) is None else "val_roc_auc"


def assess(
    model: Any, data: Any, recorder: RunRecorder, compares: bool
) -> tuple[dict[str, Any], list[str]]:
    """Calibrates the best weights, and compares them with simple models, as metrics and lines."""
    is_own_data = isinstance(data, GraphDataModule) and data.dataset.encoding is not None
    if not (is_own_data and isinstance(model, NodePredictor) and recorder.best):
        return {}, []
    outputs, metrics, lines = model.calibrate(data), dict[str, Any](), [describe_threshold(model)]
    recorder.write_best_again(model.trainer, model)
    if model.calibration and model.calibration.threshold is not None:
        metrics["threshold"] = model.calibration.threshold
    if compares and model.trainer.is_global_zero:
        found = compare(data.dataset, outputs.cpu().numpy())
        metrics[f"baseline_constant_{found.metric}"] = found.constant
        metrics[f"baseline_without_graph_{found.metric}"] = found.without_graph
        metrics["graph_helped"] = found.lead > found.margin
        lines.append(_describe_comparison(found, data.dataset.task))
    return metrics, lines


def describe_threshold(model: Any) -> str:
    calibration = getattr(model, "calibration", None)
    if calibration is None or calibration.threshold is None:
        return ""
    name = printable(model._schema()["class_names"][calibration.rare_class])
    return (
        f"{'Threshold:':12}{name!r} is predicted from a probability of {calibration.threshold:.3g}"
    )


def describe_explanation(found: Explanation) -> str:
    def listed(title: str, weights: list[tuple[str, float]]) -> list[str]:
        return [f"  {title}", *(f"    {weight:+8.3g}  {name[:60]}" for name, weight in weights)]

    lines = [f"How much each adds to {found.target!r} for the node {found.node!r}:"]
    lines += listed("Features", found.features) + listed("Itself and its neighbours", found.nodes)
    return "\n".join(map(printable, lines))


def _describe_comparison(found: Comparison, task: str) -> str:
    def shown(score: float) -> str:
        return f"{score:.1%}" if found.metric == "accuracy" else f"{score:.3g}"

    constant = "the commonest class" if task == "multiclass" else "the mean"
    rivals = [f"{shown(found.constant)} for {constant}"]
    if found.without_graph is not None:
        rivals.append(f"{shown(found.without_graph)} for {found.rival} without the graph")
    verdict = "The graph did not clearly help: the difference could be chance."
    if abs(found.lead) > found.margin:
        verdict = "The graph helped." if found.lead > 0 else "The graph did not help."
    scores = f"validation {found.metric} {shown(found.model)}, against {' and '.join(rivals)}"
    return f"{'Compared:':12}{scores}\n{'':12}{verdict}"
