"""Draws a run's pictures. Only the commands that draw import this, as matplotlib loads slowly."""

import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from dfnets._files import atomic_write
from dfnets._text import shortened
from dfnets.filters import LearnableFilter
from dfnets.nn import FeedbackConv, PrefilteredNet

if TYPE_CHECKING:
    from dfnets.predict import Predictions

_MOST_NAMED = 20
_MOST_CHANNELS = 64
_MOST_EMBEDDED = 3000  # t-SNE is slow, and more points only hide one another


def project_to_plane(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a sample of the nodes, and their places in a t-SNE."""
    from sklearn.manifold import TSNE

    shown = np.random.default_rng(0).permutation(len(embeddings))[:_MOST_EMBEDDED]
    rows = embeddings[shown]
    start = "pca" if rows.shape[1] > 1 and rows.std(0).any() else "random"
    return shown, TSNE(
        perplexity=min(30, len(shown) / 4), init=start, random_state=0
    ).fit_transform(rows)


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix.lstrip(".") or "png", dpi=100)


def learning_curves(history: list[dict[str, str]], best_epoch: int) -> Figure:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    losses, scores = figure.subplots(1, 2)
    for name in history[0] if history else ():
        points = [(int(row["epoch"]), float(row[name])) for row in history if row[name]]
        if name not in ("epoch", "val_mae", "val_rmse") and points:  # those two have units
            axes = losses if "loss" in name.lower() else scores
            epochs, values = zip(*points, strict=True)
            axes.plot(epochs, values, label=name, marker="." if len(points) < 10 else "")
    for axes in (losses, scores):
        axes.axvline(best_epoch, color="0.5", linestyle=":", label="best epoch")
        axes.set_xlabel("epoch")
        axes.legend(frameon=False)
    return figure


def responses(
    layers: list[FeedbackConv | PrefilteredNet], edges: np.ndarray, shares: np.ndarray
) -> Figure:
    """Draws the gain of each layer's filter when its state starts as its input."""
    figure, grid = _panels(len(layers), 4.0)
    frequencies = np.linspace(0, edges[-1], 201)
    for number, (layer, axes) in enumerate(zip(layers, grid, strict=True), 1):
        own = layer.filter
        if isinstance(own, LearnableFilter):
            channels = range(min(own.channels, _MOST_CHANNELS)) if own.channels else [None]
            gains = np.array(
                [own.to_filter(c).response(frequencies, layer.steps) for c in channels]
            )
        else:
            gains = own.response(frequencies, layer.steps)[None]
        behind = axes.twinx()
        behind.stairs(shares, edges, fill=True, color="0.88")
        behind.set(yticks=[], ylim=(0, None))
        axes.set_zorder(1)
        axes.patch.set_visible(False)
        if len(gains) > 1:
            axes.plot(frequencies, gains.T, color="C0", alpha=0.25, linewidth=0.7)
        axes.plot(frequencies, gains.mean(0), color="C1" if len(gains) > 1 else "C0", linewidth=2)
        title = f"Layer {number}" + (
            f": {len(gains)} channels, and their mean" if len(gains) > 1 else ""
        )
        axes.set_title(title, fontsize=10)
        axes.set(
            xlabel="frequency (grey: the graph's spectrum)", ylabel="gain", xlim=(0, edges[-1])
        )
    return figure


def against_labels(predictions: "Predictions", labels: np.ndarray, nodes: np.ndarray) -> Figure:
    """Draws a confusion matrix, one for each label, or each target against its prediction."""
    true, predicted, names = (
        labels[nodes],
        predictions.values[nodes],
        _shown(predictions.class_names),
    )
    if predictions.task == "multiclass":
        figure, [axes] = _panels(1, 4.5 + 0.2 * min(len(names), _MOST_NAMED), 0.9)
        _draw_confusion(axes, true, predicted, names)
    else:
        figure, grid = _panels(min(len(names), _MOST_NAMED), 3.5)
        for column, axes in enumerate(grid):
            if predictions.task == "multilabel":
                _draw_confusion(axes, true[:, column] > 0, predicted[:, column], ["no", "yes"])
            else:
                axes.scatter(predicted[:, column], true[:, column], s=5, alpha=0.5)
                axes.axline((true[0, column],) * 2, slope=1, color="0.5", linewidth=1)
                axes.set(xlabel="predicted", ylabel="true")
            axes.set_title(names[column])
    figure.suptitle("Validation nodes")
    return figure


def precision_recall(predictions: "Predictions", labels: np.ndarray, nodes: np.ndarray) -> Figure:
    """Draws a curve for each class or label, or for the rarer of two, and marks the predictions."""
    from sklearn.metrics import average_precision_score, precision_recall_curve

    figure, [axes] = _panels(1, 7, 0.6)
    chances, truths, said, names = _by_class(predictions, labels, nodes)
    for column in np.flatnonzero(truths.any(0))[:_MOST_NAMED]:
        truth, chosen, pair = (
            truths[:, column],
            said[:, column],
            (truths[:, column], chances[:, column]),
        )
        precision, recall, _ = precision_recall_curve(*pair)
        name = (
            f" {names[column]}: {average_precision_score(*pair):.3f}"  # a leading _ would hide it
        )
        [line] = axes.plot(recall, precision, drawstyle="steps-post", label=name)
        if chosen.any():
            axes.plot(chosen[truth].mean(), truth[chosen].mean(), "o", color=line.get_color())
    axes.set(xlabel="recall (dot: as predicted)", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    if truths.any():
        figure.legend(loc="outside right center", frameon=False, title="PR AUC", fontsize=8)
    figure.suptitle("Validation nodes")
    return figure


def calibration(predictions: "Predictions", labels: np.ndarray, nodes: np.ndarray) -> Figure:
    """Draws how often a class or label is true, against the probability that it got."""
    figure, [axes] = _panels(1, 5, 1)
    chances, truths, _, names = _by_class(predictions, labels, nodes)
    bins = (10 * chances.ravel()).astype(int).clip(0, 9)
    counts = np.bincount(bins)
    said, found = (
        np.bincount(bins, a.ravel())[counts > 0] / counts[counts > 0] for a in (chances, truths)
    )
    axes.axline((0, 0), slope=1, color="0.5", linewidth=1)
    axes.plot(said, found, "o-", clip_on=False)
    for count, *point in zip(counts[counts > 0], said, found, strict=True):
        axes.annotate(f"{count:,}", point, (5, -10), textcoords="offset points", fontsize=8)
    what = f"probability of {names[0]}" if len(names) == 1 else "probability"
    axes.set(xlabel=what, ylabel="share that is true", xlim=(0, 1), ylim=(0, 1))
    figure.suptitle("Validation nodes, with the cases in each bin")
    return figure


def _by_class(predictions: "Predictions", labels: np.ndarray, nodes: np.ndarray) -> tuple[Any, ...]:
    """Returns probabilities, truths and predictions with a column for each class, and the names."""
    assert predictions.probabilities is not None
    true, said, names = labels[nodes], predictions.values[nodes], _shown(predictions.class_names)
    if predictions.task == "multilabel":
        return predictions.probabilities[nodes], true > 0, said, names
    shown = [int(2 * true.sum() <= len(true))] if len(names) == 2 else list(range(len(names)))
    chances = predictions.probabilities[nodes][:, shown]
    return chances, true[:, None] == shown, said[:, None] == shown, [names[c] for c in shown]


def embeddings(predictions: "Predictions") -> Figure:
    assert predictions.embeddings is not None
    shown, points = project_to_plane(predictions.embeddings)
    figure, [axes] = _panels(1, 6, 0.75)
    names = _shown(predictions.class_names)
    if predictions.probabilities is None:
        figure.colorbar(
            axes.scatter(*points.T, c=predictions.values[shown, 0], s=6), label=names[0]
        )
    else:
        is_classes = predictions.task == "multiclass"  # else the likeliest label gives the colour
        classes = (predictions.values if is_classes else predictions.probabilities.argmax(1))[shown]
        colours = (
            {"cmap": "tab10", "vmax": 9} if len(names) <= 10 else {"cmap": "tab20", "vmax": 19}
        )
        dots = axes.scatter(*points.T, c=classes % _MOST_NAMED, s=6, vmin=0, **colours)
        if len(names) <= _MOST_NAMED:
            present = [names[number] for number in np.unique(classes)]
            figure.legend(
                dots.legend_elements(num=None)[0],
                present,
                loc="outside right center",
                frameon=False,
            )
    figure.suptitle("t-SNE of the last hidden layer, coloured by prediction")
    axes.set_axis_off()
    return figure


def _draw_confusion(axes: Any, true: np.ndarray, predicted: np.ndarray, names: list[str]) -> None:
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (true.astype(int), predicted.astype(int)), 1)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true")
    if len(names) <= _MOST_NAMED:
        axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, count, ha="center", va="center", color=colour)


def _panels(count: int, width: float, aspect: float = 0.8) -> tuple[Figure, list[Any]]:
    columns = min(count, 4)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(width * columns, width * aspect * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _shown(names: list[str]) -> list[str]:
    """Makes names short and drawable. Matplotlib would read `$...$` as mathematics."""
    font = get_font(findfont(FontProperties()))
    shown = shortened(names, 24)
    undrawn = [
        n for n, name in enumerate(shown) if not all(font.get_char_index(ord(c)) for c in name)
    ]
    if undrawn:
        listed = ", ".join(f"class {number} is {shown[number]}" for number in undrawn[:_MOST_NAMED])
        warnings.warn(
            f"the font lacks some letters, so in the pictures {listed}; to show them, set "
            "font.family in a matplotlibrc.",
            stacklevel=1,
        )
    return [
        f"class {n}" if n in undrawn else name.replace("$", r"\$") for n, name in enumerate(shown)
    ]
