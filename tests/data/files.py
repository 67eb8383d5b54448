"""Tiny datasets in the published formats."""

import collections
import pickle

import numpy as np
import scipy.sparse


def write_planetoid(root, name="cora", protocol=2, **parts):
    """By default: three leading nodes, and the test nodes 5 and 3."""
    graph = collections.defaultdict(list, {0: [1], 1: [0, 2], 2: [1, 3], 3: [2], 4: [5], 5: [4]})
    contents = {
        "x": scipy.sparse.csr_matrix(np.float32([[1, 0]])),
        "allx": scipy.sparse.csr_matrix(np.float32([[1, 0], [0, 1], [1, 3]])),
        "tx": scipy.sparse.csr_matrix(np.float32([[5, 0], [0, 3]])),
        "y": np.int32([[1, 0]]),
        "ally": np.int32([[1, 0], [0, 1], [0, 0]]),
        "ty": np.int32([[0, 1], [1, 0]]),
        "graph": graph,
        "index": b"5\n3\n",
    } | parts
    folder = root / name
    folder.mkdir(parents=True)
    prefix = "ind.nell.0.001" if name == "nell" else f"ind.{name}"
    for part, content in contents.items():
        raw = content if isinstance(content, bytes) else pickle.dumps(content, protocol)
        (folder / f"{prefix}.{part.replace('index', 'test.index')}").write_bytes(raw)
    return folder


def write_every_dataset(root):
    for name in ("cora", "citeseer", "pubmed", "nell"):
        write_planetoid(root, name)
    (root / "heterophilous").mkdir()
    masks = {
        f"{part}_masks": [np.arange(12) // 4 == i] * 10
        for i, part in enumerate(("train", "val", "test"))
    }
    arrays = {
        "node_features": np.eye(12),
        "node_labels": np.arange(12) % 2,
        "edges": np.arange(12).reshape(6, 2),
    }
    for name in ("minesweeper", "tolokers", "chameleon_filtered", "squirrel_filtered", "actor"):
        np.savez(root / "heterophilous" / name, **arrays, **masks)
