"""Link prediction, through the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dfnets.cli import main
from dfnets.training import LinkPredictor
from tests.data.links import write_communities, write_edges

SAMPLE = Path(__file__).parents[1] / "samples/run-6-links"
METRICS = ("roc_auc", "hits_at_100", "recall_at_20")


@pytest.fixture
def links(fit):
    def run(*options, folder="run", epochs=4):
        quick = "--model.batch_size=128", "--model.learning_rate=0.01"
        return fit(folder, *quick, *options, config="links", epochs=epochs)

    return run


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of a run on six communities, in which the node "lonely" has no edge."""
    folder = tmp_path_factory.mktemp("links")
    options = [*write_communities(folder), f"--trainer.default_root_dir={folder / 'run'}"]
    options += ["--trainer.max_epochs=4", "--model.batch_size=128"]
    assert main(["fit", "--config=links", *options]) == 0
    return folder


def predicted(folder, *options):
    assert main(["predict", f"--ckpt_path={folder}/run/best.ckpt", *options]) == 0
    return pd.read_csv("predictions.csv")


def scored(folder, text, *options):
    Path("pairs.csv").write_text(text)
    return predicted(folder, "--pairs=pairs.csv", *options)


def test_each_metric_stands_beside_a_heuristics_and_beats_it(trained, capsys):
    metrics = json.loads((trained / "run/metrics.json").read_text())
    assert metrics["test_roc_auc"] > 0.85
    assert all(metrics[f"test_{name}"] > metrics[f"baseline_test_{name}"] for name in METRICS)
    assert main(["test", f"--ckpt_path={trained}/run/best.ckpt"]) == 0
    said = capsys.readouterr().out
    assert "resource allocation" in said
    for name in METRICS:
        assert f"{name} {metrics[f'test_{name}']:.4g}" in said
        assert f"{name} {metrics[f'baseline_test_{name}']:.4g}" in said


@pytest.mark.parametrize("form", ["plain", "repeated", "directed", "timed", "bipartite"])
def test_random_edges_stay_at_chance(form, links):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(400, size=(2400, 2)), columns=["source", "target"])
    if form != "plain":  # every edge three times, and loops
        back = table.rename(columns={"source": "target", "target": "source"})
        loops = table[:50].assign(target=table.source[:50])
        table = pd.concat([table, table, table if form == "bipartite" else back, loops])
        table["weight"] = random.uniform(1, 5, len(table))
    if form == "timed":
        table["time"] = random.integers(1000, size=len(table))
    table.to_csv("edges.csv", index=False)
    options = [f"--data.{form}=true"] if form in ("directed", "bipartite") else []
    metrics = links("--data.edges=edges.csv", "--data.split_shares=[0.7,0.1,0.2]", *options)
    # With 480 edges and as many non-edges, the deviation of the ROC AUC is 0.019.
    assert metrics["test_roc_auc"] == pytest.approx(0.5, abs=0.06)
    assert metrics["test_recall_at_20"] < 0.1  # chance is 20 of 400


def test_a_pairs_score_depends_on_no_other_pair(trained):
    source, target = pd.read_csv(trained / "edges.csv").iloc[0]
    rows = ["n0,n6", "n0,n1", f"{source},{target}", "lonely,n12", "n6,n0", "n0,n0", "n0,n1"]
    together = scored(trained, "\n".join(["source,target", *rows]))
    assert list(together) == ["source", "target", "score"]
    assert list(together.source + "," + together.target) == rows
    alone = [scored(trained, row).score.item() for row in rows[:4]]
    assert list(together.score) == pytest.approx([*alone, alone[0], 0, alone[1]], rel=1e-9)
    assert alone[0] > alone[1]  # n0 and n6 are of one community


def test_the_order_of_rows_changes_no_score(trained):
    for name in ("edges", "nodes"):
        pd.read_csv(trained / f"{name}.csv")[::-1].to_csv(f"{name}.csv", index=False)
    pairs, files = "n0,n6\nn3,n4\n", ("--data.edges=edges.csv", "--data.nodes=nodes.csv")
    pd.testing.assert_frame_equal(scored(trained, pairs, *files), scored(trained, pairs))


def test_every_node_gets_its_best_new_links(trained):
    found, edges = predicted(trained, "--top=5"), pd.read_csv(trained / "edges.csv")
    assert list(found) == ["source", "target", "rank", "score"]
    assert list(found.source) == list(pd.read_csv(trained / "nodes.csv").id.repeat(5))
    assert list(found["rank"]) == [1, 2, 3, 4, 5] * 301
    assert (np.diff(found.score.to_numpy().reshape(-1, 5)) <= 0).all()
    pairs = {frozenset(pair) for pair in found[["source", "target"]].to_numpy()}
    assert not pairs & {frozenset(pair) for pair in edges.to_numpy()}
    assert (found.source != found.target).all()
    assert [int(node[1:]) % 6 for node in found.target[found.source == "lonely"]] == [0] * 5
    again = scored(trained, found[:50].to_csv(index=False))
    assert list(again.score) == pytest.approx(list(found.score[:50]), rel=1e-9)


def test_a_list_longer_than_the_graph_holds_all_new_links(links):
    links(write_edges([(node, (node + step) % 15) for node in range(15) for step in (1, 2)]))
    assert len(predicted(".", "--top=1000000000")) == 15 * 10


