"""What `fit`, `validate` and `test` score, print and store."""

import copy
import json
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from pytorch_lightning.utilities.model_helpers import is_overridden

from dfnets._files import write_text
from dfnets._text import printable
from dfnets.data import GraphDataModule, own_columns
from dfnets.ops import instruction_set, runs_natively
from dfnets.training._calibration import rare_class
from dfnets.training._comparison import (
    SAME_MODEL,
    Comparison,
    Decisions,
    WithoutEdges,
    compare,
)
from dfnets.training._finishing import steps_of
from dfnets.training._interrupts import interruptible
from dfnets.training._node import NodePredictor
from dfnets.training._preflight import describe_lacking_classes, is_own_data
from dfnets.training._recorder import EpochProgress, MemoryRecorder, RunRecorder
from dfnets.training._task import BaseTask
from dfnets.training._trees import obstacle_to_trees

_METRICS_VERSION = 1
_TITLES = {"val_": "Validation", "test_": "Test", "new_": "New nodes"}
# Where scores of one class stand beside a mean over both, the printed names tell them apart.
_BESIDE_A_RARE_CLASS = {"f1": "macro_f1", "precision": "rare_precision", "recall": "rare_recall"}
_VERDICTS = {
    True: "The graph helped.",
    False: "The graph did not help.",
    None: "The graph did not clearly help: the difference could be chance.",
}
# The options of a run's trainer that its twin without edges gets too.
_SHARED_OPTIONS = (
    "accelerator",
    "num_nodes",
    "precision",
    "max_steps",
    "check_val_every_n_epoch",
    "val_check_interval",
    "limit_train_batches",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
)


def monitor_for(asked: str, data: Any) -> str:
    """With "by_data", ROC AUC picks the best epoch where accuracy would reward ignoring a class."""
    if asked != "by_data":
        return asked
    if not isinstance(data, GraphDataModule) or data.dataset.task != "multiclass":
        return "auto"
    labels = data.prepared_graph().labels(data.dataset.split.val)
    return "auto" if rare_class(labels, data.num_classes) is None else "val_roc_auc"


def fit_and_report(
    trainer: Trainer,
    model: BaseTask,
    data: Any,
    recorder: RunRecorder,
    *,
    ckpt_path: Any,
    seed: int | bool,
    tests: bool,
    compares: bool,
) -> dict[str, Any]:
    """Trains, scores the best weights, prints a summary, and returns what `metrics.json` holds.

    A model that awaits calibration gets that. One for a user's own data is then, if `compares`, set
    beside models that ignore the graph. That comes last, when all else is on disk.
    """
    is_compared = compares and is_own_data(data) and isinstance(model, NodePredictor)
    untrained = _attempt(lambda: copy.deepcopy(model)) if is_compared else None
    random_state = torch.get_rng_state()

    def publish(text: str) -> None:
        if trainer.is_global_zero:
            write_text(recorder.folder / "metrics.json", json.dumps(metrics, indent=2) + "\n")
            print(text, flush=True)

    def judge(untrained: NodePredictor, decisions: Decisions) -> None:
        twin = None
        if own_columns(data.dataset):  # else the twin could only be a constant
            torch.set_rng_state(random_state)
            twin = _train_without_edges(untrained, data, trainer, recorder)
        if trainer.is_global_zero:
            found = compare(data.dataset, decisions, twin, len(recorder.history))
            metrics.update(_comparison_metrics(found))
            publish(_describe_comparison(found, data.dataset.task))

    recorder.keep_random_state()
    recorder.pending = steps_of(model)
    with interruptible(lambda: recorder.advise_resuming(trainer)):
        try:
            trainer.fit(model, datamodule=data, ckpt_path=ckpt_path)
        except FloatingPointError:
            if recorder.best:  # resuming would fail again, so the best epoch is made whole now
                _finish(model, data, trainer, recorder)
            raise
        final_scores, decisions = _finish(model, data, trainer, recorder)
        metrics = _run_metrics(recorder, model, trainer, seed) | final_scores
        if tests and _can_test(model, data):
            metrics |= trainer.test(model, datamodule=data, verbose=False)[0]
        publish(_summary(metrics, model, data, recorder))
    if untrained is not None and decisions is not None and recorder.best:
        with interruptible():
            _attempt(lambda: judge(untrained, decisions))
    return metrics


