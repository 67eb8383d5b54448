"""Rewrites the manual's tables and charts from the results files in docs/.

A table follows a line such as `<!-- table: op -->`, which names a benchmark, one of the `VIEWS` or
an experiment.
"""

import csv
import json
import re
import statistics
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from sklearn.neighbors import kneighbors_graph

import dfnets
from benchmarks import files
from benchmarks.common import RESULTS, as_text, mean_and_spread
from benchmarks.op import FILTERS
from dfnets._files import write_text
from dfnets._plots import save_figure
from dfnets.experiments import Ledger, digest_of, read_experiments

DOCS = Path(__file__).parents[1] / "docs"
MARKED = re.compile(r"(<!-- table: ([\w-]+) -->\n)\n?(\|.*\n)*\n?")
Table = list[list[Any]]  # the first row is the header


class Headline(NamedTuple):
    """A job's speed-up over the quickest peer that was measured, which is found case by case."""

    job: str
    table: str
    peers: dict[str, str]  # each one's name, by its column
    cases: dict[str, Any]  # the values that a row may have


ON_OP = {"torch": "tuned torch", "GraphBLAS": "GraphBLAS"}
ON_TUTORIALS = {"accelerate": "PyG", "accelerate, against compiled": "compiled PyG"}
ON_SPARSIFIED = {"with sparsify": "PyG", "with sparsify, against compiled": "compiled PyG"}
ON_MODELS = {"edge_index": "PyG", "CSR": "PyG on CSR"}
ON_STEP = {"PyG with dense features": "PyG", "PyG at its best": "PyG on CSR"}
ON_FILTERS = {"PyGSP": "PyGSP", "scipy": "scipy"}
ON_GAPS = {"scipy": "CG", "scipy, preconditioned": "preconditioned CG"}
ATTENTION = {"layer": ["GAT", "GATv2", "Transformer", "SAGE with max"]}
HEAT, INPAINTING = {"job": ["heat", "wavelets"]}, {"job": ["inpainting"]}
HEADLINES = [
    Headline("The op, forward", "op", ON_OP, {"backward": [False]}),
    Headline("The op, with backward", "op", ON_OP, {"backward": [True]}),
    Headline("A tutorial's step, accelerate", "tutorials", ON_TUTORIALS, {}),
    Headline("A tutorial's step, with sparsify", "tutorials", ON_SPARSIFIED, {}),
    Headline("Nine programs' steps, accelerate", "programs", {"accelerate": "PyG"}, {}),
    Headline("GAT, Transformer and max layers", "messages", {"speed-up": "PyG"}, ATTENTION),
    Headline("Five whole models", "models", ON_MODELS, {}),
    Headline("A FeedbackConv's training step", "step", ON_STEP, {}),
    Headline("Heat and wavelets, 1 signal", "filtering", ON_FILTERS, HEAT | {"signals": [1]}),
    Headline("Heat and wavelets, 16 signals", "filtering", ON_FILTERS, HEAT | {"signals": [16]}),
    Headline("Inpainting, 1 signal", "filtering", ON_GAPS, INPAINTING | {"signals": [1]}),
    Headline("Inpainting, 16 signals", "filtering", ON_GAPS, INPAINTING | {"signals": [16]}),
]


def measured(name: str) -> list[dict[str, Any]]:
    return json.loads(RESULTS.read_bytes())["tables"][name]["rows"]


def cases_of(name: str, allowed: dict[str, Any]) -> list[dict[str, Any]]:
    return [row for row in measured(name) if all(row[key] in allowed[key] for key in allowed)]


def values(name: str, column: str, **allowed: Any) -> list[Any]:
    return [row[column] for row in cases_of(name, allowed)]


def machines() -> Table:
    tables: dict[str, list[str]] = {}
    for name, stored in json.loads(RESULTS.read_bytes())["tables"].items():
        tables.setdefault(stored["machine"], []).append(name)
    return [["Measured on", "Tables"], *([at, ", ".join(names)] for at, names in tables.items())]


def headlines() -> Table:
    rows: Table = [["Job", "Quickest peer", "Speed-up", "Lowest case"]]
    for job, name, peers, allowed in HEADLINES:
        # The quickest peer is the one over which the speed-up is least.
        quickest = [
            min((case[column], peer) for column, peer in peers.items() if case.get(column))
            for case in cases_of(name, allowed)
        ]
        speed_ups, winners = zip(*quickest, strict=True)
        against = " or ".join(peer for peer, _ in Counter(winners).most_common())
        rows.append([job, against, statistics.geometric_mean(speed_ups), min(speed_ups)])
    return rows


