"""Saves figures."""

from pathlib import Path

from matplotlib.figure import Figure

from dfnets._files import atomic_write


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix.lstrip(".") or "png", dpi=100)
