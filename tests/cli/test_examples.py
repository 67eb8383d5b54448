from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dfnets.cli import main
from examples import recommender, weather
from examples.graph_classification import FOLDS, Molecules
from examples.link_prediction import HeldOutLinks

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


def test_held_out_edges_stay_out_of_the_operator():
    data = HeldOutLinks()
    matrix = data.train.operator.to_scipy().toarray()
    sizes = np.array([part.linked.shape[1] for part in (data.train, data.val, data.test)])
    assert sizes / 5278 == pytest.approx([0.85, 0.05, 0.1], abs=1e-3)
    assert matrix[tuple(data.train.linked)].all()
    for part in (data.val, data.test):
        assert part.unlinked.shape == part.linked.shape
        assert not matrix[tuple(part.linked)].any()
        assert not matrix[tuple(part.unlinked)].any()


def test_each_molecule_is_tested_once_and_never_trained_on_in_that_fold():
    folds = [Molecules(fold) for fold in range(FOLDS)]
    assert sum(len(fold.test) for fold in folds) == 188
    assert {len(fold.train) + len(fold.val) + len(fold.test) for fold in folds} == {188}


# Of the 19 molecules that validate, 13 are mutagenic, so a constant scores 0.68.
@pytest.mark.parametrize(
    ("name", "metric", "least"),
    [("link_prediction", "val_roc_auc", 0.9), ("graph_classification", "val_accuracy", 0.7)],
)
def test_an_own_task_trains_resumes_scores_and_plots(name, metric, least, fit, refused, capsys):
    config, options = EXAMPLES / f"{name}.yaml", ["--test_after_fit=false"]
    whole = fit("whole", *options, config=config, epochs=12)
    assert whole[metric] > least
    # A constant's loss is 0.64 on the molecules and 0.69 on the links.
    assert pd.read_csv("whole/metrics.csv").train_loss.iloc[-1] < 0.58
    fit("parts", *options, config=config, epochs=5)
    fit("parts", "--ckpt_path=parts/last.ckpt", config="parts/config.yaml", epochs=12)
    assert Path("parts/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()
    assert "add --config" in refused("validate", "--ckpt_path=whole/best.ckpt")
    run = ["--ckpt_path=whole/best.ckpt", "--config=whole/config.yaml"]
    assert main(["validate", *run]) == main(["plot", "whole"]) == 0
    shown = f"{whole[metric]:.1%}" if "accuracy" in metric else f"{whole[metric]:.4g}"
    assert shown in capsys.readouterr().out
    assert "trained with" in refused("validate", *run, "--model.width=5")
    assert "give it a predict_step" in refused("predict", *run)
