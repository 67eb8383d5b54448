"""The files of Yang, Cohen and Salakhutdinov (2016): Cora, Citeseer, Pubmed and NELL."""

import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from dfnets._checks import one_of
from dfnets.data._dataset import NodeDataset, Split
from dfnets.data._download import data_root, fetch_missing

NAMES = ("cora", "citeseer", "pubmed", "nell")
_PARTS = ("x", "allx", "ally", "tx", "ty", "y", "graph", "test.index")
_CITATION_URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
_NELL_URL = "https://www.cs.cmu.edu/~zhiliny/data/nell_data.tar.gz"
_VALIDATION_NODES = 500


def read_planetoid(
    name: str, root: str | os.PathLike[str] | None = None, *, one_hot_relations: bool = True
) -> NodeDataset:
    """Reads a dataset with its public split, downloading the files that are missing.

    Args:
        name: "cora", "citeseer", "pubmed" or "nell".
        root: The folder that holds `<name>/`. Default: `DFNETS_DATA`, or the user's cache.
        one_hot_relations: Gives each of NELL's relation nodes, which have no features, a column of
            its own (Kipf and Welling 2017).
    """
    folder = data_root(root) / one_of("name", name, NAMES)
    prefix = "ind.nell.0.001" if name == "nell" else f"ind.{name}"
    paths = {part: folder / f"{prefix}.{part}" for part in _PARTS}
    url = _NELL_URL if name == "nell" else _CITATION_URL
    fetch_missing(folder, [path.name for path in paths.values()], url)

    _matrix(paths["x"])  # repeated in allx, but a damaged part means a damaged download
    leading, trailing = (_matrix(paths[part]) for part in ("allx", "tx"))
    one_hot = {part: _matrix(paths[part]) for part in ("ally", "ty", "y")}
    test = _test_nodes(paths["test.index"], leading.shape[0])
    edge_index, listed_nodes = _edges(paths["graph"])
    for part, shape, expected in [
        ("tx", trailing.shape, (len(test), leading.shape[1])),
        ("ally", one_hot["ally"].shape, (leading.shape[0], one_hot["y"].shape[1])),
        ("ty", one_hot["ty"].shape, (len(test), one_hot["y"].shape[1])),
    ]:
        if shape != expected:
            raise _damaged(paths[part], f"its shape is {shape}, but the others imply {expected}")
    num_nodes = max(leading.shape[0], int(test.max(initial=-1)) + 1, listed_nodes)
    described = np.concatenate([np.arange(leading.shape[0]), test])
    if num_nodes > len(described) + listed_nodes + _VALIDATION_NODES:
        raise _damaged(paths["test.index"], f"it names node {num_nodes - 1}, far beyond the graph")

    stacked = scipy.sparse.vstack([leading, trailing]).tocoo()
    features = scipy.sparse.csr_array(
        (stacked.data.astype(np.float32), (described[stacked.row], stacked.col)),
        (num_nodes, leading.shape[1]),
    )
    if name == "nell" and one_hot_relations:
        relations = np.setdiff1d(np.arange(num_nodes), described)
        identity = scipy.sparse.eye_array(num_nodes, dtype=np.float32, format="csc")[:, relations]
        features = scipy.sparse.hstack([features, identity], format="csr")
    labels = np.full(num_nodes, -1)
    classes = scipy.sparse.vstack([one_hot["ally"], one_hot["ty"]]).tocoo()
    labels[described[classes.row]] = classes.col

    trained = one_hot["y"].shape[0]
    validated = np.arange(trained, min(trained + _VALIDATION_NODES, leading.shape[0]))
    parts = (np.arange(min(trained, leading.shape[0])), validated, np.sort(test))
    split = Split(*(nodes[labels[nodes] >= 0] for nodes in parts))
    return NodeDataset(edge_index, features, labels, one_hot["y"].shape[1], split)


def _damaged(path: Path, cause: str) -> ValueError:
    return ValueError(f"{path} is damaged: {cause}; delete it to download it again.")


