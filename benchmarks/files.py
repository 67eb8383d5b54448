"""`configs/files.yaml`, untuned, against an MLP, a two-layer GCN and `configs/minibatch.yaml`.

It resumes from --output.
"""

import argparse
import json
import statistics
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks.common import print_header, print_row
from dfnets._files import write_text
from dfnets.cli._quiet import fit_quietly
from dfnets.data import data_root, read_planetoid

PLAIN = ["--model.architecture=stack", "--model.hidden_channels=[64]", "--model.dropout=0.5"]
PLAIN += ["--model.weight_decay=5e-4", "--model.input_dropout_from=0", "--patience=100"]
# A baseline gets, for each split, the candidate that validates best.
CANDIDATES = {
    "files.yaml": [[]],
    "minibatch.yaml": [[]],
    **{
        name: [[*PLAIN, f"--model.layer={layer}", f"--model.input_dropout={p}"] for p in (0, 0.5)]
        for name, layer in (("MLP", "linear"), ("GCN", "gcn"))
    },
}
MINI_BATCHED = ("Cora", "Pubmed", "Amazon photo")


def graphs(scratch: Path) -> dict[str, dict[str, object]]:
    root = data_root()
    for name in ("cora", "pubmed"):
        data = read_planetoid(name)
        np.savez(
            scratch / name, edge_index=data.edge_index, x=data.features.toarray(), y=data.labels
        )
    return {
        "Facebook pages": {
            "edges": root / "facebook_pages/facebook_edges.csv",
            "nodes": root / "facebook_pages/facebook_target.csv",
            "features": root / "facebook_pages/facebook.json",
            "label_column": "page_type",
        },
        "Amazon photo": {"edges": root / "gnn_benchmark/amazon_photo.npz"},
        "Cora": {"edges": scratch / "cora.npz"},
        "Pubmed": {"edges": scratch / "pubmed.npz"},
        "actor": {"edges": root / "heterophilous/actor.npz"},
        "minesweeper": {"edges": root / "heterophilous/minesweeper.npz"},
        "polbooks": {
            "edges": root / "polbooks/political-books-edges.csv",
            "nodes": root / "polbooks/political-books-nodes.csv",
            "label_column": "political_ideology",
        },
    }


def accuracy_on_test(
    config: str, files: dict[str, object], candidates: list[list[str]], seed: int
) -> float:
    options = [f"--data.{key}={value}" for key, value in files.items()]
    options += [
        "--data.use_stored_split=false",
        f"--data.split_seed={seed}",
        f"--seed_everything={seed}",
    ]
    runs = [fit_quietly(config, [*options, *candidate], test=False) for candidate in candidates]
    best = max(runs, key=lambda run: run.metrics["val_accuracy"])
    return best.trainer.test(best.model, best.datamodule, verbose=False)[0]["test_accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--output", type=Path, default=Path("runs/files.json"))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch
    options.output.parent.mkdir(parents=True, exist_ok=True)
    scores = json.loads(options.output.read_text()) if options.output.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        print_header("", *CANDIDATES)
        for graph, files in graphs(Path(scratch)).items():
            row = [graph]
            for model, candidates in CANDIDATES.items():
                is_recipe = model.endswith(".yaml")
                if (model == "minibatch.yaml" and graph not in MINI_BATCHED) or (
                    graph == "Pubmed" and not is_recipe
                ):
                    row.append("")
                    continue
                found = scores.setdefault(f"{graph}/{model}", [])
                for seed in range(len(found), options.seeds):
                    found.append(
                        100
                        * accuracy_on_test(model if is_recipe else "files", files, candidates, seed)
                    )
                    write_text(options.output, json.dumps(scores, indent=1))
                row.append(f"{statistics.mean(found):.1f} ± {statistics.stdev(found):.1f}")
            print_row(row)


if __name__ == "__main__":
    main()
