"""Files that can be taken for something else are read rightly, or refused with the cause."""

import gzip
import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from dfnets.data import DataRecord, Files

COUNT = 30
TOPICS = ["news", "sport", "arts"]
ORDER = np.random.default_rng(0).permutation(COUNT)
EDGES = pd.DataFrame(
    [(node, (node + step) % COUNT) for step in (3, 6) for node in range(COUNT)],
    columns=["source", "target"],
)
NODES = pd.DataFrame({"id": ORDER, "topic": [TOPICS[n % 3] for n in ORDER], "score": ORDER % 7 / 2})
GRAPH = nx.Graph(EDGES.to_numpy().tolist())
MATRIX = nx.to_scipy_sparse_array(GRAPH, range(COUNT))
PAIRS = {frozenset(pair) for pair in GRAPH.edges}


def csv(frame, **options):
    return frame.to_csv(**{"index": False, **options})


def assert_clean(data, first=0):
    """Every edge is there, and joins two nodes of one topic."""
    ids = np.array([int(float(name)) - first for name in data.node_ids])
    assert {frozenset(pair) for pair in ids[data.edge_index].T.tolist()} == PAIRS
    assert [data.class_names[label] for label in data.labels] == [TOPICS[n % 3] for n in ids]


READ = {
    "frame.csv": lambda path: EDGES.to_csv(path),
    "indexed.csv": lambda path: EDGES.to_csv(path, header=False),
    "bare.csv": lambda path: EDGES.to_csv(path, index=False, header=False),
    "frame.tsv.gz": lambda path: EDGES.to_csv(path, sep="\t"),
    "floats.csv": lambda path: EDGES.astype(float).to_csv(path, index=False),
    "frame.parquet": lambda path: EDGES.to_parquet(path),
    "indexed.parquet": lambda path: EDGES.set_index("source").to_parquet(path),
    "frame.xlsx": lambda path: EDGES.to_excel(path),
    "workbook.csv": lambda path: EDGES.to_excel(open(path, "wb"), engine="openpyxl"),  # noqa: SIM115
    "parquet.csv": lambda path: EDGES.to_parquet(path),
    "attributes.txt": lambda path: nx.write_edgelist(GRAPH, path),
    "plain.txt": lambda path: nx.write_edgelist(GRAPH, path, data=False),
    "weighted.txt": lambda path: nx.write_weighted_edgelist(GRAPH, path),
    "graph.graphml": lambda path: nx.write_graphml(GRAPH, path),
    "graphml.txt": lambda path: nx.write_graphml(GRAPH, path),
    "savetxt.txt": lambda path: np.savetxt(path, EDGES),
    "matrix.npz": lambda path: scipy.sparse.save_npz(path, MATRIX),
    "coo.npz": lambda path: scipy.sparse.save_npz(path, MATRIX.tocoo()),
    "matrix.mtx": lambda path: scipy.io.mmwrite(path, MATRIX),
    "dense.mtx": lambda path: scipy.io.mmwrite(path, MATRIX.toarray()),
}
REFUSED = {
    "frame.json": (lambda path: EDGES.to_json(path), "json"),
    "frame.html": (lambda path: EDGES.to_html(path), "HTML"),
    "frame.feather": (lambda path: EDGES.to_feather(path), "is binary"),
    "frame.dta": (lambda path: EDGES.to_stata(path), "is binary"),
    "frame.pkl": (lambda path: EDGES.to_pickle(path), "is binary"),
    "frame.zip": (lambda path: EDGES.to_csv(path), "is binary.*unpack it"),
    "frame.bz2": (lambda path: EDGES.to_csv(path), "is binary.*unpack it"),
    "graph.gml": (lambda path: nx.write_gml(GRAPH, path), "GML"),
    "graph.gexf": (lambda path: nx.write_gexf(GRAPH, path), "XML"),
    "graph.net": (lambda path: nx.write_pajek(GRAPH, path), "Pajek"),
    "graph.adjlist": (lambda path: nx.write_adjlist(GRAPH, path), "adjacency list"),
    "multiline.txt": (lambda path: nx.write_multiline_adjlist(GRAPH, path), "adjacency list"),
    "graph.g6": (lambda path: nx.write_graph6(GRAPH, path), "one column"),
    "links.json": (lambda path: path.write_text(json.dumps(nx.adjacency_data(GRAPH))), "json"),
    "matrix.mat": (lambda path: scipy.io.savemat(path, {"A": MATRIX}), "is binary"),
    "matrix.hb": (lambda path: scipy.io.hb_write(path, MATRIX.tocsc() * 1.0), "number of values"),
    "matrix.txt": (lambda path: np.savetxt(path, MATRIX.toarray()), "adjacency matrix"),
    "matrix.csv": (lambda path: nx.to_pandas_adjacency(GRAPH).to_csv(path), "adjacency matrix"),
    "rows.csv": (lambda path: EDGES.T.to_csv(path, header=False, index=False), "row of sources"),
    "sized.txt": (
        lambda path: path.write_text("30 60\n" + csv(EDGES, header=False, sep=" ")),
        "sizes",
    ),
    "twice.csv": (lambda path: path.write_text(2 * csv(EDGES)), "repeats its header"),
}


