"""`reproduce`: runs an experiment over seeds. Each finished run is a file, so it can resume."""

import argparse
import hashlib
import json
import re
from pathlib import Path

import numpy as np
import yaml
from tqdm import tqdm

from dfnets._files import atomic_write, write_text
from dfnets.cli._arguments import shipped_configs
from dfnets.cli._experiments import EXPERIMENTS, Cell
from dfnets.cli._figures import project_to_plane
from dfnets.cli._fit import Training
from dfnets.cli._quiet import fit_quietly
from dfnets.cli._results import Results, draw_embeddings, draw_scores, markdown_table


def run(command: str, arguments: list[str]) -> None:
    listed = "\n".join(f"  {name:15}{make.__doc__}" for name, make in EXPERIMENTS.items())
    parser = argparse.ArgumentParser(
        f"python -m dfnets {command}",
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
    folders = {cell: options.output / "results" / _key(cell) for cell in cells}
    seeds = range(min(options.seeds, 1) if embeds else options.seeds)
    # Seed by seed, so that an interrupted experiment has something in every cell.
    progress = tqdm([(seed, cell) for seed in seeds for cell in chosen], unit="run")
    for seed, cell in progress:
        progress.set_description(f"{cell.row}/{cell.column}, seed {seed}")
        if not (folders[cell] / f"{seed}.{'npz' if embeds else 'json'}").exists():
            _run_once(cell, seed, folders[cell], embeds)

    results: Results = {
        (cell.row, cell.column): [
            json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))
        ]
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


def _config(cell: Cell) -> Path:
    return shipped_configs() / f"{cell.config}.yaml"


def _key(cell: Cell) -> str:
    """Changes with the settings, so that no result outlives them. Experiments share equal cells."""
    settings = yaml.safe_load(_config(cell).read_bytes())
    settings.pop("search", None)
    digest = hashlib.sha256(json.dumps([settings, cell.options], sort_keys=True).encode())
    return f"{Path(cell.config).name}-{digest.hexdigest()[:12]}"


def _run_once(cell: Cell, seed: int, folder: Path, embeds: bool) -> None:
    options = [option.replace("{seed}", str(seed)) for option in cell.options]
    folder.mkdir(parents=True, exist_ok=True)
    result = folder / f"{seed}.json"
    try:
        done = fit_quietly(
            str(_config(cell)), [*options, f"--seed_everything={seed}"], test=not result.exists()
        )
    except FloatingPointError:
        write_text(result, json.dumps({"seed": seed, "diverged": True}))
        return
    if not result.exists():
        write_text(result, json.dumps(done.metrics, indent=2))
    if embeds:
        _save_embedding(done, folder / f"{seed}.npz")


def _save_embedding(done: Training, path: Path) -> None:
    shown, points = project_to_plane(
        done.model.predict(done.datamodule, embeddings=True).embeddings
    )
    with atomic_write(path) as file:
        np.savez(file, points=points, labels=done.datamodule.dataset.labels[shown])
