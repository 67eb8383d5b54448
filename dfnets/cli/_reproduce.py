"""`reproduce`: runs an experiment over seeds. It resumes from a file of results."""

import argparse
import hashlib
import json
import re
from pathlib import Path

import numpy as np
import yaml
from tqdm import tqdm

from dfnets._files import atomic_write, write_text
from dfnets.cli._experiments import EXPERIMENTS, Cell, config_path
from dfnets.cli._figures import project_to_plane
from dfnets.cli._fit import Training
from dfnets.cli._ledger import add_run, read_runs, run_from
from dfnets.cli._quiet import fit_quietly
from dfnets.cli._results import Results, draw_embeddings, draw_scores, markdown_table


def run(command: str, arguments: list[str]) -> None:
    listed = "\n".join(f"  {name:15}{make.__doc__}" for name, make in EXPERIMENTS.items())
    parser = argparse.ArgumentParser(
        f"dfnets {command}",
        epilog=f"experiments:\n{listed}\n\nOther options go to `fit`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("name", choices=EXPERIMENTS, metavar="NAME")
    parser.add_argument("--seeds", type=int, default=10, help="0 only reports what has been run")
    parser.add_argument(
        "--only", default="", help="runs the cells whose 'row/column' has this regex"
    )
    parser.add_argument("--output", type=Path, default=Path("runs/reproduce"), help="a folder")
    parser.add_argument(
        "--results", type=Path, help="the file to resume from and add to (OUTPUT/results.csv)"
    )
    options, for_fit = parser.parse_known_args(arguments)
    try:
        only = re.compile(options.only)
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")

    embeds = options.name == "tsne"
    cells = [
        cell._replace(options=(*cell.options, *for_fit)) for cell in EXPERIMENTS[options.name]()
    ]
    chosen = [cell for cell in cells if only.search(f"{cell.row}/{cell.column}")]
    if not chosen:
        parser.error(f"--only matches no cell; the first is '{cells[0].row}/{cells[0].column}'")
    folders = {cell: options.output / "results" / _digest(cell) for cell in cells}
    ledger = options.results or options.output / "results.csv"
    seeds = range(min(options.seeds, 1) if embeds else options.seeds)
    # Seed by seed, so that an interrupted experiment has something in every cell.
    progress = tqdm([(seed, cell) for seed in seeds for cell in chosen], unit="run")
    for seed, cell in progress:
        progress.set_description(f"{cell.row}/{cell.column}, seed {seed}")
        is_known = (folders[cell].name, seed) in read_runs(ledger)
        if not is_known or (embeds and not (folders[cell] / f"{seed}.npz").exists()):
            _run_once(cell, seed, folders[cell], embeds, is_scored=is_known)
            _record(cell, folders[cell], ledger)

    for cell, folder in folders.items():
        _record(cell, folder, ledger)
    runs = read_runs(ledger).values()
    results: Results = {
        (cell.row, cell.column): [run for run in runs if run.digest == folder.name]
        for cell, folder in folders.items()
    }
    options.output.mkdir(parents=True, exist_ok=True)
    table, stem = markdown_table(results), options.output / options.name
    write_text(stem.with_suffix(".md"), table)
    if embeds:
        draw_embeddings(
            {cell[:2]: folders[cell] / "0.npz" for cell in cells}, stem.with_suffix(".png")
        )
    else:
        draw_scores(results, stem.with_suffix(".png"))
    print(f"{table}\nWrote {stem}.md and {stem}.png")


def _digest(cell: Cell) -> str:
    """Changes with the settings, so that no result outlives them. Experiments share equal cells."""
    settings = yaml.safe_load(config_path(cell).read_bytes())
    settings.pop("search", None)
    digest = hashlib.sha256(json.dumps([settings, cell.options], sort_keys=True).encode())
    return f"{Path(cell.config).name}-{digest.hexdigest()[:12]}"


def _run_once(cell: Cell, seed: int, folder: Path, embeds: bool, *, is_scored: bool) -> None:
    """Leaves all of the run's metrics in `folder`. No run's test nodes are scored twice."""
    result = folder / f"{seed}.json"
    is_scored |= result.exists()
    if is_scored and not embeds:
        return
    options = [option.replace("{seed}", str(seed)) for option in cell.options]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        done = fit_quietly(
            str(config_path(cell)), [*options, f"--seed_everything={seed}"], test=not is_scored
        )
    except FloatingPointError:
        write_text(result, json.dumps({"seed": seed, "diverged": True}))
        return
    if not is_scored:
        write_text(result, json.dumps(done.metrics, indent=2))
    if embeds:
        _save_embedding(done, folder / f"{seed}.npz")


def _record(cell: Cell, folder: Path, ledger: Path) -> None:
    """Adds the runs in a cell's folder that the results file lacks."""
    for path in folder.glob("*.json"):
        metrics = json.loads(path.read_bytes())
        if (folder.name, metrics["seed"]) not in read_runs(ledger):
            add_run(ledger, run_from(" ".join([cell.config, *cell.options]), folder.name, metrics))


def _save_embedding(done: Training, path: Path) -> None:
    shown, points = project_to_plane(
        done.model.predict(done.datamodule, embeddings=True).embeddings
    )
    with atomic_write(path) as file:
        np.savez(file, points=points, labels=done.datamodule.dataset.labels[shown])