@pytest.mark.parametrize("name", READ)
@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_graph_that_a_library_wrote_comes_back(name, is_mapped, read, monkeypatch):
    monkeypatch.setattr("dfnets.io._source._MAPPED_FROM", 1 if is_mapped else 2**24)
    READ[name](Path(name))
    first = int(name.endswith(".mtx"))
    assert_clean(read(Path(name), csv(NODES.assign(id=ORDER + first))), first)


@pytest.mark.parametrize("name", REFUSED)
def test_another_format_is_refused_by_its_name(name, read):
    write, cause = REFUSED[name]
    write(Path(name))
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read(Path(name), csv(NODES))


@pytest.mark.parametrize(
    "write",
    [
        lambda path: (
            NODES.astype({"id": float}).rename(columns={"id": "user"}).to_csv(path, index=False)
        ),
        lambda path: NODES.set_index("id").rename_axis(None).to_parquet(path),
        lambda path: NODES.set_index("id").rename_axis(None).to_csv(path),
        lambda path: (
            NODES.sort_values("id", ascending=False)
            .set_index(pd.RangeIndex(COUNT - 1, -1, -1))
            .drop(columns="id")
            .to_parquet(path)
        ),
        lambda path: NODES.assign(bio="one\ntwo\nthree; four").to_csv(path, index=False),
    ],
)
def test_rows_are_joined_by_their_ids(write, read):
    write(Path("table"))
    assert_clean(read(csv(EDGES), Path("table")))


def test_ids_spelled_otherwise_are_not_joined_by_position(read):
    padded = NODES.drop(columns="id").assign(user=[f"{node:03}" for node in ORDER])
    with pytest.raises(ValueError, match="'user' numbers the nodes, but not in the order"):
        read(csv(EDGES), csv(padded))


def test_one_workbook_may_hold_both_tables(read):
    with pd.ExcelWriter("graph.xlsx") as book:
        NODES.to_excel(book, sheet_name="Nodes", index=False, startrow=2, startcol=1)
        EDGES.to_excel(book, sheet_name="Edges", index=False)
    assert_clean(read(Path("graph.xlsx"), Path("graph.xlsx")))
    Path("cut.xlsx").write_bytes(Path("graph.xlsx").read_bytes()[:900])
    with pytest.raises(ValueError, match=r"cut\.xlsx"):
        read(Path("cut.xlsx"))


def test_a_nearly_isolated_graph_is_doubted(read):
    with pytest.warns(UserWarning, match="joins only 2 of the 30 nodes"):
        read("0,3\n", csv(NODES))


def test_a_stray_quote_does_not_swallow_rows(read):
    notes = ["ok"] * 60
    notes[10], notes[50] = '"open', 'closed"'
    rows = (f"{s}\t{t}\t{note}\n" for (s, t), note in zip(EDGES.to_numpy(), notes, strict=True))
    with pytest.raises(ValueError, match="line 12: a quote opens here"):
        read("source\ttarget\tnote\n" + "".join(rows), csv(NODES))