def op_by_graph() -> Table:
    def cell(**case: Any) -> str:
        peers = ("torch", False), ("torch", True), ("GraphBLAS", False)
        found = (values("op", peer, backward=[both], **case) for peer, both in peers)
        return " / ".join(f"{statistics.geometric_mean(each):.1f}" for each in found)

    graphs = dict.fromkeys(values("op", "graph"))
    return [
        ["graph", *FILTERS],
        *([g, *(cell(graph=[g], filter=[f]) for f in FILTERS)] for g in graphs),
    ]


def op_times() -> Table:
    def cell(**case: Any) -> str:
        [ms], [share] = (
            values("op", c, F=[64], backward=[False], **case) for c in ("ms", "of limit")
        )
        return f"{as_text(ms)} ({share:.0%})"

    graphs = dict.fromkeys(values("op", "graph"))
    return [
        ["graph", *FILTERS],
        *([g, *(cell(graph=[g], filter=[f]) for f in FILTERS)] for g in graphs),
    ]


VIEWS: dict[str, Callable[[], Table]] = {
    "machine": machines,
    "headlines": headlines,
    "op": op_by_graph,
    "op-times": op_times,
    "files": lambda: files.rows_of(json.loads((DOCS / "files.json").read_bytes())),
}


def benchmark_rows(name: str) -> Table:
    columns = list({column: None for row in measured(name) for column in row})
    return [columns, *([row.get(column) for column in columns] for row in measured(name))]


def experiment_rows(name: str) -> list[list[str]]:
    runs = Ledger(DOCS / "results.csv").results().values()
    with open(DOCS / "published.csv", newline="") as file:
        published = {tuple(row[:3]): f" *{row[3]}*" for row in csv.reader(file)}
    texts = {}
    for cell, options in read_experiments()[name].cells.items():
        digest = digest_of(options)
        scores = [run.test for run in runs if run.digest == digest and run.test is not None]
        texts[cell] = mean_and_spread(scores) or "not run"

    def text(*cell: str) -> str:
        return (texts.get(cell, "") + published.get((name, *cell), "")).strip()

    rows, columns = (dict.fromkeys(side) for side in zip(*texts, strict=True))
    return [["", *columns], *([row, *(text(row, c) for c in columns)] for row in rows)]


def table(name: str) -> str:
    if name in VIEWS:
        header, *rows = VIEWS[name]()
    else:
        header, *rows = (experiment_rows if name in read_experiments() else benchmark_rows)(name)
    lines = header, ["---"] * len(header), *rows
    return "".join(f"| {' | '.join(map(as_text, line))} |\n" for line in lines)


def with_current_tables(page: str) -> str:
    # Without a blank line after it, a table would take in the next sentence.
    return MARKED.sub(lambda found: f"{found[1]}\n{table(found[2])}\n", page).rstrip() + "\n"


def draw_concept() -> Figure:
    random = np.random.default_rng(1)
    places = random.random((300, 2))
    edges = np.stack(kneighbors_graph(places, 6).nonzero())
    noisy = np.sin(5 * places[:, 0]) + 0.9 * random.normal(size=len(places))
    low = dfnets.filters.first_order_filter(0.9)
    signals = {
        "A noisy signal": noisy,
        "After a low-pass": low.apply(dfnets.laplacian(edges), noisy),
    }
    figure = Figure((10, 3.3), layout="constrained")
    *maps, curves = figure.subplots(1, 3)
    for axes, (title, signal) in zip(maps, signals.items(), strict=True):
        axes.add_collection(LineCollection(places[edges.T], colors="0.8", linewidths=0.6, zorder=0))
        axes.scatter(*places.T, c=signal, s=28, cmap="coolwarm", vmin=-1.2, vmax=1.2)
        axes.set(title=title)
        axes.set_axis_off()
    frequencies = np.linspace(0, 2, 300)
    curves.plot(
        frequencies, dfnets.Filter([], [0.5, -0.5]).response(frequencies), label="no feedback"
    )
    curves.plot(frequencies, low.response(frequencies), label="feedback, as used here")
    curves.set(title="Responses from two coefficients", xlabel="frequency", ylabel="gain")
    curves.legend()
    return figure


def draw_speed() -> Figure:
    _, *rows = headlines()
    figure = Figure((9, 0.9 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([f"{job} / {peer}" for job, peer, *_ in rows], [row[2] for row in rows])
    axes.bar_label(bars, [f"{row[2]:.1f}x" for row in rows], padding=3)
    axes.axvline(1, color="k", linewidth=0.8)
    axes.set(xlabel="times as fast as the quickest peer, on the CPU")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def rewrite() -> None:
    for path in DOCS.glob("*.md"):
        write_text(path, with_current_tables(path.read_text()))
    save_figure(draw_concept(), DOCS / "images/concept.png")
    save_figure(draw_speed(), DOCS / "images/speed.png")


if __name__ == "__main__":
    rewrite()
