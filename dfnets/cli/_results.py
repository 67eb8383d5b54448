"""An experiment's table and figure."""

import math
import statistics
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dfnets.cli._figures import save_figure
from dfnets.cli._ledger import Run

Results = dict[tuple[str, str], list[Run]]  # the runs of each (row, column)


def markdown_table(results: Results) -> str:
    rows, columns = _labels(results)
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    for row in rows:
        lines.append(
            [row, *(_cell(results[row, c]) if (row, c) in results else "" for c in columns)]
        )
    legend = "Test accuracy or ROC AUC in %: mean ± deviation (runs, seconds to train one)."
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{legend}\n"


def draw_scores(results: Results, path: Path) -> None:
    rows, columns = _labels(results)
    figure = Figure(figsize=(7, 1.5 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, column in enumerate(columns):
        means, deviations = zip(
            *(_summary(results.get((r, column), [])) for r in rows), strict=True
        )
        heights = np.arange(len(rows)) + 0.6 * ((place + 0.5) / len(columns) - 0.5)
        axes.errorbar(means, heights, xerr=deviations, fmt="o", markersize=4, label=column)
    axes.set(yticks=range(len(rows)), yticklabels=rows, ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("test score, %")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(columns), frameon=False)
    save_figure(figure, path)


def draw_embeddings(files: dict[tuple[str, str], Path], path: Path) -> None:
    models, datasets = _labels(files)
    figure = Figure(figsize=(3 * len(models), 3 * len(datasets)), layout="constrained")
    grid = figure.subplots(len(datasets), len(models), squeeze=False)
    for (model, dataset), file in files.items():
        axes = grid[datasets.index(dataset), models.index(model)]
        axes.set_title(f"{model}, {dataset}" + ("" if file.exists() else ": not run"))
        axes.set_axis_off()
        if file.exists():
            with np.load(file) as saved:
                axes.scatter(
                    *saved["points"].T, c=saved["labels"], s=3, cmap="tab10", vmin=0, vmax=9
                )
    save_figure(figure, path)


def _labels(cells: dict[tuple[str, str], Any]) -> tuple[list[str], list[str]]:
    return list(dict.fromkeys(r for r, _ in cells)), list(dict.fromkeys(c for _, c in cells))


def _summary(runs: list[Run]) -> tuple[float, float]:
    scores = [run.test for run in runs if run.test is not None]
    mean = statistics.mean(scores) if scores else math.nan
    return mean, statistics.stdev(scores) if len(scores) > 1 else 0.0


def _cell(runs: list[Run]) -> str:
    finished = [run for run in runs if run.test is not None]
    failures = f"{len(runs) - len(finished)} diverged" if len(finished) < len(runs) else ""
    if not finished:
        return failures or "not run"
    mean, deviation = _summary(finished)
    spread = f" ± {deviation:.1f}" if len(finished) > 1 else ""
    seconds = statistics.median(run.seconds or 0.0 for run in finished)
    return f"{mean:.1f}{spread} ({len(finished)}, {seconds:.0f} s) {failures}".strip()
