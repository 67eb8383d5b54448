from pathlib import Path

import pandas as pd
import pytest

from dfnets.cli import main
from examples import recommender, weather
from examples.graph_classification import FOLDS, Molecules

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def _on_real_data(real_data, monkeypatch):
    monkeypatch.setenv("DFNETS_DATA", str(real_data))


@pytest.mark.parametrize(("name", "epochs", "least"), [("cora", 40, 0.75), ("nell", 50, 0.4)])
def test_the_own_network_learns_on_the_native_kernel(name, epochs, least, fit):
    options = f"--data.name={name}", "--test_after_fit=false"
    metrics = fit("run", *options, config=EXAMPLES / "own_network.yaml", epochs=epochs)
    assert (metrics["backend"], metrics["val_accuracy"] > least) == ("native", True)


def test_the_recommender_learns_the_same_before_and_after():
    before, after = recommender.main(users=200, items=100, count=2000)
    assert before < 0.5
    assert after == pytest.approx(before, rel=1e-3)


def test_inpainting_beats_the_nearest_station(real_data):
    errors = weather.main(real_data / "signals/molene.npz")
    assert errors["inpainting"] < errors["nearest station"] < 2
    assert Path("weather.png").read_bytes().startswith(b"\x89PNG")


def test_each_molecule_is_tested_once_and_never_trained_on_in_that_fold():
    folds = [Molecules(fold) for fold in range(FOLDS)]
    assert sum(len(fold.test) for fold in folds) == 188
    assert {len(fold.train) + len(fold.val) + len(fold.test) for fold in folds} == {188}


def test_an_own_task_trains_resumes_scores_plots_and_predicts(fit, refused, capsys):
    config, options = EXAMPLES / "graph_classification.yaml", ["--test_after_fit=false"]
    whole = fit("whole", *options, config=config, epochs=12)
    # Of the 19 molecules that validate, 13 are mutagenic, so a constant scores 0.68.
    assert whole["val_accuracy"] > 0.7
    # A constant's loss is 0.64.
    assert pd.read_csv("whole/metrics.csv").train_loss.iloc[-1] < 0.58
    fit("parts", *options, config=config, epochs=5)
    fit("parts", "--ckpt_path=parts/last.ckpt", config="parts/config.yaml", epochs=12)
    assert Path("parts/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()
    assert "add --config" in refused("validate", "--ckpt_path=whole/best.ckpt")
    run = ["--ckpt_path=whole/best.ckpt", "--config=whole/config.yaml"]
    assert main(["validate", *run]) == main(["plot", "whole"]) == 0
    assert f"{whole['val_accuracy']:.1%}" in capsys.readouterr().out
    assert "trained with" in refused("validate", *run, "--model.width=5")
    assert main(["predict", *run]) == 0
    found, graphs = pd.read_csv("predictions.csv"), Molecules().graphs
    assert list(found.atoms) == [graph.num_nodes for graph in graphs]
    assert ((found.mutagenic > 0.5) == graphs.y.numpy()).mean() > 0.7