def test_two_sets_keep_their_ids_and_link_only_across(links):
    random = np.random.default_rng(0)
    users = random.integers(120, size=600)
    items = users % 4 + 4 * random.integers(15, size=600)
    metrics = links(write_edges(np.c_[users, items], ["user_id", "item_id"]))
    assert metrics["test_roc_auc"] > 0.8 > metrics["baseline_test_roc_auc"]
    found = predicted(".", "--top=2")
    assert set(found.source) == set(users)
    assert (found.source % 4 == found.target % 4).mean() > 0.9
    assert found.target.max() < 60
    asked = scored(".", f"item_id,user_id\n{found.target[0]},{found.source[0]}\n")
    assert asked.score[0] == pytest.approx(found.score[0])


def test_a_directed_model_learns_the_direction(links):
    random = np.random.default_rng(0)
    pairs = np.c_[random.integers(20, 200, 800), random.integers(20, size=800)]
    links(write_edges(pairs), "--data.directed=true")
    along, against = scored(".", "50,3\n3,50\n").score
    assert along > 5 * against


def test_a_resumed_run_goes_on_as_if_unbroken(trained, fit):
    fit("parts", config=trained / "run/config.yaml", epochs=2)
    fit("parts", "--ckpt_path=parts/last.ckpt", config="parts/config.yaml", epochs=4)
    assert Path("parts/metrics.csv").read_text() == (trained / "run/metrics.csv").read_text()
    assert main(["plot", "parts"]) == 0


def test_repeats_draw_other_splits_and_tune_searches(trained):
    options = ["--config=links", f"--data.edges={trained}/edges.csv", "--trainer.max_epochs=1"]
    assert main(["fit", *options, "--repeats=2", "--trainer.default_root_dir=series"]) == 0
    summary = json.loads(Path("series/summary.json").read_text())
    assert len(set(summary["baseline_test_roc_auc"]["runs"])) == 2
    assert main(["tune", *options, "--trials=2", "--output=study"]) == 0
    assert "LinkPredictor" in Path("study/best.yaml").read_text()
    assert "test_roc_auc" not in Path("study/results.csv").read_text()


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("source,target\nn0,n1\nn2,nobody\n", [], "line 3: the node 'nobody' is unknown"),
        ("", [], "pairs.csv holds no rows"),
        ("source,target\n", [], "pairs.csv has a header but no"),
        ("n0,n1\n", ["--top=3"], "omit one"),
        ("n0,n1\n", ["--output=pairs.csv"], "pairs.csv"),
    ],
)
def test_bad_pairs_are_refused(text, options, cause, trained, refused):
    Path("pairs.csv").write_text(text)
    checkpoint = f"--ckpt_path={trained}/run/best.ckpt"
    assert cause in refused("predict", checkpoint, "--pairs=pairs.csv", *options)
    assert Path("pairs.csv").read_text() == text


@pytest.mark.parametrize(
    ("edges", "option", "cause"),
    [
        ([(0, 1), (1, 2), (2, 2)] * 20, "--repeats=1", "too small: it has 2 edges"),
        ([(u, v) for u in range(9) for v in range(u)], "--repeats=1", "no non-edges"),
        ([(u, u + 1) for u in range(30)], "--data.split_by=week", "splits nodes"),
    ],
)
def test_a_graph_that_cannot_be_split_is_refused(edges, option, cause, refused):
    assert cause in refused("fit", "--config=links", write_edges(edges), option)


def test_another_split_is_never_scored(trained, refused):
    pd.read_csv(trained / "edges.csv")[10:].to_csv("edges.csv", index=False)
    for change in ("--data.edges=edges.csv", "--data.split_seed=1"):
        said = refused("test", f"--ckpt_path={trained}/run/best.ckpt", change)
        assert "held-out edges cannot be found" in said


def test_a_stored_run_scores_as_it_did():
    shutil.copytree(SAMPLE, "stored")
    files = "--data.edges=stored/edges.csv", "--data.nodes=stored/nodes.csv"
    assert (
        main(["predict", "--ckpt_path=stored/best.ckpt", "--pairs=stored/scores.csv", *files]) == 0
    )
    found, stored = pd.read_csv("predictions.csv"), pd.read_csv("stored/scores.csv")
    pd.testing.assert_frame_equal(found, stored, atol=1e-4)
    assert main(["test", "--ckpt_path=stored/best.ckpt", *files]) == 0
    assert not LinkPredictor.load_from_checkpoint("stored/best.ckpt").training


def test_a_label_is_a_feature_and_signed_weights_are_read(links, capsys):
    options = write_communities(count=60)
    pd.read_csv("nodes.csv").rename(columns={"team": "label"}).to_csv("nodes.csv", index=False)
    pd.read_csv("edges.csv").assign(rating=[-1, 0, 5] * 60).to_csv("edges.csv", index=False)
    links(*options, epochs=1)
    assert "categories: 'label'" in capsys.readouterr().out
    assert len(predicted(".", "--top=2")) == 2 * 61


def test_it_asks_which_of_two_times_orders_the_edges(refused):
    rows = [(node, node + 1, node, 40 - node) for node in range(40)]
    edges = write_edges(rows, ["source", "target", "time", "timestamp"])
    assert "--data.time_column time" in refused("fit", "--config=links", edges)


def test_a_graph_that_would_not_fit_is_refused(refused, monkeypatch):
    monkeypatch.setattr("dfnets.training._link.free_bytes", lambda device: 1000)
    assert "training needs about" in refused("fit", "--config=links", *write_communities())
    assert not Path("runs").exists()
