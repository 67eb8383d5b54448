import gzip
import json
from pathlib import Path

import networkx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from dfnets.data import DataRecord, Files

PATH = scipy.sparse.csr_array(([0.5, 2, 3], ([0, 1, 2], [1, 2, 3])), (4, 4))
PAIRS, CLASSES = np.stack(PATH.nonzero()), np.array([0, 1, 0, 1])
X = np.array([[1, 0, 0], [0, 1, 0], [0, 1, 1], [1, 0, 1]], "f4")
NUMBERED = "id,topic\n0,a\n1,b\n2,a\n3,b\n"
CHAIN = "0 1\n1 2\n2 3\n"


def parts(prefix, matrix):
    matrix = scipy.sparse.csr_array(matrix)
    return {prefix + key: getattr(matrix, key) for key in ("data", "indices", "indptr", "shape")}


@pytest.mark.parametrize(
    "arrays",
    [
        {"edge_index": PAIRS, "x": X, "y": CLASSES},
        {"edges": PAIRS.T, "node_features": X, "node_labels": CLASSES},
        {"edge_index": PAIRS, "node_feat": X, "node_label": CLASSES[:, None]},
        {**parts("adj_", PATH), **parts("attr_", X), "labels": CLASSES, "more": np.array([{}])},
        {**parts("adj_matrix.", PATH), "attr_matrix": X, "labels": CLASSES},
    ],
)
def test_npz_layouts(arrays, read):
    np.savez("graph.npz", **arrays)
    data = read(Path("graph.npz"), None)
    assert data.edge_index.tolist() == PAIRS.tolist()
    assert data.features.tolist() == X.tolist()
    assert data.labels.tolist() == CLASSES.tolist()


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "mtx"])
@pytest.mark.parametrize(
    ("nodes", "ids"),
    [
        ("id,topic\n3,b\n0,a\n1,b\n2,a\n", "0123"),
        ("id,topic\n4,b\n1,a\n2,b\n3,a\n", "1234"),
        ("id,topic\nw,a\nx,b\ny,a\nz,b\n", "wxyz"),
    ],
)
def test_a_matrix_is_joined_to_its_nodes(form, nodes, ids, read):
    name = Path("g.mtx" if form == "mtx" else "g.npz")
    scipy.io.mmwrite(name, PATH) if form == "mtx" else scipy.sparse.save_npz(
        name, PATH.asformat(form)
    )
    data = read(name, nodes)
    assert (data.node_ids.tolist(), data.labels.tolist()) == (list(ids), CLASSES.tolist())
    assert (
        scipy.sparse.csr_array((data.edge_weight, tuple(data.edge_index)), (4, 4)) != PATH
    ).nnz == 0


@pytest.mark.parametrize(
    "name", ["x.npy", "x.npz", "x.mtx", "x.json", "rows.json", "x.txt", "x.csv"]
)
@pytest.mark.parametrize("is_mapped", [False, True])
def test_feature_files(name, is_mapped, read, monkeypatch):
    monkeypatch.setattr("dfnets.io._source._MAPPED_FROM", 1 if is_mapped else 2**24)
    np.save("x.npy", X)
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(X))
    scipy.io.mmwrite("x.mtx", scipy.sparse.csr_array(X))
    Path("x.json").write_text(json.dumps({"3": [2, 0, 0], "0": [0], "1": [1], "2": [1, 2]}))
    Path("rows.json").write_text("[[0], [1], [1, 2], [0, 2]]")
    np.savetxt("x.txt", X)
    Path("x.csv").write_text("u,id,v,w\n1,3,0,1\n1,0,0,0\n0,1,1,0\n0,2,1,1\n")
    assert read(CHAIN, NUMBERED, features=name).features.tolist() == X.tolist()


def test_rows_that_could_follow_two_orders_are_refused(read):
    np.save("x.npy", X)
    with pytest.raises(ValueError, match="the two differ"):
        read(CHAIN, "id,topic\n3,b\n0,a\n1,b\n2,a\n", features="x.npy")


@pytest.fixture
def graphml(read):
    graph = networkx.Graph()
    graph.add_nodes_from(
        (n, {"topic": "ab"[i % 2], "size": i}) for i, n in enumerate(["007", "7", "NA", "x"])
    )
    graph.add_edges_from([("007", "7", {"weight": 0.5}), ("7", "NA")])
    networkx.write_graphml(graph, "g.graphml")
    return Path("g.graphml")