def score_and_report(
    command: str, trainer: Trainer, model: BaseTask, data: LightningDataModule, ckpt_path: Any
) -> dict[str, Any]:
    """Scores a checkpoint for the command "validate" or "test", and prints the scores.

    Labelled nodes that the run never saw are scored apart, under names that begin with `new_`.
    """
    split, metrics = "val" if command == "validate" else "test", dict[str, Any]()

    def scores(served: LightningDataModule) -> dict[str, Any]:
        run = getattr(trainer, command)
        with interruptible():
            return dict(run(model, datamodule=served, ckpt_path=ckpt_path, verbose=False)[0])

    new = data.new_nodes() if isinstance(data, GraphDataModule) else None
    count = 0 if new is None else len(getattr(new.dataset.split, split))
    if not count or len(getattr(data.dataset.split, split)):  # type: ignore[attr-defined]
        metrics |= scores(data)
    if new is not None and count:
        metrics |= {f"new_{k.removeprefix(f'{split}_')}": v for k, v in scores(new).items()}
    if trainer.is_global_zero:
        print(_describe_scores(metrics, model))
        if threshold := describe_threshold(model):
            print(threshold)
    return metrics


def describe_threshold(model: Any) -> str:
    """Returns the line that says when a rare class is predicted, or nothing if there is none."""
    calibration = getattr(model, "calibration", None)
    if calibration is None or calibration.threshold is None:
        return ""
    name = printable(model.schema["class_names"][calibration.rare_class])
    rule = f"{name!r} is predicted from a probability of {calibration.threshold:.3g}"
    return _line("Threshold", f"the rare class {rule}")


def _can_test(model: BaseTask, data: LightningDataModule) -> bool:
    if isinstance(data, GraphDataModule) and not len(data.dataset.split.test):
        return False
    return is_overridden("test_step", model) and is_overridden("test_dataloader", data)