def _matrix(path: Path) -> scipy.sparse.csr_array:
    loaded = _read_pickle(path)
    if getattr(loaded, "ndim", None) != 2:
        raise _damaged(path, "it holds no matrix")
    matrix = scipy.sparse.csr_array(loaded)
    if not np.isfinite(matrix.data).all():
        raise _damaged(path, "it holds a value that is not finite")
    return matrix


def _test_nodes(path: Path, first: int) -> np.ndarray:
    nodes: dict[int, None] = {}
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not (text := line.strip()):
            continue
        if not text.isdecimal() or not first <= int(text) < 2**31 or int(text) in nodes:
            raise _damaged(path, f"line {number} is {text[:40]!r}, not a new node from {first} up")
        nodes[int(text)] = None
    return np.array(list(nodes), np.int64)


def _edges(path: Path) -> tuple[np.ndarray, int]:
    """The edges, and how many nodes they imply."""
    neighbours: Any = _read_pickle(path)
    try:
        pairs = [(node, other) for node, others in neighbours.items() for other in others]
        nodes = [*neighbours, *(other for _, other in pairs)]
    except (AttributeError, TypeError):
        raise _damaged(path, "it is not a dictionary of neighbour lists") from None
    if not all(type(node) is int and 0 <= node < len(nodes) + _VALIDATION_NODES for node in nodes):
        raise _damaged(path, "it names a node that is not a number from 0 to the size of the graph")
    return np.array(pairs, np.int64).reshape(-1, 2).T, max(nodes, default=-1) + 1


class _Record:
    """Stands in for a numpy or scipy class, since even those trust the state in a pickle."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Record):
    def build(self) -> np.ndarray:
        if self.state is None:  # protocol 5
            raw, dtype, shape, order = self.arguments
        else:
            _, shape, dtype, is_fortran, raw = self.state
            order = "F" if is_fortran else "C"
        kind = np.dtype(str(dtype.arguments[0])).newbyteorder(dtype.state[1])
        if kind.kind not in "biuf":
            raise ValueError(f"it holds an array of {kind}, not of numbers")
        raw = raw.encode("latin1") if isinstance(raw, str) else raw
        return np.frombuffer(raw, kind).reshape(shape, order=order).astype(kind.newbyteorder("="))


class _Csr(_Record):
    def build(self) -> scipy.sparse.csr_array:
        parts = tuple(self.state[name].build() for name in ("data", "indices", "indptr"))
        matrix = scipy.sparse.csr_array(parts, self.state["_shape"])
        matrix.check_format(full_check=True)
        return matrix


def _stand_in(module: str, name: str) -> Any:
    package = module.partition(".")[0]
    if package == "numpy" and name in ("_reconstruct", "_frombuffer"):
        return _Array
    if package == "numpy" and name in ("ndarray", "dtype"):
        return _Record
    if package == "scipy" and name in ("csr_matrix", "csr_array"):
        return _Csr
    if (module, name) == ("collections", "defaultdict"):
        return lambda *_: {}
    if package in ("builtins", "__builtin__") and name == "list":
        return _Record
    if package in ("builtins", "__builtin__") and name == "bytes":
        return lambda: b""
    if (module, name) == ("_codecs", "encode"):
        return lambda text, _: text
    raise ValueError(f"it asks for {module}.{name}, which a data file may not use")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _stand_in(module, name)


def _read_pickle(path: Path) -> Any:
    """Reads an array, a sparse matrix or a dictionary of lists, and runs no code from the file."""
    with open(path, "rb") as file:
        try:
            loaded = _Unpickler(file, encoding="latin1").load()
            return loaded.build() if isinstance(loaded, (_Array, _Csr)) else loaded
        except Exception as error:  # a damaged pickle can raise almost anything
            raise ValueError(
                f"{path} is not a Planetoid file ({error}); delete it to download it again."
            ) from None