def test_graphml_brings_its_own_nodes(graphml, read):
    data = read(graphml, None, label_column="topic")
    assert data.node_ids.tolist() == ["007", "7", "NA", "x"]
    assert (data.edge_index.tolist(), data.edge_weight.tolist()) == ([[0, 1], [1, 2]], [0.5, 1])
    assert (data.labels.tolist(), data.encoding[0]["name"]) == ([0, 1, 0, 1], "size")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('id="x"', 'id="7"', r"line \d+: the id '7' is empty or a duplicate"),
        ('target="NA"', 'target="q"', r"line \d+: the edge names the unknown node 'q'"),
        (">0.5<", ">-1<", r"line \d+: the weight -1 is negative"),
        (">0.5<", ">heavy<", r"line \d+: 'heavy' is not a finite number"),
        ("</graphml>", "", "not valid XML"),
        ("<graphml", '<!DOCTYPE g [<!ENTITY a "b">]><graphml', "entities are not read"),
    ],
)
def test_bad_graphml(old, new, message, graphml, read):
    graphml.write_text(graphml.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        read(graphml, None, label_column="topic")


BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.mtx", BANNER + "2000000000 2000000000 1\n1 2 1\n", "allow at most"),
        ("g.mtx", BANNER + "4 4 1000000000000\n1 2 1\n", "more than it can hold"),
        ("g.mtx", BANNER + "4 4 2\n1 2 1\n2 3 -1\n", "g.mtx, line 4: the weight -1"),
        ("g.mtx", BANNER + "4 4 2\n1 2 1\n2 9 1\n", "Line 4"),
        ("g.mtx", BANNER + "4 5 1\n1 2 1\n", "square"),
        ("g.npz", {"edge_index": [[0], [10**12]]}, "allow at most"),
        ("g.npz", {"edge_index": [[0], [4]], "x": X}, "edge 0: .0, 4. names an unknown node"),
        ("g.npz", {"edge_index": [[0.5], [1]]}, "must be integers"),
        ("g.npz", {**parts("adj_", PATH), "adj_shape": [10**12] * 2}, "allow at most"),
        ("g.npz", {**parts("adj_", PATH), "adj_indices": [1, 2, 9]}, "broken sparse"),
        ("g.npz", {"edge_index": PAIRS, "x": X - np.inf}, "row 0 from 0"),
        ("g.npz", {"other": X}, "it needs edge_index"),
        ("g.parquet", "source,target", "not a usable Parquet"),
        ("x.json", '{"0": [1000000000000]}', "allow at most"),
        ("x.json", '{"0": [1], "0": [2]}', "duplicate"),
        ("x.json", '{"0": [0.5]}', "whole numbers"),
        ("x.json", '{"9": [1]}', "'9' is unknown"),
        ("x.json", '{"0": [1],\n', "line 2"),
        ("x.json", '{"0": [1], "1": [4000000]}', "4,000,001 feature columns.*the stray number"),
        ("x.csv", "u,v\n0,1\n1,inf\n2,1\n3,4\n", "x.csv, line 3: 'inf'"),
        ("x.txt", "1 2\n3 4\n", "one row of features for each"),
    ],
)
def test_bad_files_are_refused_before_they_allocate(name, content, message, read):
    np.savez(name, **content) if isinstance(content, dict) else Path(name).write_text(content)
    files = {"edges": CHAIN, "features": name} if name[0] == "x" else {"edges": Path(name)}
    with pytest.raises(ValueError, match=message) as refusal:
        read(nodes=NUMBERED, **files)
    assert name in str(refusal.value)


def test_a_gzip_file_may_not_expand_without_end(read, monkeypatch):
    monkeypatch.setattr("dfnets.io._source.most_bytes", lambda: 1000)
    with pytest.raises(ValueError, match="expands to more"):
        read(gzip.compress(CHAIN.encode() * 100), NUMBERED)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            {
                "edges": "facebook_pages/facebook_edges.csv",
                "nodes": "facebook_pages/facebook_target.csv",
                "features": "facebook_pages/facebook.json",
                "label_column": "page_type",
                "ignore_columns": "page_name",
            },
            ["22,470", "170,823", "4,714", "ids: 'facebook_id'"],
        ),
        ({"edges": "gnn_benchmark/amazon_photo.npz"}, ["7,650", "119,081", "745"]),
        ({"edges": "heterophilous/actor.npz"}, ["7,600", "26,659", "3,648 train"]),
        ({"edges": "large/soc-Slashdot0902.txt.gz"}, ["82,168", "504,230"]),
        ({"edges": "matrix_market/karate.mtx"}, ["34;", "78 undirected"]),
        ({"edges": "polbooks/political-books-network.graphml"}, ["105;", "441 undirected"]),
    ],
)
def test_public_files_have_their_published_sizes(files, said, real_data):
    files = {key: real_data / name if "/" in name else name for key, name in files.items()}
    data = Files(**files, graph_columns=False)
    text = data.as_trained(DataRecord(), "inspect").describe()
    assert [part for part in said if part not in text] == []
