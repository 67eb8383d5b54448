"""A plan is made once, stored, and then only applied."""

import re
import shlex
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

from dfnets.cli import main
from dfnets.data import DataRecord, Files
from dfnets.training import NodePredictor, read_checkpoint
from tests.cli.test_predict import predict
from tests.cli.test_trust import FILES

COUNT = 120
QUICK = "--compare=false", "--model.hidden_channels=[8]", "--model.trees=false"


def payments():
    random = np.random.default_rng(0)
    a, b = random.integers(COUNT, size=(2, 4 * COUNT))
    edges = pd.DataFrame({"payer": a, "payee": b, "amount": random.random(len(a)).round(3) + 1})
    y = np.arange(COUNT) % 2
    nodes = pd.DataFrame(
        {"id": range(COUNT), "y": y, "x": (y + random.normal(size=COUNT)).round(3)}
    )
    return edges, nodes.assign(active=random.random(COUNT) < 0.5)


def write(edges, nodes):
    edges.to_csv("edges.csv", index=False)
    nodes.to_csv("nodes.csv", index=False)


def dataset(edges="edges.csv", nodes="nodes.csv", **options):
    return Files(edges, nodes, label_column="y", **options).dataset


def advice(said, *names):
    """The options of these names, as a message prints them."""
    found = (re.search(rf"--data\.{name} ('[^']*'|[^\s,;]*[^\s,;.])", said)[0] for name in names)
    return shlex.split(" ".join(found))


def assert_same(first, second):
    for part in ("node_ids", "edge_index", "edge_weight", "labels"):
        np.testing.assert_array_equal(getattr(first, part), getattr(second, part))
    np.testing.assert_allclose(first.features, second.features, atol=1e-6)
    assert all(map(np.array_equal, first.split, second.split))


@pytest.mark.parametrize("graph_columns", [True, False])
def test_later_files_in_another_form_give_the_same_predictions(graph_columns, fit):
    edges, nodes = payments()
    write(edges.assign(memo=[f"m{n}" for n in edges.index]), nodes)
    fit("run", *FILES, *QUICK, f"--data.graph_columns={graph_columns}", config="files")
    before = predict()
    edges[["amount", "payee", "payer"]].assign(weight=9).to_csv(
        "e.txt", sep=";", decimal=",", index=False
    )
    edges.to_parquet("e.parquet")
    nodes.drop(columns="y").iloc[:, ::-1].assign(more=1).to_parquet("n.parquet")
    nodes.assign(active=nodes.active.astype(str).str.upper()).to_csv("n.tsv", sep="\t")
    nodes.to_excel("n.xlsx", index=False)
    for files in ("e.txt", "n.parquet"), ("e.parquet", "n.tsv"), ("edges.csv", "n.xlsx"):
        found = predict(f"--data.edges={files[0]}", f"--data.nodes={files[1]}")
        pd.testing.assert_frame_equal(found, before, atol=1e-5)
    model = NodePredictor.load_from_checkpoint("run/best.ckpt")
    found = model.predict(Files(edges.assign(weight=edges.amount), nodes))
    np.testing.assert_allclose(found.probabilities[:, 1], before.probability_1, atol=1e-5)


def test_the_plan_is_shown_stored_and_needs_its_columns(fit, capsys, refused):
    edges, nodes = payments()
    write(edges.rename(columns={"amount": "value"}), nodes.assign(same=1))
    assert main(["inspect", *FILES]) == 0
    shown = capsys.readouterr().out
    fit("run", *FILES, *QUICK, config="files", epochs=1)
    stored = read_checkpoint("run/best.ckpt")["dfnets"]["data"]["arguments"]
    expected = {"source_column": "payer", "target_column": "payee", "weight_column": "value"}
    expected |= {"id_column": "id", "task": "multiclass"}
    assert stored.items() >= (expected | {"edge_header": True, "edge_separator": ","}).items()
    config = yaml.safe_load(Path("run/config.yaml").read_text())["data"]["init_args"]
    assert config | {"edges": None, "nodes": None} == stored | {"edges": None, "nodes": None}
    assert stored["node_columns"] == {"x": "number", "active": "category", "same": "constant"}
    assert all(f"{name}: {value}" in shown for name, value in expected.items())
    for changed, name in (edges, "value"), (edges.rename(columns={"payer": "from"}), "payer"):
        write(changed, nodes)
        assert f"no column {name!r}" in refused("predict", "--ckpt_path=run/best.ckpt")


