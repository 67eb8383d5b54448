"""Training on large graphs: memory, feedback across epochs, and several ranks. Linux only."""

import contextlib
import itertools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import scipy.sparse

from benchmarks.common import Options, Rows, mean_and_spread, measure_fit
from dfnets.data import GraphDataModule, NodeDataset, Split, data_root
from dfnets.experiments import Ledger

# Notes fit's estimate, and what the process holds when it is made.
ESTIMATE = """
import psutil, dfnets.training._memory as memory
result, estimate = [], memory.needed_bytes
def noted(*arguments):
    result[:] = estimate(*arguments), psutil.Process().memory_info().rss
    return result[0]
memory.needed_bytes = noted
"""
ON_CORA = {
    "One layer": {},
    "One layer, untied weights": {"model.tie_weights": False},
    "One layer, 0.5% labelled": {"data.label_rate": 0.005, "data.split_seed": "{seed}"},
    "Two layers": {"model.hidden_channels": [32] * 2},
    "Four layers": {"model.hidden_channels": [32] * 4},
    "Four layers, untied weights": {"model.hidden_channels": [32] * 4, "model.tie_weights": False},
    "Four residual blocks": {"model.hidden_channels": [32] * 4, "model.architecture": "residual"},
}


class Arxiv(GraphDataModule):
    """Has ogbn-arxiv's graph, labels and split, and 64 features that are made as PowerLaw's are."""

    def read(self) -> NodeDataset:
        graph = scipy.sparse.load_npz(data_root() / "large/ogbn_arxiv.npz").tocoo()
        with np.load(data_root() / "large/ogbn_arxiv_labels.npz") as stored:
            labels, split = stored["labels"], Split(*(stored[f"{s}_idx"] for s in Split._fields))
        random = np.random.default_rng(0)
        features = random.standard_normal((len(labels), 64), np.float32)
        features += random.standard_normal((40, 64), np.float32)[labels] / 8
        return NodeDataset(np.stack(graph.coords), features, labels.astype(np.int64), 40, split)


def power_law(edges: int) -> list[str]:
    return ["--data=PowerLaw", f"--data.nodes={edges // 10}", f"--data.edges={edges}"]


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DFNETS_CACHE"] = folder
        yield


def memory(_: Options) -> Rows:
    # On the smaller graphs the allocator's gaps grow over the epochs.
    runs = [("power_law", m * 10**6, n, []) for m, n in ((2, 30), (4, 30), (20, 1), (100, 1))]
    runs.append(("large", 2 * 10**7, 2, []))  # the second epoch has what the first carried
    runs.append(("minibatch", 2 * 10**7, 1, ["--data.features=64"]))
    for config, edges, epochs, options in runs:
        options += [f"--trainer.max_epochs={epochs}", "--trainer.check_val_every_n_epoch=1"]
        with empty_cache():
            run = measure_fit(config, *power_law(edges), *options, setup=ESTIMATE)[0]
        estimate, held = run.result
        yield {
            "config": config,
            "edges": edges,
            "epochs": epochs,
            "peak, GiB": run.peak / 2**10,
            "estimate / need": estimate / (run.peak * 2**20 - held),
        }


def carried(chosen: Options) -> Rows:
    arxiv = ["--data=benchmarks.scale.Arxiv", "--trainer.max_epochs=100"]
    for name, options, seeds in (
        ("Power law, 10 million edges", [*power_law(10**7), "--trainer.max_epochs=40"], 1),
        ("ogbn-arxiv", arxiv, 3),
        ("ogbn-arxiv, with a dropout of 0.3", [*arxiv, "--model.dropout=0.3"], 1),
    ):
        if chosen.graphs and name.partition(",")[0] not in chosen.graphs:
            continue
        with empty_cache():
            runs = [
                measure_fit(
                    "large", *options, f"--seed_everything={seed}", f"--model.training_steps={k}"
                )[1]
                for seed in range(seeds)
                for k in ("null", 1)
            ]
        both = runs[::2], runs[1::2]
        exact, fewer = (statistics.mean(run["train_seconds"] for run in each) for each in both)
        scores = [mean_and_spread([100 * run["val_accuracy"] for run in each]) for each in both]
        yield {
            "graph": name,
            "epochs": runs[0]["epochs"],
            "all steps, s": exact,
            "one step, s": fewer,
            "speed-up": exact / fewer,
            "all steps, %": scores[0],
            "one step, %": scores[1],
        }


def carried_on_cora(_: Options) -> Rows:
    config = {"data": {"class_path": "Planetoid", "init_args": {"name": "cora"}}}
    config["trainer"] = {"max_epochs": 200, "check_val_every_n_epoch": 5}
    config["model"] = {"tie_weights": True}
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger(Path(folder, "results.csv"))
        for name, changes in ON_CORA.items():
            row = {"model": name}
            for title, steps in (("all ten steps", None), ("two", 2), ("one", 1)):
                options = changes | {"model.training_steps": steps}
                row[title] = mean_and_spread([ledger.run(config, options, s).val for s in range(3)])
            yield row


def ranks(_: Options) -> Rows:
    """Four residual blocks of 64 channels."""

    def fit(nodes: int, count: int, epochs: int) -> tuple[float, int]:
        command = [sys.executable, "-m", "dfnets", "fit", "--config=power_law"]
        command += power_law(10 * nodes)
        command += ["--model.architecture=residual", "--model.hidden_channels=[64, 64, 64, 64]"]
        command += ["--data.features=16", "--test_after_fit=false", f"--trainer.devices={count}"]
        command += [f"--trainer.max_epochs={epochs}", "--trainer.enable_progress_bar=false"]
        command += ["--trainer.check_val_every_n_epoch=1000"]
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        with tempfile.TemporaryDirectory() as folder:
            command.append(f"--trainer.default_root_dir={folder}")
            peak = highest_peak(psutil.Popen(command, stdout=subprocess.DEVNULL))
        return peak, psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with empty_cache():
        for nodes, count in itertools.product((300_000, 10**6), (1, 2)):
            peak, sent = fit(nodes, count, 2)
            # Starting and validating send the same in a shorter run.
            step = (sent - fit(nodes, count, 1)[1]) / 1e6 if count > 1 else None
            yield {
                "nodes": nodes,
                "ranks": count,
                "peak of a rank, MiB": peak,
                "MB sent in a step": step,
            }


def highest_peak(first: psutil.Popen) -> float:
    """Waits for a process, and returns the highest peak among it and its children, in MiB."""
    peak = 0
    while first.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, TypeError):  # one has just ended
            for process in (first, *first.children()):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(re.search(r"VmHWM:\s*(\d+)", status)[1]))
        time.sleep(0.05)
    if first.returncode:
        raise SystemExit("fit failed")
    return peak / 1024
