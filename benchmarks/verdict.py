"""How often `fit` says that the graph helped, on generated tables whose edges are random.

python -m benchmarks.verdict [RUNS [FIRST_SEED]]
"""

import contextlib
import io
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from dfnets.cli import main

LABELS = {
    "product": lambda a, b, noise: np.where(a * b > 0, "same", "other"),
    "three classes": lambda a, b, noise: np.digitize(a + noise, [-0.6, 0.6]),
    "rare class": lambda a, b, noise: np.where(abs(a) + noise / 2 > 1.7, "fraud", "ok"),
    "regression": lambda a, b, noise: a * b + noise / 2,
    "several labels": lambda a, b, noise: np.array(["x", "x|y", "y", "z"])[
        (a * b > 0) + 2 * (a > 0)
    ],
}


def helped(kind: str, seed: int, folder: Path) -> bool:
    """Fits a table of two numbers that decide, and a column of 120 towns that does not."""
    random = np.random.default_rng(seed)
    count = int(random.choice([300, 600, 1200]))
    a, b, noise = random.normal(size=(3, count))
    towns = [f"town{number}" for number in random.integers(120, size=count)]
    nodes = pd.DataFrame({"a": a, "b": b, "town": towns, "y": LABELS[kind](a, b, noise)})
    nodes.rename_axis("id").to_csv(folder / "nodes.csv")
    edges = pd.DataFrame(random.integers(count, size=(3 * count, 2)), columns=["source", "target"])
    edges.to_csv(folder / "edges.csv", index=False)
    options = [f"--data.{name}={folder / name}.csv" for name in ("edges", "nodes")]
    options += ["--data.label_column=y", f"--trainer.default_root_dir={folder / 'run'}"]
    options += [f"--seed_everything={seed}", "--trainer.enable_progress_bar=false"]
    with contextlib.redirect_stdout(io.StringIO()):
        main(["fit", "--config=files", *options])
    return json.loads((folder / "run/metrics.json").read_text())["graph_helped"]


if __name__ == "__main__":
    runs, first = map(int, [*sys.argv[1:], *["60", "0"][len(sys.argv) - 1 :]])
    yes = Counter[str]()
    for seed in range(first, first + runs):
        kind = list(LABELS)[seed % len(LABELS)]
        with tempfile.TemporaryDirectory() as folder:
            yes[kind] += helped(kind, seed, Path(folder))
    print(f"Yes in {yes.total()} of {runs} runs: {dict(yes)}")
