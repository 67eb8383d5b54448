"""Searches for where the paper's ideas pay, with as many trials as the first-order filter gets.

Each search starts from a recipe's own. Its best trial then runs with three new seeds, so that the
luck of being chosen is left out. Only validation nodes are scored. It resumes from --output.
"""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

import yaml

from benchmarks.common import mean_and_spread, print_header, print_row
from dfnets._files import write_text
from dfnets.cli import _tune
from dfnets.cli._arguments import find_config, load_config
from dfnets.cli._quiet import fit_quietly

# The recipe to start from, the trials, and the options for `fit`.
GRAPHS = {
    "chameleon": ("chameleon", 12, []),
    "squirrel": ("chameleon", 12, ["--data.name=squirrel_filtered"]),
    "actor": ("chameleon", 12, ["--data.name=actor"]),
    "citeseer": ("citeseer", 14, ["--trainer.max_epochs=600"]),
    "pubmed": ("pubmed", 14, ["--trainer.max_epochs=250"]),
    "cora": ("cora", 14, ["--trainer.max_epochs=600"]),
}
FIRST_ORDER = {"learnable_filter": "none", "tie_weights": True}
RESPONSES = [{"kind": "heat", "time": time} for time in (1, 4, 8)]
RESPONSES += [{"kind": "low_pass", "cutoff": cutoff} for cutoff in (0.2, 0.4)]
DESIGNS = [
    response | {"feedback_order": p, "feedforward_order": q, "steps": 3}
    for response in RESPONSES
    for p, q in ((3, 2), (5, 3))
]
# What each idea sets in the model, and what it adds to the search.
IDEAS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "first order": ({}, {}),
    "higher orders": ({"steps": 3, "filter": None}, {"model.filter": DESIGNS}),
    "learnable": ({}, {"model.learnable_filter": ["shared", "per_channel"]}),
    "dense block": ({"dense": True}, {}),
    "untied weights": ({"tie_weights": False}, {}),
}
NEW_SEEDS = (2000, 2001, 2002)


def search_config(recipe: str, idea: str) -> dict[str, Any]:
    config = load_config(find_config(recipe))
    fixed, searched = IDEAS[idea]
    config["model"] |= FIRST_ORDER | fixed
    config["search"].pop("model.tie_weights", None)
    if "model.filter" in searched:
        del config["search"]["model.filter.contraction"]
    config["search"] |= searched
    return config


def validation_scores(graph: str, idea: str, folder: Path) -> list[float]:
    scores = folder / "scores.json"
    if not scores.exists():
        recipe, trials, options = GRAPHS[graph]
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / "search.yaml", yaml.safe_dump(search_config(recipe, idea)))
        study = f"--config={folder / 'search.yaml'}", f"--output={folder}", f"--trials={trials}"
        _tune.run("tune", [*study, *options])
        runs = (
            fit_quietly(str(folder / "best.yaml"), [f"--seed_everything={seed}"], test=False)
            for seed in NEW_SEEDS
        )
        write_text(scores, json.dumps([100 * run.metrics["val_accuracy"] for run in runs]))
    return json.loads(scores.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--output", type=Path, default=Path("runs/ideas"))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch
    table = {
        graph: [validation_scores(graph, idea, options.output / graph / idea) for idea in IDEAS]
        for graph in options.graphs
    }
    print_header("", *IDEAS)
    for graph, cells in table.items():
        print_row([graph, *map(mean_and_spread, cells)])


if __name__ == "__main__":
    main()
