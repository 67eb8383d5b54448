"""Users' modules, data, callbacks and loggers of either Lightning, with no base class of ours."""

import json
import pickle
from pathlib import Path

import lightning.pytorch
import pandas as pd
import pytest
import pytorch_lightning
import torch

from dfnets.cli import main
from dfnets.data import PowerLaw
from dfnets.experiments import run
from dfnets.training import NodePredictor, RunRecorder, read_checkpoint
from tests.cli import foreign
from tests.cli.test_lightning import QUIET, SMALL, callback
from tests.processes import ended, started

HERE = foreign.__name__
RUN = ["--config=run/config.yaml", "--ckpt_path=run/best.ckpt"]


def config(model, data=None, **more):
    parts = {"model": model, "data": data}
    named = {role: {"class_path": f"{HERE}.{name}"} for role, name in parts.items() if name}
    return json.dumps(named | more)


@pytest.mark.parametrize("data", ["RowsOld", "RowsNew"])
@pytest.mark.parametrize("model", ["UsualOld", "UsualNew"])
def test_any_module_trains_resumes_scores_and_predicts(model, data, fit, refused, capsys):
    whole = fit("whole", config=config(model, data), epochs=8)
    assert whole["test_acc"] > 0.8
    assert whole["val/loss"] == pytest.approx(pd.read_csv("whole/metrics.csv")["val/loss"].min())
    fit("run", config=config(model, data), epochs=3)
    fit("run", "--ckpt_path=run/last.ckpt", config="run/config.yaml", epochs=8)
    assert Path("run/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()
    assert read_checkpoint("run/last.ckpt")["seen"] == 8

    capsys.readouterr()
    assert main(["validate", *RUN]) == main(["test", *RUN]) == main(["predict", *RUN]) == 0
    assert capsys.readouterr() == (
        f"Validation: loss {whole['val/loss']:.4g}\nTest:       acc {whole['test_acc']:.4g}\n"
        "Wrote 20 predictions to predictions.csv\n",
        "",
    )
    weights = read_checkpoint("run/best.ckpt")["state_dict"]
    x = foreign.batches(20, 3, 0.25).dataset.tensors[0]
    expected = x @ weights["layer.weight"].T + weights["layer.bias"]
    assert pd.read_csv("predictions.csv").to_numpy() == pytest.approx(expected.numpy(), abs=1e-5)
    assert "never imports a class" in refused("predict", RUN[1])
    assert "trained with" in refused("test", *RUN, "--model.in_channels=5")
    assert "own configure_optimizers" in refused("fit", RUN[0], "--optimizer=SGD")


@pytest.mark.parametrize("model", ["BareOld", "BareNew"])
def test_a_module_takes_its_optimiser_and_sizes_from_the_run(model, fit, refused):
    options = "--optimizer=SGD", "--optimizer.lr=0.5", "--lr_scheduler=ReduceLROnPlateau"
    options += ("--lr_scheduler.monitor=val/loss",)
    assert fit("run", *options, config=config(model, "RowsNew"))["test_acc"] > 0.8
    assert main(["predict", *RUN]) == 0
    assert "set --model.in_channels" in refused("fit", "--config", config(model))


@pytest.mark.parametrize("model", ["AloneOld", "AloneNew"])
def test_a_module_needs_no_datamodule_and_no_validation(model, fit, refused, capsys):
    assert fit("run", config=config(model))["best_epoch"] is None
    assert "the last weights are kept" in capsys.readouterr().out
    assert main(["predict", *RUN]) == 0
    assert len(pd.read_csv("predictions.csv")) == 20
    assert "validation_step" in refused("validate", *RUN)


def test_a_module_is_repeated_tuned_and_comes_back_as_itself():
    text = config("UsualNew", "RowsNew", search={"model.lr": [0.01, 0.1]})
    Path("own.yaml").write_text(text)
    options = ["--config=own.yaml", "--trainer.max_epochs=2"]
    assert main(["fit", *options, "--repeats=2", "--trainer.default_root_dir=two"]) == 0
    assert {"val/loss", "test_acc"} < json.loads(Path("two/summary.json").read_text()).keys()
    assert main(["tune", *options, "--output=study", "--trials=2"]) == 0
    model = run(text, {"trainer.max_epochs": 1}).model
    assert type(pickle.loads(pickle.dumps(model))) is foreign.UsualNew


def test_callbacks_and_loggers_of_both_serve_one_run(fit, refused):
    callbacks = [
        {"class_path": f"{HERE}.ImpatientNew", "init_args": {"monitor": "val_loss"}},
        {
            "class_path": "lightning.pytorch.callbacks.ModelCheckpoint",
            "init_args": {"dirpath": "more"},
        },
        {"class_path": "lightning.pytorch.callbacks.TQDMProgressBar"},
        {"class_path": "LearningRateMonitor"},
    ]
    options = f"--trainer.callbacks={json.dumps(callbacks)}", f"--trainer.logger={HERE}.LogNew"
    assert fit("run", *SMALL, *options, epochs=20)["epochs"] == 3
    assert {"lr-Adam/pg1", "val_accuracy"} < set(pd.read_csv("logs/metrics.csv"))
    [snapshot] = Path("more").iterdir()
    assert main(["validate", f"--ckpt_path={snapshot}"]) == main(["test", *RUN]) == 0
    averaging = callback("lightning.pytorch.callbacks.StochasticWeightAveraging", swa_lrs=0.01)
    assert "use WeightAveraging" in refused("fit", "--config=demo", averaging)


def test_pygs_datamodule_serves_a_config(fit):
    fake = {"class_path": "torch_geometric.datasets.FakeDataset"}
    fake["init_args"] = {"num_graphs": 8, "avg_num_nodes": 6, "num_channels": 3, "num_classes": 2}
    data = {"class_path": "torch_geometric.data.lightning.LightningDataset"}
    data["init_args"] = {"train_dataset": fake, "val_dataset": fake}
    data["dict_kwargs"] = {"pin_memory": False}  # the simulated device, if it is loaded, has none
    model = {"class_path": "examples.graph_classification.GraphClassifier"}
    model["init_args"] = {"in_channels": 3, "out_channels": 2}
    assert fit("run", config=json.dumps({"model": model, "data": data}), epochs=2)["best_epoch"]


@pytest.mark.parametrize("settings", [{}, {"architecture": "prefiltered", "batch_size": 30}])
def test_our_parts_train_alike_under_either_trainer(settings):
    histories = []
    for package in (pytorch_lightning, lightning.pytorch):
        for epochs, start in ((2, None), (4, "last")):
            torch.manual_seed(0)
            model, data = NodePredictor(16, 3, **settings), PowerLaw(200, 800, 3)
            model.optimize_with(None, torch.optim.lr_scheduler.ReduceLROnPlateau)
            recorder = RunRecorder(package.__name__)
            trainer = package.Trainer(max_epochs=epochs, callbacks=recorder, **QUIET)
            trainer.fit(model, data, ckpt_path=start)
        [scores] = trainer.validate(model, data, ckpt_path="best", verbose=False)
        assert scores["val_loss"] == pytest.approx(recorder.best["val_loss"])
        assert trainer.predict(model, data)[0].shape == (200, 3)
        assert len(model.calibrate(data)) == len(data.dataset.split.val)
        histories.append(recorder.history)
    assert histories[0] == histories[1]
    assert len(histories[0]) == 4


def test_a_module_of_the_other_lightning_runs_on_two_ranks():
    options = "--trainer.devices=2", "--trainer.max_epochs=2", "--trainer.default_root_dir=run"
    with started(
        "-m", "dfnets", "fit", "--config", config("UsualNew", "RowsNew"), *options
    ) as ranks:
        status, said = ended(ranks)
    assert status == 0, said
    assert json.loads(Path("run/metrics.json").read_text())["ranks"] == 2
    assert not any(banner in said for banner in ("available", "Tip", "Seed set", "distributed"))


WITHOUT_THE_OTHER = """
import sys
sys.modules["lightning"] = None
from dfnets.cli import main
from dfnets.training import NodePredictor
assert not any(base.__module__.startswith("lightning.") for base in NodePredictor.__mro__)
run = ["--config=run/config.yaml", "--ckpt_path=run/best.ckpt"]
short = ["--trainer.max_epochs=2", "--trainer.enable_progress_bar=false"]
assert main(["fit", "--config=demo", *short]) == 0
assert main(["fit", "--config", sys.argv[1], *short, "--trainer.default_root_dir=run"]) == 0
assert main(["test", *run]) == main(["predict", *run]) == 0
assert main(["fit", "--config=demo", "--trainer.callbacks=lightning.pytorch.callbacks.Timer"]) == 1
"""


def test_pytorch_lightning_alone_suffices():
    with started("-c", WITHOUT_THE_OTHER, config("UsualOld", "RowsOld")) as process:
        status, said = ended(process)
    assert status == 0, said
    assert "run pip install lightning" in said
    assert not any(banner in said for banner in ("available", "Tip", "Seed set", "workers"))