def _run_metrics(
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


def _finish(
    model: BaseTask, data: Any, trainer: Trainer, recorder: RunRecorder
) -> tuple[dict[str, float], Decisions | None]:
    """Takes the best weights, calibrates them if that is due, and writes the whole model.

    It returns the metrics that calibration changed or added, and the validation decisions.
    """
    model.load_state_dict(recorder.best_weights)
    finished: tuple[dict[str, float], Decisions | None] = {}, None
    is_due = "trees" in recorder.pending or ("calibration" in recorder.pending and recorder.best)
    if is_due and isinstance(model, NodePredictor):
        finished = _calibrate(model, data)
    recorder.pending = []
    recorder.write_best_again(trainer, model)
    return finished


def _calibrate(model: NodePredictor, data: GraphDataModule) -> tuple[dict[str, float], Decisions]:
    outputs, metrics = model.calibrate(data), dict[str, float]()
    assert model.calibration is not None
    if data.dataset.task != "regression" or model.trees is not None:
        labels = data.prepared_graph().labels(np.sort(data.dataset.split.val), outputs.device)
        scores = model.scores(model.calibration.logits(model.objective.as_learned(outputs)), labels)
        metrics |= {f"val_{name}": float(value) for name, value in scores.items()}
    if model.hparams["trees"]:
        metrics["trees_share"] = model.trees.share if model.trees else 0.0
    if model.calibration.threshold is not None:
        metrics["threshold"] = model.calibration.threshold
    return metrics, model.decide(outputs)


def _attempt(step: Callable[[], Any]) -> Any:
    """Runs a step of the comparison, whose failure must not cost the run."""
    try:
        return step()
    except Exception as error:
        warnings.warn(
            f"the comparison with models that ignore the graph failed ({error!r}). The run's "
            "results are not affected; --compare false skips it.",
            stacklevel=1,
        )
        return None


def _train_without_edges(
    twin: NodePredictor, data: GraphDataModule, run: Trainer, record: RunRecorder
) -> Decisions:
    """Trains an untrained copy of the run's model as that was, and for no more epochs."""
    for optimizer in run.optimizers:  # to make room for the twin's
        optimizer.zero_grad()
        optimizer.state.clear()
    if run.is_global_zero:
        print(_line("Comparing", f"with {SAME_MODEL}; --compare false skips this"), flush=True)
    recorder = MemoryRecorder("", str(record.monitor), record.patience)
    shows = run.progress_bar_callback is not None
    strategy: Any = DDPStrategy() if run.world_size > 1 else "auto"
    if isinstance(run.strategy, SingleDeviceStrategy):  # which may be the user's, for any device
        strategy = copy.copy(run.strategy)
        strategy.accelerator = strategy.precision_plugin = None  # the options give these
    with warnings.catch_warnings(action="ignore"):  # the run has given them already
        trainer = Trainer(
            **{name: getattr(run, name) for name in _SHARED_OPTIONS},
            strategy=strategy,
            devices=run.device_ids if run.strategy.root_device.type == "cuda" else run.num_devices,
            max_epochs=len(record.history),
            callbacks=[recorder, *[EpochProgress()] * shows],
            enable_progress_bar=shows,
            enable_model_summary=False,
            logger=False,
            num_sanity_val_steps=0,
        )
        recorder.keep_random_state()
        trainer.fit(twin, datamodule=(alone := WithoutEdges(data)))
        twin.load_state_dict(recorder.best_weights)
        return twin.decide(twin.calibrate(alone))


def _comparison_metrics(found: Comparison) -> dict[str, Any]:
    scores = {
        "constant": found.constant,
        "without_graph": next(iter(found.rivals.values()), math.nan),
        "without_edges": found.rivals.get(SAME_MODEL, math.nan),
    }
    named = {f"baseline_{name}_{found.metric}": value for name, value in scores.items()}
    stored = {name: None if math.isnan(value) else float(value) for name, value in named.items()}
    return stored | {"graph_helped": bool(found.helped)}


def _describe_comparison(found: Comparison, task: str) -> str:
    constant = "the commonest class" if task == "multiclass" else "the mean"
    rivals = found.rivals | {constant: found.constant}
    lines = [
        _line(
            "Compared", f"validation {found.metric} {_shown(found.metric, found.model)}, against"
        ),
        *(_line("", f"{_shown(found.metric, value)} for {name}") for name, value in rivals.items()),
        _line("", _VERDICTS[found.helped]),
    ]
    return "\n".join(lines)


def _describe_scores(metrics: dict[str, Any], model: BaseTask) -> str:
    lines, names = [], _BESIDE_A_RARE_CLASS if describe_threshold(model) else {}
    for prefix, title in _TITLES.items():
        scores = {k.removeprefix(prefix): v for k, v in metrics.items() if k.startswith(prefix)}
        scores = {names.get(name, name): value for name, value in scores.items()}
        if listed := [f"{name} {_shown(name, value)}" for name, value in sorted(scores.items())]:
            lines.append(_line(title, ", ".join(listed)))
    return "\n".join(lines)


def _summary(metrics: dict[str, Any], model: BaseTask, data: Any, recorder: RunRecorder) -> str:
    where = (
        f" on the {metrics['backend']} backend ({metrics['instruction_set'] or metrics['device']})"
    )
    if not any(getattr(module, "takes_operator", False) for module in model.modules()):
        where = ""  # it may never call the kernel
    best = f"; the best was epoch {metrics['best_epoch']}" if metrics["best_epoch"] else ""
    is_logarithmic = isinstance(model, NodePredictor) and model.hparams["log_targets"]
    lines = [
        f"Trained {metrics['epochs']} epochs in {metrics['train_seconds']:.1f} s{where}{best}.",
        _describe_scores(metrics, model),
        *(_line("Classes", sentence) for sentence in describe_lacking_classes(data)),
        _line("Targets", "learned as logarithms") if is_logarithmic else "",
        _describe_blend(metrics["trees_share"], data) if "trees_share" in metrics else "",
        describe_threshold(model),
        _line("Saved in", str(recorder.folder)),
    ]
    return "\n".join(filter(None, lines))


def _describe_blend(share: float, data: GraphDataModule) -> str:
    if share:
        return _line("Blend", f"{share:.0%} boosted trees, {1 - share:.0%} network")
    cause = obstacle_to_trees(data.dataset) or "trees did not lower the validation loss"
    return _line("Blend", f"the network alone, since {cause}")


def _shown(metric: str, value: float) -> str:
    return f"{value:.1%}" if metric.endswith("accuracy") else f"{value:.4g}"


def _line(title: str, text: str) -> str:
    return f"{title + ':' * bool(title):12}{text}"
