"""Link prediction on the graphs and files that could mislead it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from torch_geometric.data import Data

from dfnets.cli import main
from dfnets.data import Arrays, Files, HeldOutEdges
from dfnets.predict import top_links
from dfnets.training import LinkPredictor
from dfnets.training._link_examples import EDGE, Evaluation, training_examples
from dfnets.training._link_examples import RANDOM as RANDOM_PAIR
from tests.data.links import write_edges

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.integers(80, size=(320, 2)), columns=["source", "target"])
DEGREES = np.bincount(ROWS.to_numpy().ravel())
READS = pd.DataFrame(
    {"author": RANDOM.integers(40, size=300), "paper": RANDOM.integers(30, size=300)}
)


def trained(data, **settings):
    data = HeldOutEdges(data)
    model = LinkPredictor(data.num_features, **settings)
    trainer = Trainer(max_epochs=1, accelerator="cpu", barebones=True)
    trainer.fit(model, data)
    return model, data, trainer


def offered(data):
    """All the pairs that `--top` would list, were it long enough."""
    graph = HeldOutEdges(data).whole_graph()
    links = top_links(graph, graph.num_nodes, lambda columns: columns[:, 0])
    return set(zip(graph.ids[links.sources], graph.ids[links.targets], strict=True))


def pairs_in(rows):
    return set(map(tuple, rows.iloc[:, :2].astype(str).to_numpy()))


@pytest.mark.parametrize("least", [1e-30, 0])
def test_a_listed_pair_is_never_offered_however_light(least):
    rows = ROWS.assign(weight=np.where(ROWS.index % 3, 1, least))
    known = pairs_in(rows) | pairs_in(rows[["target", "source"]])
    others = {(str(u), str(v)) for u in range(80) for v in range(80) if u != v}
    assert offered(Files(rows)) == others - known


@pytest.mark.parametrize("has_kind", [False, True])
def test_an_item_without_edges_is_not_taken_for_a_user(has_kind):
    rows = pd.DataFrame(
        {"user": "u" + READS.author.astype(str), "item": "i" + READS.paper.astype(str)}
    )
    nodes = pd.DataFrame({"id": [*rows.user.unique(), *rows.item.unique(), "u-new", "i-new"]})
    nodes["size"] = np.random.default_rng(0).normal(size=len(nodes))
    data = Files(rows, nodes.assign(kind=nodes.id.str[0]) if has_kind else nodes)
    found = offered(data)
    assert {(source[0], target[0]) for source, target in found} == {("u", "i")}
    assert (("u-new", "i-new") in found) == has_kind
    assert ("2 nodes have no edge" in HeldOutEdges(data).describe()) != has_kind
    asked = HeldOutEdges(data).read_pairs(pd.DataFrame({"user": ["u-new"], "item": ["i-new"]}))
    assert asked.nodes.min() >= 0


def test_two_sets_train_only_on_pairs_of_a_source_and_a_target(monkeypatch):
    data, asked = HeldOutEdges(Files(READS, bipartite=True)), []
    monkeypatch.setattr(
        "dfnets.predict.PairColumns.chance_of_near",
        lambda self, pairs, columns: asked.append(pairs) or np.zeros(len(columns)),
    )
    training_examples(data, torch.device("cpu"))
    sources, targets = np.concatenate(asked, 1)
    assert data.link_graph().is_source[sources].all()
    assert data.link_graph().is_target[targets].all()


def test_a_later_reply_is_not_learned_from_but_is_predicted_on():
    rows = pd.DataFrame({"source": range(40), "target": range(1, 41), "time": range(40)})
    rows.loc[40] = 1, 0, 99
    data = HeldOutEdges(Files(rows, directed=True))
    assert [1, 0] not in data.link_graph().pairs_of(data.edge_split().train).T.tolist()
    assert data.whole_graph().matrix(np.arange(40))[1, 0]


@pytest.mark.parametrize(
    "column",
    [DEGREES, np.log1p(DEGREES), np.bincount(ROWS.target, minlength=80)],
    ids=["degree", "logarithm", "in-degree"],
)
def test_a_column_of_degrees_is_refused_until_it_is_dropped_or_trusted(column):
    nodes = pd.DataFrame({"id": range(80), "age": np.arange(80) % 7, "friends": column})
    with pytest.raises(ValueError, match="'friends' gives held-out edges away"):
        HeldOutEdges(Files(ROWS, nodes)).describe()
    with pytest.raises(ValueError, match="'feature 1' gives held-out edges away"):
        HeldOutEdges(Arrays(ROWS.to_numpy().T, nodes.to_numpy()[:, 1:])).describe()
    assert HeldOutEdges(Files(ROWS, nodes, ignore_columns="friends")).num_features == 1
    assert HeldOutEdges(Files(ROWS, nodes, trusted_columns="friends")).num_features == 2


def test_a_column_that_only_follows_the_degrees_is_warned_of():
    rank = DEGREES + np.random.default_rng(0).normal(0, 0.4, 80)
    with pytest.warns(UserWarning, match="'rank' follows the degrees"):
        HeldOutEdges(Files(ROWS, pd.DataFrame({"id": range(80), "rank": rank}))).describe()


@pytest.mark.parametrize(
    ("values", "width"), [([-1, 0, 1, 1], 3), (["red|blue", "red", "green|blue", "red"], 3)]
)
def test_nothing_is_asked_about_a_column_with_a_labels_name(values, width):
    nodes = pd.DataFrame({"id": range(80), "label": values * 20})
    assert HeldOutEdges(Files(ROWS, nodes)).num_features == width


def test_a_graph_with_few_non_edges_is_refused_before_training_or_finishes(fit, refused):
    complete = [(u, v) for u in range(20) for v in range(u)]
    assert "no non-edges" in refused("fit", "--config=links", write_edges(complete[3:]))
    assert not Path("runs").exists()
    assert "test_roc_auc" in fit("run", write_edges(complete[4:]), config="links", epochs=1)


@pytest.mark.parametrize("option", ["--data.self_loops=false", "--data.edge_columns={a: number}"])
def test_an_option_that_would_do_nothing_is_refused(option, refused):
    ROWS.assign(a=7).to_csv("edges.csv", index=False)
    said = refused("fit", "--config=links", "--data.edges=edges.csv", option)
    assert "omit" in said


def test_arrays_are_split_by_their_own_shares_and_seed():
    first, second = (
        HeldOutEdges(Arrays(ROWS.to_numpy().T, split_shares=(0.5, 0.5, 0), split_seed=seed))
        for seed in (0, 1)
    )
    assert not len(first.edge_split().test)
    assert list(first.edge_split().val) != list(second.edge_split().val)


@pytest.mark.parametrize("header", ["paper,author", "paper,writer", "Paper ID,author_id"])
def test_one_known_name_says_which_end_is_which(header):
    Path("pairs.csv").write_text(f"{header}\n2,1\n")
    pairs = HeldOutEdges(Files(READS, bipartite=True)).read_pairs("pairs.csv")
    assert pairs.spelled.tolist() == [["1"], ["2"]]


def test_predict_accounts_for_the_pairs_columns_and_gives_remedies_that_work(fit, refused, capsys):
    fit("run", write_edges(ROWS), config="links", epochs=1)
    command = "predict", "--ckpt_path=run/best.ckpt", "--pairs=pairs.csv"
    Path("pairs.csv").write_text("from,to,guess\n1,2,0\n")
    assert main(list(command)) == 0
    assert "ignored: 'guess'" in capsys.readouterr().out
    for text in ("a,b,c\n1,2,3\n", "1\n2\n"):
        Path("pairs.csv").write_text(text)
        assert "under the header source,target" in refused(*command)


def test_what_cannot_be_written_is_refused_before_scoring(fit, refused, monkeypatch):
    fit("run", write_edges(ROWS), config="links", epochs=1)
    monkeypatch.setattr("dfnets.training._link.top_links", None)
    assert "suffix" in refused("predict", "--ckpt_path=run/best.ckpt", "--output=links.json")
    monkeypatch.setattr("dfnets.training._link.free_bytes", lambda device: 1000)
    assert "--top 20 would list" in refused("predict", "--ckpt_path=run/best.ckpt")


def test_a_model_of_files_predicts_on_arrays_and_under_a_trainer():
    features = np.random.default_rng(0).normal(50, 9, (80, 3))
    np.save("x.npy", features)
    model, data, trainer = trained(Files(ROWS, features="x.npy"))
    [expected] = trainer.predict(model, data)
    graph = Data(torch.tensor(features), torch.tensor(ROWS.to_numpy().T))
    np.testing.assert_allclose(model.predict(graph).score, expected.score)


@pytest.mark.parametrize(
    ("column", "like", "dislike", "options"),
    [
        ("rating", 5, 1, {}),
        ("rating", 5, 1, {"use_weights": False}),
        ("rating", 1, -1, {"use_weights": False}),
        ("weight", 0.5, -9, {}),
        ("weight", 3, 2, {"min_rating": 2.5}),
        ("clicked", 1, 0, {"weight_column": "clicked"}),
    ],
)
def test_a_dislike_is_no_link_and_is_not_offered(column, like, dislike, options):
    is_liked = ROWS.index % 3 > 0
    data = Files(ROWS.assign(**{column: np.where(is_liked, like, dislike)}), **options)
    graph = HeldOutEdges(data).link_graph()
    likes = {frozenset(pair) for pair in pairs_in(ROWS[is_liked]) if len(set(pair)) == 2}
    assert set(map(frozenset, graph.ids[graph.edges].T)) == likes
    assert not offered(data) & pairs_in(ROWS)


def test_a_column_of_signs_is_asked_about_and_ratings_keep_their_threshold(fit, refused, capsys):
    ROWS.assign(label=ROWS.index % 2).to_csv("edges.csv", index=False)
    assert "--data.weight_column label" in refused(
        "fit", "--config=links", "--data.edges=edges.csv"
    )
    ROWS.assign(rating=1 + ROWS.index % 5).to_csv("edges.csv", index=False)
    fit("run", "--data.edges=edges.csv", config="links", epochs=1)
    assert main(["test", "--ckpt_path=run/best.ckpt"]) == 0
    ROWS.assign(rating=1 + ROWS.index % 4).to_csv("edges.csv", index=False)
    capsys.readouterr()
    assert main(["predict", "--ckpt_path=run/best.ckpt", "--top=1"]) == 0
    assert "--data.min_rating is 3.5, so 80 of the 320" in capsys.readouterr().out
    said = refused("fit", "--config=files", "--data.edges=edges.csv", "--data.min_rating=3")
    assert "for --config links" in said


def test_a_frame_is_read_as_it_was_given():
    nodes = pd.DataFrame({"id": range(80), "age": np.arange(80) % 7})
    data = HeldOutEdges(Files(ROWS, nodes))
    nodes["height"] = np.arange(80) % 11
    assert data.num_features == 1


def test_listed_links_come_back_as_pairs_though_their_ids_were_guarded(fit):
    fit("run", write_edges("@" + ROWS.astype(str)), config="links", epochs=1)
    command = ["predict", "--ckpt_path=run/best.ckpt"]
    assert main([*command, "--top=1", "--output=top.csv"]) == 0
    assert main([*command, "--pairs=top.csv"]) == 0
    listed, scored = pd.read_csv("top.csv"), pd.read_csv("predictions.csv")
    assert listed.source.str.startswith("'@").all()
    pd.testing.assert_frame_equal(scored, listed.drop(columns="rank"))


def test_a_node_whose_edges_are_all_hidden_does_not_give_them_away():
    # Of these random edges, many have a node that the list names nowhere else.
    rows = pd.DataFrame(np.random.default_rng(1).integers(4000, size=(2500, 2)))
    data = HeldOutEdges(Files(rows.set_axis(["source", "target"], axis=1)))
    examples = Evaluation(data, "test", torch.device("cpu")).examples
    edges, random = (examples.columns[examples.kinds == kind] for kind in (EDGE, RANDOM_PAIR))
    # So no column tells them from non-edges.
    assert (abs(edges.mean(0) - random.mean(0)) <= 0.35 * examples.columns.std(0)).all()
