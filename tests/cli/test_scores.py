"""Every score that a command prints or stores can be computed again from `predict --labels`."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from dfnets.cli import main
from tests.cli.test_predict import predict
from tests.cli.test_trust import COUNT, FILES, scattered, write

pytestmark = pytest.mark.filterwarnings("ignore:the .* not those that the run was trained on")


def of_classes(rows, _):
    chances = rows.filter(like="probability_").rename(columns=lambda name: name.partition("_")[2])
    is_right = chances.idxmax(axis=1) == rows.label
    gaps = (chances.max(axis=1) - is_right).groupby((chances.max(axis=1) * 15).astype(int)).sum()
    found = {
        "accuracy": metrics.accuracy_score(rows.label, rows.prediction),
        "f1": metrics.f1_score(rows.label, rows.prediction, average="macro"),
        "loss": metrics.log_loss(rows.label, chances, labels=list(chances)),
        "calibration_error": gaps.abs().sum() / len(rows),
    }
    if chances.shape[1] == 2:
        rare = rows.label.value_counts().idxmin()
        truths, said = rows.label == rare, rows.prediction == rare
        found["roc_auc"] = metrics.roc_auc_score(truths, chances[rare])
        found["pr_auc"] = metrics.average_precision_score(truths, chances[rare])
        found["precision"] = metrics.precision_score(truths, said)
        found["recall"] = metrics.recall_score(truths, said)
        found["rare_f1"] = metrics.f1_score(truths, said)
    return found


def of_labels(rows, _):
    chances = rows[["probability_a", "probability_b"]].to_numpy().ravel()
    truths, said = (
        np.array([[name in cell for name in "ab"] for cell in column]).ravel()
        for column in (rows.label, rows.prediction)
    )
    return {
        "accuracy": metrics.accuracy_score(truths, said),
        "f1": metrics.f1_score(truths, said),
        "roc_auc": metrics.roc_auc_score(truths, chances),
        "loss": metrics.log_loss(truths, chances),
    }


def of_values(rows, train):
    return {
        "mae": metrics.mean_absolute_error(rows.label, rows.prediction),
        "rmse": metrics.root_mean_squared_error(rows.label, rows.prediction),
        "r2": metrics.r2_score(rows.label, rows.prediction),
        "loss": metrics.mean_squared_error(rows.label, rows.prediction) / train.label.var(ddof=0),
    }


TASKS = {
    "classes": (lambda z: np.array(list("abc"))[np.digitize(z, [-0.5, 0.5])], of_classes),
    "rare first": (lambda z: np.where(z > 1.3, "fraud", "ok"), of_classes),
    "rare last": (lambda z: np.where(z > 1.3, "yes", "no"), of_classes),
    "labels": (lambda z: np.array(["a", "a|b", "b"])[np.digitize(z, [-0.5, 0.5])], of_labels),
    "values": (lambda z: 1000 + 50 * z, of_values),
}


def printed(text, title):
    [line] = re.findall(rf"^{title}: +(.*)$", text, re.MULTILINE)
    pairs = (score.split() for score in line.split(", "))
    found = {name: float(value.replace("%", "e-2")) for name, value in pairs}
    if "rare_f1" in found:  # then each name must say which kind it is
        for key, shown in (("f1", "macro"), ("precision", "rare"), ("recall", "rare")):
            found[key] = found.pop(f"{shown}_{key}")
    return found


@pytest.mark.parametrize(
    ("task", "precision", "trees"),
    [
        *((task, "32-true", True) for task in TASKS),
        *((task, "32-true", False) for task in ("rare first", "values")),
        ("classes", "bf16-mixed", False),
        ("labels", "bf16-true", True),
    ],
)
def test_scores_are_those_of_the_predictions(task, precision, trees, fit, capsys):
    (random, edges), (make_labels, score) = scattered(), TASKS[task]
    hint = random.normal(size=COUNT + 100)
    y = make_labels(0.7 * hint + 0.7 * random.normal(size=len(hint)))
    write(edges, y=y[:COUNT], hint=hint[:COUNT])
    options = f"--trainer.precision={precision}", "--compare=false", f"--model.trees={trees}"
    stored = fit("run", *FILES, *options, config="files", epochs=10)
    summary, rows = capsys.readouterr().out, predict("--labels")
    assert main(["validate", "--ckpt_path=run/best.ckpt"]) == 0
    assert main(["test", "--ckpt_path=run/best.ckpt"]) == 0
    later, train = capsys.readouterr().out, rows[rows.split == "train"]
    for split, title in (("val", "Validation"), ("test", "Test")):
        expected = score(rows[rows.split == split], train)
        kept = {k.partition("_")[2]: v for k, v in stored.items() if k.startswith(f"{split}_")}
        assert kept == pytest.approx(expected, rel=1e-4, abs=1e-6)
        for text in (summary, later):
            assert printed(text, title) == pytest.approx(expected, rel=1e-3, abs=6e-4)
    best = pd.read_csv("run/metrics.csv").set_index("epoch").loc[stored["best_epoch"]]
    kept = best.keys().intersection(stored).drop("val_loss")  # which calibration changes
    for name in [] if trees else kept:  # the log is the network's
        assert best[name] == pytest.approx(stored[name], rel=1e-4)

    write(edges, y=y, hint=hint)
    assert main(["test", "--ckpt_path=run/best.ckpt"]) == 0
    grown, rows = capsys.readouterr().out, predict("--labels")
    assert (rows.split == "new").tolist() == [False] * COUNT + [True] * 100
    for split, title in (("test", "Test"), ("new", "New nodes")):
        expected = score(rows[rows.split == split], train)
        assert printed(grown, title) == pytest.approx(expected, rel=1e-3, abs=6e-4)


def write_grown(count, ids=lambda number: f"n{number}", name="nodes.csv", **columns):
    """The first 60 nodes follow their feature, and the later ones contradict it."""
    numbers = np.arange(count)
    y, names = (numbers % 2 == 0) ^ (numbers >= 60), [ids(number) for number in numbers]
    pd.DataFrame({"id": names, "y": y, "x": numbers % 2 + numbers / 1e3, **columns}).to_csv(
        name, index=False
    )
    pd.DataFrame({"source": names[:58], "target": names[2:60]}).to_csv("edges.csv", index=False)


@pytest.mark.parametrize("file", ["nodes.csv", "grown.csv"])
@pytest.mark.parametrize("ids", [str, "n{}".format], ids=["numbered", "named"])
def test_new_nodes_are_scored_apart_and_trained_ones_never(ids, file, fit, capsys):
    write_grown(60, ids)
    fit("run", *FILES, "--compare=false", config="files", epochs=20)
    before = predict("--labels").split.tolist()
    words = ["test", "train", "val"] * 10
    for columns, expected in (
        ({}, ["new"] * 30),
        ({"split": [""] * 60 + words}, ["new", "", "new_val"] * 10),
        ({"split": ["test"] * 90}, ["new"] * 30),
        ({"split": before + [""] * 30}, ["new"] * 30),
    ):
        write_grown(90, ids, file, **columns)
        assert predict("--labels", f"--data.nodes={file}").split.tolist() == before + expected
        capsys.readouterr()
        assert main(["test", "--ckpt_path=run/best.ckpt", f"--data.nodes={file}"]) == 0
        said = capsys.readouterr().out
        assert (printed(said, "Test")["accuracy"], printed(said, "New nodes")["accuracy"]) == (1, 0)


def test_a_run_without_test_nodes_is_tested_on_new_ones(fit, capsys):
    write_grown(60)
    options = "--data.split_shares=[0.7, 0.3, 0]", "--compare=false"
    fit("run", *FILES, *options, config="files", epochs=20)
    write_grown(90)
    assert main(["test", "--ckpt_path=run/best.ckpt"]) == 0
    assert printed(capsys.readouterr().out, "New nodes")["accuracy"] == 0


def test_label_propagation_refuses_rows_that_moved(fit, refused):
    write_grown(60)
    fit("run", "--data=Files", *FILES, "--model.architecture=label_propagation", "--compare=false")
    write_grown(90)
    assert len(predict()) == 90
    pd.read_csv("nodes.csv")[::-1].to_csv("nodes.csv", index=False)
    for command in ("predict", "test"):
        assert "keep them in place" in refused(command, "--ckpt_path=run/best.ckpt")


def test_scores_of_weights_that_were_replaced_are_not_left_behind(fit, monkeypatch):
    fit("run")
    monkeypatch.setattr("pytorch_lightning.Trainer.test", lambda *_, **__: open("nowhere"))  # noqa: SIM115
    resume = ["--config=run/config.yaml", "--ckpt_path=run/last.ckpt", "--trainer.max_epochs=9"]
    assert main(["fit", *resume]) == 1
    assert not Path("run/metrics.json").exists()


def test_a_comparison_that_fails_loses_nothing(fit, monkeypatch, capsys):
    def fail(*_):
        seen.update(json.loads(Path("run/metrics.json").read_text()), said=capsys.readouterr().out)
        raise MemoryError

    seen = {}
    monkeypatch.setattr("dfnets.training._node_workflow.train_without_edges", fail)
    write_grown(60)
    with pytest.warns(UserWarning, match="comparison .* failed"):
        stored = fit("run", *FILES, config="files", epochs=20)
    assert printed(seen.pop("said"), "Test")["accuracy"] == stored["test_accuracy"] == 1
    assert seen == stored
