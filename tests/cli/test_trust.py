"""What tells a user how far to trust the predictions on their own files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

from dfnets.cli import main
from dfnets.predict import fit_calibration
from tests.cli.test_predict import SAMPLES, predict
from tests.data.people import people, write_people

FILES = "--data.edges=edges.csv", "--data.nodes=nodes.csv", "--data.label_column=y"
COUNT = 400


def write(edges, **columns):
    pd.DataFrame(np.transpose(edges), columns=["source", "target"]).to_csv("edges.csv", index=False)
    pd.DataFrame(columns).rename_axis("id").to_csv("nodes.csv")


def scattered():
    random = np.random.default_rng(0)
    return random, random.integers(COUNT, size=(2, 3 * COUNT))


def test_the_summary_says_whether_the_graph_helped(fit, capsys):
    random, edges = scattered()
    y = np.arange(COUNT) % 2
    write(edges - edges % 2 + edges[0] % 2, y=y, weak=y + random.normal(size=COUNT))
    found = fit("helps", *FILES, config="files", epochs=40)
    assert "The graph helped." in capsys.readouterr().out
    assert found["baseline_constant_accuracy"] == 0.5
    assert 0.55 < found["baseline_without_graph_accuracy"] < 0.8 < found["val_accuracy"]
    write(edges, y=y, strong=y + 0.4 * random.normal(size=COUNT))
    assert not fit("idle", *FILES, config="files", epochs=40)["graph_helped"]
    assert "The graph did not" in capsys.readouterr().out


def test_random_edges_do_not_help_a_model_that_beats_the_linear_one(fit, capsys):
    random, edges = scattered()
    a, b = random.choice([-1, 1], (2, COUNT)) + 0.2 * random.normal(size=(2, COUNT))
    write(edges, y=a * b > 0, a=a, b=b, town=[f"t{n % 120}" for n in range(COUNT)])
    found = fit("run", *FILES, "--model.input_dropout=0", config="files", epochs=60)
    assert min(found["val_accuracy"], found["baseline_without_edges_accuracy"]) > 0.85
    assert not found["graph_helped"]
    assert "% for the same model without edges" in capsys.readouterr().out


def test_the_trees_without_edges_learn_how_their_few_columns_interact(fit):
    random, edges = scattered()
    a, b = random.normal(size=(2, COUNT))
    write(edges, y=a * b, a=a, b=b, town=[f"t{n % 120}" for n in range(COUNT)])
    found = fit("run", *FILES, config="files", epochs=2)
    assert found["baseline_without_edges_rmse"] < 0.7 * found["baseline_constant_rmse"]
    assert not found["graph_helped"]


def test_the_rival_without_edges_gets_no_features_that_were_made_from_them(fit):
    random, edges = scattered()
    about = [f"word{random.integers(90)} word{random.integers(90)} n{n}" for n in range(COUNT)]
    write(edges - edges % 2 + edges[0] % 2, y=np.arange(COUNT) % 2, about=about)
    found = fit("run", *FILES, config="files", epochs=40)
    assert found["baseline_without_edges_accuracy"] < 0.7
    assert found["graph_helped"]


def test_repeats_give_the_mean_and_spread_over_splits():
    options = ["--config=files", *write_people("income"), "--trainer.max_epochs=4", "--repeats=3"]
    assert main(["fit", *options]) == 0
    runs = [json.loads(Path(f"runs/1/{k}/metrics.json").read_text()) for k in (1, 2, 3)]
    summary = json.loads(Path("runs/1/summary.json").read_text())
    scores = [run["test_rmse"] for run in runs]
    assert summary["test_rmse"] == {
        "mean": pytest.approx(np.mean(scores)),
        "deviation": pytest.approx(np.std(scores, ddof=1)),
        "runs": scores,
    }
    assert len({run["baseline_constant_rmse"] for run in runs}) == 3


def test_calibration_undoes_a_temperature():
    logits = 2 * torch.randn(20_000, 4)
    labels = torch.distributions.Categorical(logits=logits).sample()
    assert fit_calibration("multiclass", 3 * logits, labels).scale == pytest.approx(1 / 3, rel=0.05)
    assert fit_calibration("multiclass", logits, logits.argmax(1)).scale <= 50


def test_a_rare_class_gets_a_threshold_that_is_best_on_validation(fit, refused):
    random, edges = scattered()
    is_fraud = np.arange(COUNT) % 8 == 0
    write(
        edges, y=np.where(is_fraud, "fraud", "ok"), hint=is_fraud + 0.7 * random.normal(size=COUNT)
    )
    found = fit("run", *FILES, config="files", epochs=20)
    rows = predict("--labels")
    assert ((rows.probability_fraud >= found["threshold"]) == (rows.prediction == "fraud")).all()
    assert ((rows.label == "fraud") == is_fraud).all()
    val, test = (rows[rows.split == name] for name in ("val", "test"))
    best = max(
        metrics.f1_score(val.label == "fraud", val.probability_fraud >= p)
        for p in val.probability_fraud
    )
    assert metrics.f1_score(val.label, val.prediction, pos_label="fraud") == best
    expected = metrics.average_precision_score(test.label == "fraud", test.probability_fraud)
    assert found["test_pr_auc"] == pytest.approx(expected, abs=1e-5)
    recall = metrics.recall_score(test.label, test.prediction, pos_label="fraud")
    assert found["test_recall"] == pytest.approx(recall)
    assert (predict("--threshold=0").prediction == "fraud").all()
    assert "--threshold" in refused("predict", "--ckpt_path=run/best.ckpt", "--threshold=2")


@pytest.mark.parametrize("more", [{}, {"town": [f"t{node % 37}" for node in range(COUNT)]}])
def test_an_explanation_names_the_feature_and_the_neighbour_that_decide(more, fit, capsys, refused):
    """Nodes come in pairs, and each has the class that its partner's column gives."""
    random, partner = np.random.default_rng(0), np.arange(COUNT) ^ 1
    cause = random.choice([-1, 1], COUNT) * (np.arange(COUNT) != 6)
    write(
        [range(COUNT), partner],
        y=cause[partner] > 0,
        cause=cause,
        noise=random.random(COUNT),
        **more,
    )
    fit("run", *FILES, config="files", epochs=60)
    capsys.readouterr()
    predict("--explain=6")
    lines = [line.split()[-1] for line in capsys.readouterr().out.splitlines()]
    assert (lines[lines.index("Features") + 1], lines[lines.index("neighbours") + 1]) == (
        "cause",
        "7",
    )
    assert "no node 'x'" in refused("predict", "--ckpt_path=run/best.ckpt", "--explain=x")