@pytest.mark.parametrize("separator", ["\t", "|", ";"])
def test_names_and_options_stay_text_through_the_config_and_the_checkpoint(separator, fit):
    edges, nodes = payments()
    names = ["no", "1e3", "a.b", "null", "Q1: x", "😀", "[z]", "007", "class_path", "~", "items"]
    random = np.random.default_rng(1)
    nodes = nodes.assign(**{name: random.normal(size=COUNT).round(2) for name in names})
    nodes["010"] = np.array(["00", "0", "1"])[nodes.id % 3]
    edges.set_axis(["on", "1.0", "1e2"], axis=1).to_csv("edges.csv", sep=separator, index=False)
    nodes.to_csv("nodes.csv", sep=separator, index=False)
    options = "--data.label_column=010", "--data.missing_labels=[00]", "--data.weight_column=3"
    stated = f"--data.edge_separator={separator}", "--data.node_columns={y: category, no: ignored}"
    stated += ("--data.edge_header=true",)
    first = fit("run", *FILES[:2], *QUICK, *options, *stated, config="files", epochs=2)
    assert list(predict())[2:] == ["probability_0", "probability_1"]
    assert fit("again", config="run/config.yaml", epochs=2)["val_loss"] == first["val_loss"]
    assert (
        fit("run", "--ckpt_path=run/last.ckpt", config="run/config.yaml", epochs=4)["epochs"] == 4
    )


@pytest.mark.parametrize("label", ["007", "no", "1.10", "1e3", "2020-01-01", "'null'"])
def test_names_in_a_config_file_stay_as_they_are_written(label, fit):
    edges, nodes = payments()
    name, noise = label.strip("'"), np.random.default_rng(1).normal(size=(3, COUNT)).round(2)
    nodes = nodes[["id"]].assign(**dict(zip(["on", "0.50", "null"], noise, strict=True)))
    nodes[name] = np.array(["00", "0", "1"])[nodes.id % 3]
    edges.iloc[:, :2].to_csv("edges.csv", index=False)
    nodes.to_csv("nodes.csv", index=False)
    own = f"label_column: {label}, missing_labels: [00], node_columns: {{on: ignored}}"
    own += ", edges: edges.csv, nodes: nodes.csv, feature_columns: [0.50], id_column: id"
    own += "" if name == "null" else ", ignore_columns: 'null'"
    Path("own.yaml").write_text(f"data:\n  class_path: Files\n  init_args: {{{own}}}\n")
    first = fit("run", "--compare=false", config="own.yaml", epochs=2)
    for options in ([], ["--config=own.yaml"], ["--config=run/config.yaml"]):
        assert list(predict("--labels", *options))[-2:] == ["probability_0", "probability_1"]
    again = fit("again", config="run/config.yaml", epochs=2)
    assert again["val_loss"] == first["val_loss"]
    stored = read_checkpoint("again/best.ckpt")["dfnets"]["data"]["arguments"]
    assert stored == read_checkpoint("run/best.ckpt")["dfnets"]["data"]["arguments"]


def test_a_plan_makes_the_same_plan_and_dataset():
    edges, nodes = payments()
    edges.to_csv("edges.csv", header=False, index=False, sep=" ")
    nodes.to_csv("nodes.csv", sep=";", index=False)
    first = dataset()
    second = Files("edges.csv", "nodes.csv", **first.plan).dataset
    assert_same(first, second)
    assert second.plan == first.plan


@pytest.mark.parametrize("table", [pd.DataFrame, pa.Table.from_pandas])
def test_tables_in_memory_give_what_their_files_do(table):
    edges, nodes = payments()
    split = pd.DataFrame({"id": nodes.id, "split": ["train", "train", "val", "test"] * 30})
    more = nodes[["id", "x"]].rename(columns={"x": "z"})[::-1]
    write(edges, nodes)
    split.to_csv("split.csv", index=False)
    more.to_csv("more.csv", index=False)
    found = dataset(
        table(edges),
        table(nodes),
        split_file=table(split),
        features=table(more.reset_index(drop=True)),
    )
    assert_same(found, dataset(split_file="split.csv", features="more.csv"))


