"""Searches for where the paper's ideas pay, with as many trials as the first-order filter gets.

Each search starts from a recipe's own. Its best trial then runs with three new seeds, so that the
luck of being chosen is left out. Only validation nodes are scored. It resumes from --output.
"""

from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser

from benchmarks.common import mean_and_spread, print_header, print_row
from dfnets._files import write_text
from dfnets.experiments import Ledger, load_config, tune

# The recipe to start from, the trials, and the options for `fit`.
GRAPHS = {
    "chameleon": ("chameleon", 12, []),
    "squirrel": ("chameleon", 12, [("data.name", "squirrel_filtered")]),
    "actor": ("chameleon", 12, [("data.name", "actor")]),
    "citeseer": ("citeseer", 14, [("trainer.max_epochs", "600")]),
    "pubmed": ("pubmed", 14, [("trainer.max_epochs", "250")]),
    "cora": ("cora", 14, [("trainer.max_epochs", "600")]),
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
    config = load_config(recipe)
    fixed, searched = IDEAS[idea]
    config["model"] |= FIRST_ORDER | fixed
    config["search"].pop("model.tie_weights", None)
    if "model.filter" in searched:
        del config["search"]["model.filter.contraction"]
    config["search"] |= searched
    return config


def validation_scores(graph: str, idea: str, folder: Path) -> list[float]:
    recipe, trials, options = GRAPHS[graph]
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / "search.yaml", yaml.safe_dump(search_config(recipe, idea)))
    tune(str(folder / "search.yaml"), options, folder, trials=trials)
    ledger = Ledger(folder / "results.csv", "--output")
    results = (ledger.run(folder / "best.yaml", seed=seed) for seed in NEW_SEEDS)
    return [100 * result.metrics["val_accuracy"] for result in results]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--output", type=Path, default=Path("runs/ideas"))
    options = parser.parse_args()
    table = {
        graph: [validation_scores(graph, idea, options.output / graph / idea) for idea in IDEAS]
        for graph in options.graphs
    }
    print_header("", *IDEAS)
    for graph, cells in table.items():
        print_row([graph, *map(mean_and_spread, cells)])


if __name__ == "__main__":
    main()
