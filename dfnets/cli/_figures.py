"""What the commands that draw share."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dfnets._files import atomic_write

_MOST_EMBEDDED = 3000  # t-SNE is slow, and more points only hide one another


def project_to_plane(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the nodes, and their t-SNE."""
    from sklearn.manifold import TSNE

    shown = np.random.default_rng(0).permutation(len(embeddings))[:_MOST_EMBEDDED]
    rows = embeddings[shown]
    start = "pca" if rows.shape[1] > 1 and rows.std(0).any() else "random"
    return shown, TSNE(
        perplexity=min(30, len(shown) / 4), init=start, random_state=0
    ).fit_transform(rows)


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix.lstrip(".") or "png", dpi=100)