def test_direction_alone_can_tell_the_classes_apart(fit):
    """The graph is random and the features are noise, but no edge leads from odd to even."""
    random, edges = scattered()
    edges = np.hstack([edges, random.integers(COUNT, size=(2, 5 * COUNT))])
    write(
        np.where(edges[0] % 2 > edges[1] % 2, edges[::-1], edges),
        y=np.arange(COUNT) % 2,
        noise=random.normal(size=COUNT),
    )
    assert (
        fit("run", *FILES, "--data.directed=true", config="files", epochs=80)["test_accuracy"]
        >= 0.9
    )
    assert (predict().prediction == np.arange(COUNT) % 2).mean() >= 0.9
    assert fit("dropped", *FILES, config="files", epochs=80)["test_accuracy"] < 0.75


def test_skewed_targets_are_learned_as_logarithms_and_given_in_their_units(fit, capsys):
    random, edges = scattered()
    size = random.normal(size=COUNT)
    write(edges, y=np.exp(2 * size + 0.05 * random.normal(size=COUNT)), size=size)
    fit("run", *FILES, "--model.log_targets=true", config="files", epochs=80)
    assert "logarithms" in capsys.readouterr().out
    assert np.median(abs(np.log(predict().prediction) - 2 * size)) < 0.3


def test_text_and_dates_are_encoded_for_new_files_as_in_training(fit):
    random, edges = scattered()
    y = np.arange(COUNT) % 2
    about = [f"{['cats', 'dogs'][c]} word{random.integers(90)} n{n}" for n, c in enumerate(y)]
    write(
        edges,
        y=y,
        about=about,
        since=pd.date_range("2020-01-20", periods=COUNT).strftime("%d.%m.%Y"),
    )
    assert fit("run", *FILES, config="files", epochs=40)["test_accuracy"] > 0.8
    before = predict()
    pd.read_csv("nodes.csv")[::-1].assign(
        since=pd.date_range("2020-01-20", periods=COUNT)[::-1]
    ).to_excel("new.xlsx", index=False)
    after = predict("--data.nodes=new.xlsx")[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(after, before, atol=1e-5)


def test_names_that_look_like_something_else_work(fit):
    edges, nodes = people()
    nodes = nodes.assign(topic=nodes.topic.replace("art", "艺术"))
    edges.to_csv("edges.csv", index=False)
    nodes.rename(columns={"topic": "Q1: topic", "age": "2020"}).to_csv("nodes.csv", index=False)
    Path("files").mkdir()
    named = "--data.label_column", "Q1: topic", "--data.feature_columns=[2020, city]"
    fit("run", *FILES[:2], *named, config="files", epochs=2)
    assert "probability_艺术" in predict()
    with pytest.warns(UserWarning, match="class 2 is 艺术"):
        assert main(["plot", "run"]) == 0


def test_format_4_keeps_its_calibration_and_encodings():
    shutil.copytree(SAMPLES / "run-4", "run")
    found = predict("--data.edges=run/edges.csv", "--data.nodes=run/nodes.csv")
    expected = pd.read_csv("run/predictions.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)