def test_a_table_of_features_is_read_by_its_names():
    edges, nodes = payments()
    features = pd.DataFrame({"a": nodes.x, "b": nodes.x**2, "copy": nodes.y})
    files = Files(edges, nodes[["id", "y"]], features, label_column="y", ignore_columns="copy")
    later = Files(edges, nodes[["id"]], features[["b", "a"]])
    found = later.as_trained(files.data_record(), "predict").dataset
    np.testing.assert_array_equal(found.features, files.dataset.features)


@pytest.mark.parametrize("has_header", [True, False])
def test_an_ignored_column_is_used_for_nothing(has_header):
    edges, nodes = payments()
    write(edges[["payer", "payee"]], nodes)
    without = dataset()
    edges.assign(amount=1 + nodes.y[edges.payer].to_numpy()).rename(
        columns={"amount": "value"}
    ).to_csv("edges.csv", index=False, header=has_header)
    nodes.assign(split="train").to_csv("nodes.csv", index=False)
    assert_same(dataset(ignore_columns=["value" if has_header else "column 3", "split"]), without)
    with pytest.raises(ValueError, match="both the weight and ignored"):
        dataset(weight_column=3, ignore_columns="value" if has_header else "column 3")
    with pytest.raises(ValueError, match="no column 'vlaue'"):
        dataset(ignore_columns="vlaue")


@pytest.mark.parametrize("ends", [["u", "v"], ["node1", "node2"], ["payer", "payee"]])
def test_only_its_own_name_makes_a_column_the_weight(ends):
    edges, nodes = payments()
    assert dataset(edges.set_axis([*ends, "cost"], axis=1), nodes).edge_weight is None
    assert dataset(edges.set_axis([*ends, "value"], axis=1), nodes).edge_weight is not None