def test_a_nested_graph_is_not_dropped(read):
    inner = '<graph><node id="a"/><node id="b"/><edge source="a" target="b"/></graph>'
    Path("g").write_text(f'<graphml><graph><node id="group">{inner}</node></graph></graphml>')
    data = Files("g").as_trained(DataRecord(), "inspect").dataset
    assert (data.node_ids.tolist(), data.edge_index.tolist()) == (["group", "a", "b"], [[1], [2]])


def test_spelled_gaps_are_no_class_unless_asked(read):
    nodes = csv(NODES.assign(topic=NODES.topic.where(ORDER % 2 == 0, "NA")))
    data = read(csv(EDGES), nodes)
    assert (data.labelled.sum(), len(data.class_names)) == (15, 3)
    assert any("15 labels such as 'NA'" in note for note in data.notes)
    assert "NA" in read(csv(EDGES), nodes, missing_labels=[]).class_names


def test_minus_one_among_classes_is_unlabelled_or_asked_about(read):
    nodes = csv(NODES.assign(topic=ORDER % 4 - 1))
    assert read(csv(EDGES), nodes).class_names == ["0", "1", "2"]
    assert read(csv(EDGES), nodes, missing_labels=[]).class_names == ["0", "1", "2", "-1"]
    nodes = csv(NODES.assign(topic=ORDER % 3 - 1.0))
    with pytest.raises(ValueError, match=r"-1 in 'topic' could be a class.*missing_labels"):
        read(csv(EDGES), nodes)
    assert read(csv(EDGES), nodes, missing_labels=[-1]).labelled.sum() == 20
    assert read(csv(EDGES), nodes, missing_labels=[]).num_classes == 3


def test_a_name_with_a_semicolon_is_one_class(read):
    data = read(csv(EDGES), csv(NODES.replace("arts", "Arts; culture")))
    assert (data.task, data.class_names) == ("multiclass", ["Arts; culture", "news", "sport"])


def test_points_that_may_part_thousands_are_not_guessed(read):
    nodes = csv(NODES.assign(score=["950", "1.200", "2.500"] * 10), sep=";")
    with pytest.raises(ValueError, match=r"'score'.*decimal"):
        read(csv(EDGES), nodes)
    assert read(csv(EDGES), nodes, decimal=",").encoding[0]["shift"] == pytest.approx(1550)


def test_names_in_an_archive_are_trimmed_and_used(read):
    names = {"node_names": [f"n{node}\n" for node in range(COUNT)], "class_names": TOPICS}
    np.savez("graph", edge_index=EDGES.to_numpy().T, y=np.arange(COUNT) % 3, **names)
    data = read(Path("graph.npz"), None)
    assert (data.node_ids[1], data.class_names) == ("n1", TOPICS)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_past_the_limit_is_refused_unread(pack, read, monkeypatch):
    monkeypatch.setattr("dfnets.io._source.most_bytes", lambda: 10_000)
    with pytest.raises(ValueError, match="expands to more than"):
        read(pack(b"0,1\n" * 10_000))


def test_labels_that_would_fill_memory_are_refused(read, monkeypatch):
    monkeypatch.setattr("dfnets.data._label_columns._FREE_CELLS", 0)
    tags = pd.DataFrame({"id": range(400), "topic": [f"t{n % 99}|t{n % 97}" for n in range(400)]})
    with pytest.raises(ValueError, match="keep only the commonest labels"):
        read(csv(pd.DataFrame({"source": range(399), "target": range(1, 400)})), csv(tags))


def test_inspect_says_when_direction_is_dropped(read):
    both_ways = pd.concat([EDGES, EDGES.rename(columns={"source": "target", "target": "source"})])

    def said(edges, **options):
        edges.to_csv("edges.csv")
        return Files("edges.csv", **options).as_trained(DataRecord(), "inspect").describe()

    assert "dropped, though 60 edges go one way" in said(EDGES)
    assert "Direction" not in said(both_ways) + said(EDGES, directed=True)
    assert "60 listed both ways; 0 duplicates" in said(both_ways)
