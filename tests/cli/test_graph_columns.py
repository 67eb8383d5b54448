"""The columns that are made from the graph, the trees that read them, and the split by time."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from dfnets.cli import main
from dfnets.data import Files
from dfnets.predict import plan_trees
from dfnets.training import NodePredictor, read_checkpoint
from tests.cli.test_predict import SAMPLES, predict
from tests.cli.test_trust import FILES

COUNT = 500
QUICK = "--compare=false", "--model.hidden_channels=[16]"
PARTS = np.array(["train", "train", "train", "val", "test"])[np.arange(COUNT) // 2 % 5]


def communities(seed=0, count=COUNT):
    """Nine edges in ten join nodes of one class. The amounts and the column `x` are noise."""
    random = np.random.default_rng(seed)
    y, (a, b) = random.permutation(count) % 2, random.integers(count, size=(2, 8 * count))
    kept = (y[a] == y[b]) | (random.random(len(a)) < 0.1)
    edges = pd.DataFrame({"source": a, "target": b, "amount": random.normal(size=len(a))})[kept]
    return edges, pd.DataFrame({"id": range(count), "y": y, "x": random.normal(size=count)})


def write(edges, nodes):
    edges.to_csv("edges.csv", index=False)
    nodes.to_csv("nodes.csv", index=False)


def columns(**options):
    """All that the trees read, by name."""
    graph = Files("edges.csv", "nodes.csv", label_column="y", **options).prepared_graph()
    trees, _ = plan_trees(graph)
    table = trees.table(graph, np.arange(graph.dataset.num_nodes))
    return pd.DataFrame(table, columns=trees.names(graph))


def test_edge_columns_are_those_of_a_groupby():
    edges, nodes = communities()
    edges = pd.concat([edges, edges[:300].assign(amount=np.nan), edges[:200]], ignore_index=True)
    edges["kind"] = np.array(["card", "cash"])[edges.index % 2]
    edges["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(edges.index * 37 % 999, "h")
    write(edges, nodes)
    found, hours = columns(), (edges.time - edges.time.min()).dt.total_seconds()
    edges = edges.assign(time=hours, card=edges.kind == "card")
    for side, end in {"in": "target", "out": "source"}.items():
        groups = edges.groupby(end)
        for name, expected in {
            "": groups.size(),
            "mean amount of ": groups.amount.mean(),
            "least amount of ": groups.amount.min(),
            "largest time of ": groups.time.max(),
            "spread of time of ": groups.time.std(ddof=0),
            "total kind = card of ": groups.card.sum(),
        }.items():
            made = found[f"{name}edges {side}"][expected.index]
            in_order = made.to_numpy()[expected.argsort()]
            assert np.diff(in_order).min() > -1e-5, name
            assert made.corr(expected) > 0.9, name


def test_neighbours_columns_are_those_of_a_groupby():
    edges, nodes = communities()
    write(edges, nodes.assign(split=PARTS))
    found, pairs = columns(), edges[edges.source != edges.target].to_numpy()[:, :2].astype(int)
    a, b = np.unique(np.r_[pairs, pairs[:, ::-1]], axis=0).T
    groups = found.x[b].groupby(a)
    expected = {"mean": groups.mean(), "least": groups.min(), "largest": groups.max()}
    for name, values in (expected | {"spread of": groups.std(ddof=0)}).items():
        np.testing.assert_allclose(found[f"neighbours' {name} x"][values.index], values, atol=1e-4)
    known = nodes.y.where(PARTS == "train")
    known = (known - known.mean())[b].groupby(a).mean().reindex(range(COUNT))
    others = PARTS != "train"
    np.testing.assert_allclose(found["known label 1 at one hop"][others], known[others], atol=1e-6)


@pytest.mark.parametrize("node", [0, 1, 12, 253])
def test_no_node_sees_its_own_label(node):
    edges, nodes = communities()
    edges = pd.concat([edges, pd.DataFrame({"source": [node], "target": [node]})])
    nodes = nodes.assign(split=PARTS)
    nodes.loc[COUNT] = COUNT, 1 - nodes.y[node], 0, "train"
    write(edges, nodes)
    before = columns()
    # A node that no edge touches keeps the mean label, which all columns are centred on.
    write(edges, nodes.assign(y=(nodes.y + nodes.id.isin([node, COUNT])) % 2))
    after = columns()
    pd.testing.assert_series_equal(after.loc[node], before.loc[node], atol=1e-6, rtol=0)
    changed = [name for name in after if not after[name].equals(before[name])]
    # The network could pass a neighbour's row back, so it gets none of these.
    assert changed == [name for name in after if name.startswith("known")] != []


def test_validation_and_test_labels_reach_no_input(fit):
    edges, nodes = communities()
    write(edges, nodes := nodes.assign(split=PARTS))
    before, metrics = columns(), fit("run", *FILES, *QUICK, config="files")
    assert metrics["trees_share"] > 0
    assert metrics["test_accuracy"] > 0.9
    predicted = predict()
    write(edges, nodes.assign(y=(nodes.y + (PARTS != "train")) % 2))
    pd.testing.assert_frame_equal(columns(), before, check_exact=True)
    pd.testing.assert_frame_equal(predict(), predicted, check_exact=True)
    write(edges, nodes.assign(y=(nodes.y + (PARTS == "test")) % 2))
    flipped = fit("flipped", *FILES, *QUICK, config="files")
    pd.testing.assert_frame_equal(predict(checkpoint="flipped/best.ckpt"), predicted)
    assert flipped["test_accuracy"] == pytest.approx(1 - metrics["test_accuracy"])


def test_random_labels_stay_at_chance(fit):
    edges, nodes = communities(count=2000)
    write(edges, nodes.assign(y=np.random.default_rng(1).permutation(nodes.y)))
    assert abs(fit("run", *FILES, *QUICK, config="files")["test_roc_auc"] - 0.5) < 0.09
    known = columns().filter(like="known").corrwith(pd.read_csv("nodes.csv").y)
    assert known.abs().max() < 0.08  # among the training nodes too


def test_signed_ratings_are_listed_learned_explained_and_made_for_new_nodes(fit, capsys, refused):
    edges, nodes = communities()
    edges = edges.assign(target=edges.target.to_numpy()[::-1]).rename(columns={"amount": "weight"})
    y = (edges.groupby("target").weight.min() < -1).reindex(nodes.id, fill_value=False)
    write(edges, nodes.assign(y=y))
    with pytest.warns(UserWarning, match="'least weight of edges in' gives the label away"):
        assert main(["inspect", *FILES]) == 0
    assert "spread of the edges' 'weight'" in capsys.readouterr().out
    assert "negative" in refused("inspect", *FILES, "--data.graph_columns=false")
    assert fit("run", *FILES, *QUICK, config="files")["test_accuracy"] > 0.95
    new = pd.DataFrame({"source": [1, 2, 1, 2], "target": [500, 500, 501, 501]})
    write(
        pd.concat([edges, new.assign(weight=[-3, 1, 1, 1])]),
        pd.concat([nodes, pd.DataFrame({"id": [500, 501], "x": 0})]).drop(columns="y"),
    )
    assert predict("--explain=500").prediction[-2:].tolist() == [True, False]
    assert (
        "least weight of edges in" in capsys.readouterr().out.split("Features\n")[1].split("\n")[0]
    )


def test_an_edge_column_can_be_ignored_and_is_then_not_needed(fit, refused):
    edges, nodes = communities()
    write(edges.assign(fee=edges.amount**2), nodes)
    fit("run", *FILES, *QUICK, "--data.ignore_columns=[fee]", config="files", epochs=1)
    write(edges, nodes)
    predict()
    write(edges.drop(columns="amount"), nodes)
    assert "no column 'amount'" in refused("predict", "--ckpt_path=run/best.ckpt")
    assert list(columns(graph_columns=False)) == ["x"]


@pytest.mark.parametrize("first_id", [0, COUNT], ids=["same ids", "other ids"])
def test_another_graph_is_refused_with_a_remedy_that_works(first_id, fit, refused):
    def write_graph(seed, first_id=0):
        edges, nodes = communities(seed)
        edges[["source", "target"]] += first_id
        write(edges, nodes.assign(id=nodes.id + first_id, x=nodes.x + 2 * nodes.y))
        return nodes.y

    write_graph(0)
    remedy = "--data.graph_columns", "false"
    fit("run", *FILES, *QUICK, config="files")
    fit("general", *FILES, *QUICK, *remedy, config="files", epochs=40)
    y = write_graph(1, first_id)
    for command in ("predict", "test"):
        assert " ".join(remedy) in refused(command, "--ckpt_path=run/best.ckpt")
    assert (predict(checkpoint="general/best.ckpt").prediction == y).mean() > 0.85


def test_a_model_of_an_npz_predicts_a_pyg_graph_alike(fit):
    edges, nodes = communities()
    ends, x = edges[["source", "target"]].to_numpy().T, nodes[["x"]].to_numpy(np.float32)
    np.savez("graph.npz", edge_index=ends, x=x, y=nodes.y)
    fit("run", "--data.edges=graph.npz", *QUICK, config="files")
    graph = Data(x=torch.tensor(x), edge_index=torch.tensor(ends))
    found = NodePredictor.load_from_checkpoint("run/best.ckpt").predict(graph)
    np.testing.assert_allclose(found.probabilities[:, 1], predict().probability_1, atol=1e-5)


@pytest.mark.parametrize(("shift", "trees"), [(0, True), (0, False), (-1, True)])
def test_a_target_that_is_never_negative_gets_no_negative_prediction(shift, trees, fit):
    edges, nodes = communities()
    write(edges, nodes.assign(y=nodes.x.clip(0) ** 3 + shift))
    fit("run", *FILES, *QUICK, f"--model.trees={trees}", config="files", epochs=20)
    least = predict().prediction.min()
    assert least < 0 if shift else least >= 0


def dated(seed=0):
    """Nodes join over 100 days. Edges come up to 60 days after their later end."""
    edges, nodes = communities(seed)
    day, start = np.arange(COUNT) * 37 % 100, pd.Timestamp("2024-01-01")
    later = np.maximum(day[edges.source], day[edges.target]) + np.arange(len(edges)) ** 2 % 61
    return (
        edges.assign(date=start + pd.to_timedelta(later, "D")),
        nodes.assign(joined=start + pd.to_timedelta(day, "D")),
    )


@pytest.mark.parametrize(("day", "kept"), [(59, "last"), (79, "best")])
def test_nothing_later_shapes_a_split_by_time(day, kept, fit):
    """Training ends with day 59, and validation, which picks the best weights, with day 79."""
    (edges, nodes), end = dated(), pd.Timestamp("2024-01-01") + pd.Timedelta(day, "D")
    options = *FILES, *QUICK, "--data.split_by=joined"
    write(edges, nodes)
    metrics, rows = fit("run", *options, config="files"), predict("--labels")
    spans = nodes.joined.dt.dayofyear.groupby(rows.split).agg(["min", "max"])
    assert spans.to_numpy().tolist() == [[81, 100], [1, 60], [61, 80]]
    chances = rows.probability_1.where(rows.label == 1, rows.probability_0)
    for split, loss in (-np.log(chances)).groupby(rows.split).mean().drop("train").items():
        assert metrics[f"{split}_loss"] == pytest.approx(loss, rel=1e-3)
    is_late, others = nodes.joined > end, dated(seed=1)[0].assign(amount=9)
    write(
        pd.concat([edges[edges.date <= end], others[others.date > end]]),
        nodes.assign(x=nodes.x + 3 * is_late, y=(nodes.y + is_late) % 2),
    )
    fit("other", *options, config="files")
    first, second = (read_checkpoint(f"{run}/{kept}.ckpt") for run in ("run", "other"))
    torch.testing.assert_close(first["state_dict"], second["state_dict"], rtol=0, atol=0)
    for key in ("schema", "trees", "calibration"):
        assert first["dfnets"][key] == second["dfnets"][key]


def test_a_split_by_time_resumes_is_compared_and_is_drawn(fit):
    write(*dated())
    fit("run", *FILES, QUICK[1], "--data.split_by=joined", config="files", epochs=2)
    assert fit("run", "--ckpt_path=run/last.ckpt", config="run/config.yaml")["graph_helped"]
    assert main(["plot", "run"]) == 0
    assert {"precision_recall", "calibration"} < {p.stem for p in Path("run/plots").iterdir()}


@pytest.mark.parametrize(
    ("of_edges", "of_nodes", "said"),
    [
        ({}, {"joined": ["soon", "late"] * 250}, "needs numbers or clear dates"),
        ({}, {"joined": [2020, 2021] * 250}, "has 2 different times"),
        ({}, {"joined": range(COUNT)}, "write both in one unit"),
        ({"timestamp": "2024-01-05"}, {}, "could say when an edge was made"),
    ],
)
def test_times_that_cannot_split_are_refused(of_edges, of_nodes, said, refused):
    edges, nodes = dated()
    write(edges.assign(**of_edges), nodes.assign(**of_nodes))
    assert said in refused("inspect", *FILES, "--data.split_by=joined")


@pytest.mark.parametrize(
    "cells",
    [
        lambda n: ["closed", "frozen", "void"][n % 3],
        lambda n: f"2024-{1 + n % 12:02}-{1 + n % 28:02}",
        lambda n: n,
        lambda n: f"chargeback w{n % 50} n{n}",
    ],
    ids=["status", "date", "number", "word"],
)
@pytest.mark.parametrize("classes", [2, 5])
def test_a_column_that_nearly_gives_the_label_away_gets_a_warning(cells, classes, recwarn):
    (edges, nodes), number = communities(), np.arange(COUNT)
    y = np.minimum(number % 5, classes - 1)
    usual = [f"note w{n % 50} n{n}" if " " in str(cells(0)) else "" for n in number]
    for is_marked, warns in ((y == 0) & (number % 100 > 0), True), (number % 7 == 0, False):
        recwarn.clear()
        write(edges, nodes.assign(y=y, hint=np.where(is_marked, [*map(cells, number)], usual)))
        assert main(["inspect", *FILES]) == 0
        assert any("'hint' gives the label away" in str(w.message) for w in recwarn) == warns


def test_format_5_keeps_its_graph_columns_and_trees():
    shutil.copytree(SAMPLES / "run-5", "run")
    found = predict("--data.edges=run/edges.csv", "--data.nodes=run/nodes.csv")
    expected = pd.read_csv("run/predictions.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)
