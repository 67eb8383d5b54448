"""The monitor, which is the metric that picks a run's best epoch, and which way it is better."""

import functools
import re
from collections.abc import Iterable
from typing import Literal

from pytorch_lightning import LightningModule
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

from dfnets._lightning import either

Mode = Literal["min", "max"]

_VALIDATION = re.compile(
    r"^val(?!ue)|^(eval|dev)[/_. -]|[/_. -](e?val|valid|validation)($|[/_. -])", re.IGNORECASE
)
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z\d])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])")
# These decide wherever they stand, as in loss_dice. The words below count only if they agree.
_SURE_COSTS = ("loss", "losses", "error", "errors", "mae", "mse")
_COSTS = re.compile(
    r"err|cost|nll|b?ce|xent|entropy|perplexity|ppl|s?mape|r?msle|[wce]er|ece|brier|kld?|"
    r"divergence|distance|l[12]|fid"
)
_SCORES = re.compile(
    r"(acc|accuracy|top|m?ap|precision|recall|m?iou|mrr|ndcg|hits|bleu|rouge)\d*|f1|r2|auc|auroc|"
    r"auprc|dice|jaccard|psnr|ssim|mcc|kappa|corr|correlation|pearson|spearman|reward|score"
)


@functools.cache
def is_validation(metric: str) -> bool:
    """Says whether a metric is named as one of validation, such as val_loss or loss/val."""
    return _VALIDATION.search(metric) is not None


def mode_by_name(metric: str) -> Mode | None:
    """Says which way a metric is better, if its name tells."""
    words = [word.lower() for word in _WORD_BREAK.split(metric)]
    if any(word.endswith(_SURE_COSTS) for word in words):
        return "min"
    is_a_cost = any(map(_COSTS.fullmatch, words))
    is_a_score = any(map(_SCORES.fullmatch, words))
    if is_a_cost == is_a_score:
        return None
    return "min" if is_a_cost else "max"


def mode_of(metric: str, module: LightningModule) -> Mode | None:
    """Asks a module that is being trained, then its callbacks, and then the metric's name."""
    if callable(metric_mode := getattr(module, "metric_mode", None)):
        return metric_mode(metric)
    return _watched_by_callbacks(module).get(metric) or mode_by_name(metric)


def usual_monitor(logged: Iterable[str], module: LightningModule) -> str | None:
    """Picks the monitor of a module that names none, from the metrics whose mode is known."""
    known = [name for name in logged if is_validation(name) and mode_of(name, module)]
    preferred = [*_watched_by_callbacks(module), "val_accuracy", "val_loss"]
    preferred += [name for name in known if "loss" in name.lower()]
    return next((name for name in preferred + known if name in known), None)


def _watched_by_callbacks(module: LightningModule) -> dict[str, Mode]:
    """Returns what the user's own checkpoints watch, and after that their early stopping."""
    watched: dict[str, Mode] = {}
    for kind in (ModelCheckpoint, EarlyStopping):
        for callback in module.trainer.callbacks:  # type: ignore[attr-defined]
            is_ours = type(callback).__module__.startswith("dfnets.")
            if isinstance(callback, either(kind)) and callback.monitor and not is_ours:
                watched.setdefault(callback.monitor, callback.mode)
    return watched
