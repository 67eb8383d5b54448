"""Runs an experiment of experiments.yaml over seeds, and writes its table and figure."""

import math
import re
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from matplotlib.figure import Figure
from tqdm import tqdm

from dfnets._files import atomic_write, write_text
from dfnets._plots import project_to_plane, save_figure
from dfnets.experiments._configs import Options, as_options
from dfnets.experiments._ledger import Ledger, Result, digest_of
from dfnets.experiments._run import Run

Cell = tuple[str, str]  # a row and a column


class Experiment(NamedTuple):
    """A table of runs. The options of each cell start with the name of a shipped config."""

    about: str
    cells: dict[Cell, Options]


def read_experiments() -> dict[str, Experiment]:
    """Returns the experiments by name."""
    found = yaml.safe_load(Path(__file__).with_name("experiments.yaml").read_bytes())
    return {
        name: Experiment(table["about"], dict(_cells(table["blocks"])))
        for name, table in found["experiments"].items()
    }


def _cells(blocks: list[dict[str, Any]]) -> Iterator[tuple[Cell, Options]]:
    for block in blocks:
        for row, of_row in block["rows"].items():
            for column, of_column in block["columns"].items():
                groups = [*block.get("first", ()), *of_column, *of_row, *block.get("last", ())]
                pairs = (pair for group in groups for pair in as_options(None, group))
                options = [
                    (k, v.replace("{row}", row).replace("{column}", column)) for k, v in pairs
                ]
                yield (row, column), sorted(options, key=lambda option: option[0] != "config")


def reproduce(
    name: str, options: Options, folder: Path, ledger: Ledger, *, seeds: int, only: str = ""
) -> None:
    """Runs the cells whose "row/column" matches `only`, and reports all that the ledger has."""
    cells = {cell: [*own, *options] for cell, own in read_experiments()[name].cells.items()}
    try:
        chosen = [cell for cell in cells if re.search(only, "/".join(cell))]
    except re.error as error:
        raise ValueError(f"--only is not a regular expression: {error}.") from None
    if not chosen:
        raise ValueError(f"--only matches no cell; the first is '{'/'.join(next(iter(cells)))}'.")
    digests = {cell: digest_of(cells[cell]) for cell in cells}
    embeddings = {cell: folder / "results" / digests[cell] / "0.npz" for cell in cells}
    embeds = name == "tsne"
    # Seed by seed, so that an interrupted experiment has something in every cell.
    runs = [(seed, cell) for seed in range(min(seeds, 1) if embeds else seeds) for cell in chosen]
    for seed, cell in (progress := tqdm(runs, unit="run")):
        progress.set_description(f"{'/'.join(cell)}, seed {seed}")
        (_, config), *overrides = cells[cell]
        if embeds:
            _embed(ledger, config, overrides, embeddings[cell])
        else:
            ledger.run(config, overrides, seed, test=True)

    known = ledger.results().values()
    results = {cell: [r for r in known if r.digest == digests[cell]] for cell in cells}
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / f"{name}.md", table := markdown_table(results))
    figure = _draw_embeddings(embeddings) if embeds else _draw_scores(results)
    save_figure(figure, folder / f"{name}.png")
    print(f"{table}\nWrote {folder / name}.md and {folder / name}.png")


def _embed(ledger: Ledger, config: str, overrides: Options, path: Path) -> None:
    """Runs the first seed, and keeps a t-SNE of its last hidden layer in `path`."""

    def save(run: Run) -> dict[str, Any]:
        shown, points = project_to_plane(run.model.predict(run.data, embeddings=True).embeddings)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            np.savez(file, points=points, labels=run.data.dataset.labels[shown])
        return {}

    ledger.run(config, overrides, test=True, measure=save)
    if not path.exists():  # the ledger had the run already, so it is trained again, untested
        with tempfile.TemporaryDirectory() as scratch:
            Ledger(Path(scratch, "results.csv")).run(config, overrides, measure=save)


def markdown_table(results: dict[Cell, list[Result]]) -> str:
    """Returns the table of test scores, with its legend."""
    rows, columns = _rows_and_columns(results)
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    for row in rows:
        texts = (_describe(results[row, c]) if (row, c) in results else "" for c in columns)
        lines.append([row, *texts])
    legend = "Test accuracy or ROC AUC in %: mean ± deviation (runs, seconds to train one)."
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{legend}\n"


def _describe(results: list[Result]) -> str:
    finished = [result for result in results if result.test is not None]
    failures = f"{len(results) - len(finished)} diverged" if len(finished) < len(results) else ""
    if not finished:
        return failures or "not run"
    mean, deviation = _mean_and_deviation(finished)
    spread = f" ± {deviation:.1f}" if len(finished) > 1 else ""
    seconds = statistics.median(result.seconds or 0.0 for result in finished)
    return f"{mean:.1f}{spread} ({len(finished)}, {seconds:.0f} s) {failures}".strip()


def _draw_scores(results: dict[Cell, list[Result]]) -> Figure:
    rows, columns = _rows_and_columns(results)
    figure = Figure(figsize=(7, 1.5 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, column in enumerate(columns):
        summaries = [_mean_and_deviation(results.get((row, column), [])) for row in rows]
        means, deviations = zip(*summaries, strict=True)
        heights = np.arange(len(rows)) + 0.6 * ((place + 0.5) / len(columns) - 0.5)
        axes.errorbar(means, heights, xerr=deviations, fmt="o", markersize=4, label=column)
    axes.set(yticks=range(len(rows)), yticklabels=rows, ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("test score, %")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(columns), frameon=False)
    return figure


def _draw_embeddings(files: dict[Cell, Path]) -> Figure:
    models, datasets = _rows_and_columns(files)
    figure = Figure(figsize=(3 * len(models), 3 * len(datasets)), layout="constrained")
    grid = figure.subplots(len(datasets), len(models), squeeze=False)
    for (model, dataset), file in files.items():
        axes = grid[datasets.index(dataset), models.index(model)]
        axes.set_title(f"{model}, {dataset}" + ("" if file.exists() else ": not run"))
        axes.set_axis_off()
        if file.exists():
            with np.load(file) as saved:
                points, labels = saved["points"], saved["labels"]
            axes.scatter(*points.T, c=labels, s=3, cmap="tab10", vmin=0, vmax=9)
    return figure


def _rows_and_columns(cells: dict[Cell, Any]) -> tuple[list[str], list[str]]:
    return list(dict.fromkeys(r for r, _ in cells)), list(dict.fromkeys(c for _, c in cells))


def _mean_and_deviation(results: list[Result]) -> tuple[float, float]:
    scores = [result.test for result in results if result.test is not None]
    mean = statistics.mean(scores) if scores else math.nan
    return mean, statistics.stdev(scores) if len(scores) > 1 else 0.0
