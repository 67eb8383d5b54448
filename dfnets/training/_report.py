"""What `fit`, `validate` and `test` score, print and store, for any task."""

import json
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from pytorch_lightning import LightningModule, Trainer
from torch.nn.parameter import is_lazy

from dfnets._files import write_text
from dfnets._shell import shell_words
from dfnets.training._interrupts import interruptible
from dfnets.training._monitor import is_validation
from dfnets.training._recorder import RunRecorder
from dfnets.training._summary import KernelUse, kernel_use, line, score_line
from dfnets.training._workflow import Workflow

_METRICS_VERSION = 1
_TITLES = {"val": "Validation", "test": "Test", "new": "New nodes"}

Scores = dict[str, float]
Outcome = TypeVar("Outcome")


def fit_and_report(
    trainer: Trainer,
    workflow: Workflow,
    data: Any,
    recorder: RunRecorder,
    *,
    ckpt_path: str | None,
    seed: int | bool,
    tests: bool,
    compares: bool,
) -> dict[str, Any]:
    """Trains, finishes and scores the best weights, and returns what `metrics.json` holds."""
    task = workflow.task
    compare = _attempt(lambda: workflow.comparison(data)) if compares else None

    def publish(text: str) -> None:
        if trainer.is_global_zero:
            write_text(recorder.folder / "metrics.json", json.dumps(metrics, indent=2) + "\n")
            print(text, flush=True)

    recorder.keep_random_state()
    with interruptible(lambda: recorder.advise_resuming(trainer)):
        try:
            trainer.fit(task, datamodule=data, ckpt_path=ckpt_path)
        except FloatingPointError:
            if recorder.best:  # resuming would fail again, so the best epoch is made whole now
                _finish(workflow, data, trainer, recorder)
            raise
        scores = {"val": _finish(workflow, data, trainer, recorder), "test": {}}
        if tests and workflow.can_test(data):
            scores["test"] = _test(workflow, data, trainer, recorder)
        kernels = kernel_use(task, workflow.backend, trainer.strategy.root_device)
        metrics = _facts_of_run(trainer, recorder, kernels, seed)
        metrics |= scores["val"] | workflow.findings() | scores["test"]
        trained = f"Trained {len(recorder.history)} epochs in {recorder.seconds:.1f} s"
        lines = [
            f"{trained}{kernels.phrase}; {_kept_epoch(task, recorder)}.",
            *kernels.lines,
            *_score_lines(scores, workflow),
            *workflow.describe_fit(data),
            *workflow.describe_model(),
            line("Saved in", str(recorder.folder)),
        ]
        publish("\n".join(lines))
    if compare is not None and recorder.best:
        with interruptible():
            verdict = _attempt(lambda: compare(trainer, recorder))
        if verdict is not None:
            baselines, text = verdict
            metrics |= baselines
            _attempt(lambda: publish(text))
    return metrics


def score_and_report(
    command: str, trainer: Trainer, workflow: Workflow, data: Any, ckpt_path: str
) -> dict[str, Any]:
    """Scores a checkpoint for the command "validate" or "test", and prints the scores.

    Labelled nodes that the run never saw are scored apart, under names that begin with `new_`.
    """
    split, run = ("val", trainer.validate) if command == "validate" else ("test", trainer.test)
    scores = dict[str, Scores]()
    for part, served in workflow.scored_data(data, split).items():
        with interruptible():
            results = run(workflow.task, datamodule=served, ckpt_path=ckpt_path, verbose=False)
        scores[part] = _joined(split, results)
    if "new" in scores:
        scores["new"] = {f"new_{k.removeprefix(f'{split}_')}": v for k, v in scores["new"].items()}
    if not any(scores.values()):
        step = "validation_step" if split == "val" else "test_step"
        raise ValueError(f"there is no score; give the task a {step} that logs one, and its data.")
    if trainer.is_global_zero:
        print(*_score_lines(scores, workflow), *workflow.describe_model(), sep="\n")
    return {name: value for part in scores.values() for name, value in part.items()}


def _facts_of_run(
    trainer: Trainer, recorder: RunRecorder, kernels: KernelUse, seed: int | bool
) -> dict[str, Any]:
    """Returns what `metrics.json` holds before its scores."""
    return {
        "format_version": _METRICS_VERSION,
        "backend": kernels.backend,
        "device": trainer.strategy.root_device.type,
        "instruction_set": kernels.instruction_set,
        "threads": torch.get_num_threads(),
        "ranks": trainer.world_size,
        "seed": seed,
        "epochs": len(recorder.history),
        "best_epoch": recorder.best.get("epoch"),
        "train_seconds": recorder.seconds,
    }


def _finish(workflow: Workflow, data: Any, trainer: Trainer, recorder: RunRecorder) -> Scores:
    """Takes the best weights, completes and writes the model, and gives its validation scores."""
    recorder.restore_best(workflow.task)
    _require_numbers(workflow.task)
    changed = workflow.finish(data, has_validated=bool(recorder.best))
    recorder.pending = []
    recorder.write_best_again(trainer, workflow.task)
    return {name: value for name, value in recorder.best.items() if is_validation(name)} | changed


def _require_numbers(task: torch.nn.Module) -> None:
    """The recorder stops a run by its logged loss, but a user's own module may log none."""
    for name, weight in task.named_parameters():
        if not is_lazy(weight) and weight.isnan().any():
            raise FloatingPointError(
                f"the weight {name} became NaN in training. The likely cause is too high a "
                "learning rate, or a NaN in the data or the loss."
            )


def _test(workflow: Workflow, data: Any, trainer: Trainer, recorder: RunRecorder) -> Scores:
    try:
        return _joined("test", trainer.test(workflow.task, datamodule=data, verbose=False))
    except Exception:
        if trainer.is_global_zero:
            config = recorder.folder / "config.yaml"
            options = shell_words("--config", config, "--ckpt_path", recorder.best_model_path)
            print(
                "The model is trained and saved, but its test failed. Once that is mended, run: "
                f"dfnets test {options}",
                file=sys.stderr,
            )
        raise


def _joined(split: str, results: Sequence[Mapping[str, float]]) -> Scores:
    """Joins the scores of a split's loaders. A name that does not say the split gets it."""
    says_split = is_validation if split == "val" else lambda name: name.startswith(split)
    return {
        name if says_split(name) else f"{split}_{name}": value
        for of_loader in results
        for name, value in of_loader.items()
    }


def _score_lines(scores: Mapping[str, Scores], workflow: Workflow) -> list[str]:
    names = workflow.printed_names(workflow.findings())
    return [score_line(_TITLES[part], found, names) for part, found in scores.items() if found]


def _kept_epoch(task: LightningModule, recorder: RunRecorder) -> str:
    if not recorder.best:
        logged = {name: None for row in recorder.history for name in row if is_validation(name)}
        if logged:
            return (
                f"the last weights are kept, since {' or '.join(logged)} may be better high or "
                "low; --monitor with --monitor_mode picks the best"
            )
        return "no validation metric was logged, so the last weights are kept"
    rule = "" if hasattr(task, "default_monitor") else f", by {recorder.monitor}"
    return f"the best was epoch {recorder.best['epoch']}{rule}"


def _attempt(step: Callable[[], Outcome]) -> Outcome | None:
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