@pytest.mark.parametrize("more", [[], ["--data.ignore_columns=week"]])
def test_a_split_by_time_asks_for_the_edges_time(more, refused):
    edges, nodes = payments()
    edges = edges[["payer", "payee"]].assign(week=edges.index % 14)
    write(edges, nodes.assign(signup_week=nodes.id // 2 % 10))
    command = "inspect", *FILES, "--data.split_by=signup_week", *more
    assert main([*command, *advice(refused(*command), "time_column")]) == 0
    options = {"split_by": "signup_week", "ignore_columns": ["week"] * len(more)}
    data = Files("edges.csv", "nodes.csv", label_column="y", time_column="week", **options)
    is_early = (edges.week <= 5) & (edges[["payer", "payee"]] // 2 % 10 <= 5).all(axis=1)
    assert (
        data.during("train").dataset.edge_index.T.tolist()
        == edges[is_early].iloc[:, :2].to_numpy().tolist()
    )
    assert any("week" in name for name in data.prepared_graph().feature_names()) == (not more)


def with_gaps(values):
    return values.where(np.arange(COUNT) % 50 > 0)


@pytest.mark.parametrize(
    ("label", "copy"),
    [
        (lambda n: n.y, lambda y: y.map({0: "no", 1: "yes"})),
        (lambda n: n.id % 4, lambda y: with_gaps(7 - y)),
        (lambda n: n.id % 4, lambda y: (y == 2).astype(int)),
        (lambda n: n.x**3 + n.id / 7, lambda y: with_gaps(1.2 * y)),
        (lambda n: n.id / 7 + 1, np.log),
    ],
)
@pytest.mark.parametrize("is_in_matrix", [False, True])
def test_a_copy_of_the_label_is_refused_until_it_is_dropped_or_trusted(label, copy, is_in_matrix):
    edges, nodes = payments()
    nodes = nodes.assign(y=label(nodes))
    options, name = {"graph_columns": False}, "twin"
    if is_in_matrix:
        values = copy(nodes.y).replace({"no": 0, "yes": 1}).astype(float)
        np.save("x.npy", np.c_[np.random.default_rng(1).normal(size=(COUNT, 30)), values])
        options, name = options | {"features": "x.npy"}, "feature 30"
    else:
        nodes["twin"] = copy(nodes.y)
    with pytest.raises(ValueError, match=f"'{name}' gives the label away, being a copy"):
        dataset(edges, nodes, **options)
    with pytest.warns(UserWarning, match="fit will refuse"):
        Files(edges, nodes, label_column="y", **options).as_trained(DataRecord(), "inspect")
    with warnings.catch_warnings(action="error"):
        dataset(edges, nodes, **options, trusted_columns=name)
        if not is_in_matrix:
            dataset(edges, nodes, **options, ignore_columns=name)


def test_ratings_beside_a_table_of_users_are_advised_to_be_bipartite(refused, capsys):
    Path("edges.csv").write_text("".join(f"{n % 20} {n % 47} {n % 5 + 1}\n" for n in range(200)))
    payments()[1][:20].to_csv("nodes.csv", index=False)
    assert main(["inspect", *FILES, *advice(refused("inspect", *FILES), "bipartite")]) == 0
    assert "Nodes:      67;" in capsys.readouterr().out


def test_routes_without_a_header_are_not_read_as_airlines_and_their_numbers(refused):
    rows = ((n % 9, n * 7 % 31, (n * 7 + 1 + n % 5) % 31) for n in range(300))
    Path("e").write_text("".join(f"L{k},{k},P{a},{a + 50},P{b},{b + 50},0\n" for k, a, b in rows))
    said = refused("inspect", "--data.edges=e")
    assert advice(said, "source_column", "target_column")[1::2] == ["3", "5"]
    assert re.search(r"5  column 5  P1, P9", said)


@pytest.mark.parametrize(
    ("topics", "filler"),
    [(("足球", "音乐"), "今天我们讨论{}的新闻{}"), (("खेल", "संगीत"), "आज की {} खबर {}")],
)
def test_words_are_found_in_any_script(topics, filler):
    edges, nodes = payments()
    about = [filler.format(topics[y], chr(0x4E00 + n) * 2) for n, y in enumerate(nodes.y)]
    with pytest.warns(UserWarning, match="'about' gives the label away, or nearly"):
        graph = Files(edges, nodes.assign(about=about), label_column="y").prepared_graph()
    column = graph.feature_names().index(f"about has {topics[1]}")
    features = graph.features().to_dense()
    assert ((features[:, column] > 0).numpy() == nodes.y).all()


def test_a_databases_gap_is_no_class_and_booleans_have_one_spelling():
    edges, nodes = payments()
    labels = ["<null>", "(null)", "TRUE", "False", "True", "FALSE"] * 20
    data = dataset(
        edges, nodes.assign(y=labels, active=labels[1:] + labels[:1]), trusted_columns="active"
    )
    assert (data.class_names, data.labelled.sum()) == (["FALSE", "True"], 80)
    assert data.encoding[1]["values"] == ["(null)", "<null>", "False", "TRUE"]


def test_a_model_that_knows_nodes_by_their_neighbours_refuses_another_graph():
    edges, nodes = payments()
    options = {"label_column": "y", "graph_columns": False}
    record = Files(edges, nodes[["id", "y"]], **options).data_record()
    Files(edges[100:], nodes[["id"]]).as_trained(record, "predict")
    with pytest.raises(ValueError, match="train a model on this graph"):
        Files(edges.assign(payer=(edges.payer + 1) % COUNT), nodes).as_trained(record, "predict")


def test_a_gap_in_the_first_row_makes_it_no_header(refused):
    Path("e").write_text(",2,30\n1,2,40\n1,3,50\n")
    assert "line 1: 'column 1' is empty" in refused("inspect", "--data.edges=e")


@pytest.mark.parametrize(
    ("header", "ends"),
    [
        (["child", "parent", "cost"], ("parent", "child")),
        (["item", "user", "cost"], ("item", "user")),
        (["who", "whom", "cost"], ("who", "whom")),
    ],
)
def test_a_run_without_a_plan_keeps_the_ends_and_the_weight_that_it_had(header, ends):
    edges, nodes = payments()
    write(edges.assign(amount=edges.index % COUNT + 1).set_axis(header, axis=1), nodes)
    typed = {"label_column": "y", "graph_columns": False, "directed": True}
    then = dict(zip(("source_column", "target_column"), ends, strict=True))
    run = Files("edges.csv", "nodes.csv", **typed, **then, weight_column="cost", bipartite=False)
    record = run.data_record()._replace(source={"name": "Files", "arguments": typed})
    assert_same(
        Files("edges.csv", "nodes.csv", **typed).as_trained(record, "resume").dataset, run.dataset
    )


def test_the_index_that_pandas_writes_beside_the_edges_is_no_feature():
    edges, nodes = payments()
    write(edges, nodes)
    edges.to_csv("indexed.csv")
    assert_same(dataset("indexed.csv"), dataset())
