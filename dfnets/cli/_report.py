"""What a run prints, and its `metrics.json`."""

from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from dfnets.ops import instruction_set, runs_natively
from dfnets.training import BaseTask, RunRecorder

_METRICS_VERSION = 1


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
