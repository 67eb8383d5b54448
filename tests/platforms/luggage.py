"""What users take to another system. `python -m tests.platforms.luggage FOLDER` packs it."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import dfnets
from dfnets.cli import main

COUNT = 350
EDGES, NODES = Path("mes tables", "arêtes.csv"), Path("mes tables", "nœuds.csv")
FILES = ["--config=files", f"--data.edges={EDGES}", f"--data.nodes={NODES}"]
FILES += ["--data.label_column=catégorie 類", "--model.hidden_channels=[4]"]
PREDICT = ["predict", "--ckpt_path", str(Path("run", "best.ckpt"))]
FILTER = ["filter", "--filter=filter.json", f"--graph={EDGES}", "--signal=signal.npy"]
RECOMMEND = ["recommend", f"--data.edges={EDGES}", "--top=3"]


def run(*arguments):
    assert main(list(map(str, arguments))) == 0


def write_tables():
    """Writes a graph whose labels trees learn well, with Windows' line ends on every system."""
    random = np.random.default_rng(0)
    ring = np.c_[np.arange(COUNT), np.roll(np.arange(COUNT), 1)]
    pairs = np.r_[ring, random.integers(COUNT, size=(900, 2))]
    x = random.normal(size=COUNT).round(3)
    labels = np.where(x + 0.3 * random.normal(size=COUNT) > 0, "élevé", "低")
    nodes = {"id": range(COUNT), "durée": x, "catégorie 類": labels}
    EDGES.parent.mkdir()
    edges = pd.DataFrame(pairs, columns=["source", "target"])
    edges.to_csv(EDGES, index=False, lineterminator="\r\n")
    pd.DataFrame(nodes).to_csv(NODES, index=False, lineterminator="\r\n")


def pack(folder):
    """It is made elsewhere, so that no absolute path in it holds when it is opened."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_tables()
        run("fit", *FILES, "--trainer.max_epochs=4", "--trainer.default_root_dir=run")
        run(*PREDICT)

        np.save("signal.npy", np.sin(np.arange(COUNT)))
        dfnets.design_filter(lambda frequency: np.exp(-frequency)).save("filter.json")
        run(*FILTER, "--output=filtered.npy")
        run(*RECOMMEND, "--save_filter=items.json", "--output=top.csv")

        operator = dfnets.laplacian(pd.read_csv(EDGES).to_numpy().T)
        layer, x = dfnets.nn.FeedbackConv(3, 2).eval(), torch.randn(COUNT, 3)
        torch.save((layer, operator, x, layer(x, operator).detach()), "layer.pt")
        shutil.copytree(scratch, folder)


if __name__ == "__main__":
    pack(Path(sys.argv[1]).resolve())
