import os
import pickle

import numpy as np
import pytest
import scipy.sparse

import dfnets
from dfnets.data import Planetoid, normalize_rows, read_planetoid
from tests.data.files import write_planetoid


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_gaps_in_the_test_indices(protocol, tmp_path):
    write_planetoid(tmp_path, protocol=protocol)
    data = read_planetoid("cora", tmp_path)
    assert data.features.toarray().tolist() == [[1, 0], [0, 1], [1, 3], [0, 3], [0, 0], [5, 0]]
    assert data.labels.tolist() == [0, 1, -1, 0, -1, 1]
    assert [part.tolist() for part in data.split] == [[0], [1], [3, 5]]


def test_nell_gives_each_relation_node_a_column(tmp_path):
    write_planetoid(tmp_path, "nell")
    features = read_planetoid("nell", tmp_path).features.toarray()
    assert features[:, 2:].tolist() == [[0], [0], [0], [0], [1], [0]]


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "features", "split"),
    [
        ("cora", 2708, 5278, 1433, [140, 500, 1000]),
        ("citeseer", 3327, 4552, 3703, [120, 500, 1000]),
        ("pubmed", 19717, 44324, 500, [60, 500, 1000]),
        ("nell", 65755, 125775, 61278, None),
    ],
)
def test_the_real_datasets(name, nodes, edges, features, split, real_data):
    data = read_planetoid(name, real_data)
    assert data.features.shape == (nodes, features)
    assert dfnets.laplacian(data.edge_index, num_nodes=nodes).num_entries == 2 * edges + nodes
    sizes = [len(part) for part in data.split]
    assert sizes == (split or [105, sizes[1], 969])


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_runs_no_code(tmp_path):
    write_planetoid(tmp_path, graph=MakesAFolder(tmp_path / "made"))
    with pytest.raises(ValueError, match=r"ind\.cora\.graph .*mkdir"):
        read_planetoid("cora", tmp_path)
    assert not (tmp_path / "made").exists()


def out_of_range():
    matrix = scipy.sparse.csr_matrix(np.eye(2))
    matrix.indices[0] = 10**6
    return matrix


@pytest.mark.parametrize(
    ("part", "content"),
    [
        ("x", b"<!DOCTYPE html><html>Not found</html>"),
        ("allx", b"<!DOCTYPE html><html>Not found</html>"),
        ("allx", pickle.dumps(np.ones((3, 2)))[:-20]),
        ("allx", np.array([[None]])),
        ("allx", np.full((3, 2), np.nan)),
        ("tx", out_of_range()),
        ("ty", np.ones((5, 2))),
        ("graph", [1, 2]),
        ("graph", {0: [10**12]}),
        ("index", b"5\nthree\n"),
        ("index", b"5\n5\n"),
        ("index", b"5\n2000000000\n"),
    ],
)
def test_a_damaged_file_is_named_and_nothing_is_cached(part, content, tmp_path):
    folder = write_planetoid(tmp_path, **{part: content})
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ValueError, match=rf"{folder}.*\.{part} .*delete it"):
        read_planetoid("cora", tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_integer_rows_are_normalised(form):
    normalised = scipy.sparse.csr_array(normalize_rows(form(np.array([[1, 3], [0, 0]]))))
    assert normalised.toarray().tolist() == [[0.25, 0.75], [0, 0]]


def with_split(tmp_path, **arrays):
    write_planetoid(tmp_path)
    np.savez(tmp_path / "split.npz", **{"train_idx": [5, 0], "val_idx": [3]} | arrays)
    return Planetoid(root=str(tmp_path), split_file=str(tmp_path / "split.npz"))


def test_a_split_file_replaces_the_public_split(tmp_path):
    data = with_split(tmp_path, test_mask=np.arange(6) == 1)
    assert data.batch("train").labels.tolist() == [1, 0]
    assert data.batch("test").nodes.tolist() == [1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "neither test_idx nor test_mask"),
        ({"test_idx": [0]}, "node 0 is in both train and test"),
        ({"test_idx": [4]}, "node 4 has no label"),
        ({"test_idx": [-1]}, "node -1 does not exist"),
        ({"test_idx": [1, 1]}, "listed twice"),
        ({"test_idx": [1.5]}, "list of integers"),
        ({"test_mask": [True]}, "6 booleans"),
    ],
)
def test_a_bad_split_file_is_named(arrays, message, tmp_path):
    with pytest.raises(ValueError, match=rf"split\.npz.*{message}"):
        with_split(tmp_path, **arrays).batch("train")


def test_a_pickle_from_before_later_options_still_reads(tmp_path):
    write_planetoid(tmp_path)
    data = Planetoid(root=str(tmp_path))
    for name in ("_reading", "_adapted_to", "_one_hot_relations", "_validates_on_all"):
        del vars(data)[name]
    assert pickle.loads(pickle.dumps(data)).describe() == Planetoid(root=str(tmp_path)).describe()
