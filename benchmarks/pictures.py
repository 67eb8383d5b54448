"""Draws the manual's picture of a filter, and its chart of the first table in docs/speed.md."""

import re
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from sklearn.neighbors import kneighbors_graph

import dfnets
from dfnets._plots import save_figure

DOCS = Path(__file__).parents[1] / "docs"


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
    summary = (DOCS / "speed.md").read_text().split("\n## ")[0]
    rows = re.findall(r"^\| \[(.+?)\]\S+ \| (.+?) \| ([\d.]+)x \|", summary, re.M)
    figure = Figure((9, 0.9 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([f"{job} / {peer}" for job, peer, _ in rows], [float(row[2]) for row in rows])
    axes.bar_label(bars, [f"{row[2]}x" for row in rows], padding=3)
    axes.axvline(1, color="k", linewidth=0.8)
    axes.set(xlabel="times as fast, on two CPU cores")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    save_figure(draw_concept(), DOCS / "images/concept.png")
    save_figure(draw_speed(), DOCS / "images/speed.png")
