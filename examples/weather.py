"""Fills in the temperatures of weather stations that are withheld, from the others.

    python -m examples.weather [molene.npz]

The file has 744 hourly `temperature`s and the place `xyz` of 37 stations in Brittany (the Molene
dataset, by Météo-France and Girault 2015).
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist

import dfnets
from dfnets.data import data_root

NEIGHBOURS, FOLDS = 5, 5


def fill(temperatures: np.ndarray, distances: np.ndarray) -> dict[str, np.ndarray]:
    """Withholds each fifth of the stations in turn, and estimates them in two ways."""
    stations = np.arange(len(distances))
    nearest = distances.argsort(1)[:, 1 : NEIGHBOURS + 1]
    edge_index = np.stack([stations.repeat(NEIGHBOURS), nearest.ravel()])
    operator = dfnets.laplacian(edge_index, 1 / distances[tuple(edge_index)], normalization=None)
    inpainted, copied = np.empty_like(temperatures), np.empty_like(temperatures)
    for fold in range(FOLDS):
        known = stations % FOLDS != fold
        inpainted[~known] = dfnets.filters.inpaint(operator, temperatures, known).signal[~known]
        copied[~known] = temperatures[known][distances[~known][:, known].argmin(1)]
    return {"inpainting": inpainted, "nearest station": copied}


def main(path: Path, picture: Path = Path("weather.png")) -> dict[str, float]:
    """Prints and returns each way's root mean squared error, and draws a typical station."""
    with np.load(path) as data:
        measured, places, names = data["temperature"] - 273.15, data["xyz"][:, :2], data["names"]
    estimates = fill(measured, cdist(places, places))
    squares = {name: ((found - measured) ** 2).mean(1) for name, found in estimates.items()}
    errors = {name: float(np.sqrt(values.mean())) for name, values in squares.items()}
    typical = squares["inpainting"].argsort()[len(measured) // 2]

    figure = Figure((9, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(measured[typical, :168], "k", label="measured")
    for name, found in estimates.items():
        axes.plot(found[typical, :168], linewidth=1, label=name)
        print(f"{name}: off by {errors[name]:.2f} °C")
    axes.set(title=f"{names[typical].title()}, withheld", xlabel="hour", ylabel="°C")
    axes.legend()
    figure.savefig(picture, dpi=90)
    return errors


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else data_root() / "signals/molene.npz")
