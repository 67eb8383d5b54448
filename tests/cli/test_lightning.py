import json
import os
from pathlib import Path

import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint

from dfnets.cli import main
from dfnets.data import Arrays, PowerLaw
from dfnets.training import LAYERS, NodePredictor, RunRecorder, read_checkpoint
from tests.data.people import write_people

SMALL = ["--data=PowerLaw", "--data.nodes=200", "--data.edges=800", "--data.classes=3"]
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False}
QUIET |= {"enable_model_summary": False, "num_sanity_val_steps": 0}
pytestmark = pytest.mark.filterwarnings("ignore:the chosen network")


def callback(name, **arguments):
    return f"--trainer.callbacks={json.dumps({'class_path': name, 'init_args': arguments})}"


def train(folder, epochs, *callbacks, ckpt_path=None, change=lambda model: None, **options):
    torch.manual_seed(0)
    model, recorder = (
        NodePredictor(16, 3, hidden_channels=[8], learning_rate=0.1),
        RunRecorder(folder),
    )
    change(model)
    trainer = Trainer(max_epochs=epochs, callbacks=[*callbacks, recorder], **QUIET, **options)
    trainer.fit(model, PowerLaw(200, 800, 3), ckpt_path=ckpt_path)
    return trainer, recorder


@pytest.mark.parametrize(
    "options",
    [
        [callback("EMAWeightAveraging", decay=0.9)],
        [callback("WeightAveraging"), "--model.batch_norm=true"],
        [callback("EarlyStopping", monitor="val_loss", min_delta=9.0, patience=1)],
        [
            callback(
                "EarlyStopping",
                monitor="train_loss",
                min_delta=9.0,
                patience=1,
                check_on_train_epoch_end=True,
            )
        ],
        [callback("ModelCheckpoint", monitor="val_loss", dirpath="more")],
        ["--trainer.accumulate_grad_batches=2"],
        [
            callback("LearningRateMonitor"),
            "--trainer.logger=CSVLogger",
            "--trainer.logger.save_dir=logs",
        ],
        [callback("LearningRateFinder", num_training_steps=20)],
        [callback("TQDMProgressBar")],
        [callback("ModelSummary")],
        [callback("OnExceptionCheckpoint", dirpath="more")],
        [
            "--trainer.max_time=00:00:00:01",
            "--trainer.max_epochs=-1",
            "--trainer.check_val_every_n_epoch=9999",
        ],
        ["--trainer.max_steps=3", "--trainer.check_val_every_n_epoch=4"],
        ["--trainer.min_epochs=5", "--patience=1"],
        ["--trainer.fast_dev_run=true"],
        ["--trainer.num_sanity_val_steps=2", "--trainer.inference_mode=false"],
        ["--trainer.precision=bf16-mixed", "--trainer.gradient_clip_val=0.5"],
        ["--trainer.precision=16-mixed"],
        [
            "--model.architecture=prefiltered",
            "--model.batch_size=20",
            "--trainer.val_check_interval=2",
        ],
        ["--model.architecture=prefiltered", "--model.batch_size=20", "--trainer.max_steps=8"],
        *(
            [
                f"--trainer.precision={precision}",
                f"--model.layer={layer}",
                "--model.steps=2",
                "--model.batch_norm=true",
            ]
            for precision in ("bf16-true", "bf16-mixed", "64-true")
            for layer in LAYERS
        ),
    ],
    ids=" ".join,
)
def test_the_best_checkpoint_gives_the_reported_score(options, fit, capsys):
    metrics = fit("run", *SMALL, "--model.learning_rate=0.1", *options)
    capsys.readouterr()
    assert main(["validate", "--ckpt_path=run/best.ckpt"]) == 0
    assert f"loss {metrics['val_loss']:.4g}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        (callback("StochasticWeightAveraging", swa_lrs=0.01), "use WeightAveraging"),
        (callback("ModelPruning", pruning_fn="l1_unstructured"), "prune the trained model"),
        (callback("BatchSizeFinder"), "batch_size"),
        ("--trainer.precision=16-true", "use bf16-mixed"),
        ("--trainer.barebones=true", "barebones"),
    ],
)
def test_what_cannot_work_is_refused_before_training(option, cause, refused):
    assert cause in refused("fit", "--config=demo", option)
    assert os.listdir() == []


def test_a_run_with_a_found_rate_is_tested_and_resumed_from_its_own_config(fit):
    options = [*SMALL, callback("LearningRateFinder", num_training_steps=20)]
    fit("whole", *options, epochs=28)  # the finder takes no more steps than there are epochs
    fit("parts", *options, epochs=23)
    assert read_checkpoint("parts/last.ckpt")["hyper_parameters"]["learning_rate"] != 0.01
    for command in ("test", "predict"):
        assert main([command, "--config=parts/config.yaml", "--ckpt_path=parts/best.ckpt"]) == 0
    for epochs in (25, 28):
        fit("parts", "--ckpt_path=last", config="parts/config.yaml", epochs=epochs)
    assert Path("parts/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()
    assert len(pd.read_csv("whole/metrics.csv")) == 28


def test_bf16_weights_are_refused_for_regression(refused):
    options = [*write_people("income"), "--trainer.precision=bf16-true"]
    assert "round the targets" in refused("fit", "--config=files", *options)


def test_a_run_without_validation_keeps_its_last_weights(fit):
    fit("run", *SMALL, "--trainer.limit_val_batches=0")
    best, last = (read_checkpoint(f"run/{name}.ckpt")["state_dict"] for name in ("best", "last"))
    torch.testing.assert_close(best, last, rtol=0, atol=0)


def test_averaged_weights_resume_exactly(fit):
    options = [*SMALL, callback("EMAWeightAveraging", decay=0.8)]
    fit("whole", *options, epochs=8)
    fit("parts", *options, epochs=3)
    fit("parts", "--ckpt_path=last", config="parts/config.yaml", epochs=8)
    assert Path("parts/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()


def test_the_trainers_own_verbs():
    _, whole = train("whole", 8)
    train("parts", 3)
    trainer, parts = train("parts", 8, ckpt_path="last")
    assert parts.history == whole.history
    data = PowerLaw(200, 800, 3)
    [scores] = trainer.validate(datamodule=data, ckpt_path="best", verbose=False)
    assert scores["val_loss"] == pytest.approx(whole.best["val_loss"])
    [logits] = trainer.predict(datamodule=data, ckpt_path="best")
    found = NodePredictor.load_from_checkpoint("whole/best.ckpt").predict(data)
    assert logits.softmax(1).numpy() == pytest.approx(found.probabilities)


@pytest.mark.parametrize(
    "when", [{}, {"save_on_train_epoch_end": False}, {"every_n_train_steps": 1}], ids=str
)
def test_resuming_from_a_model_checkpoints_file_loses_no_epoch(when):
    _, whole = train("whole", 7, ModelCheckpoint("files", "{step}", save_top_k=-1, **when))
    _, parts = train("parts", 7, ckpt_path="files/step=3.ckpt")
    expected, found = pd.DataFrame(whole.history), pd.DataFrame(parts.history)
    if "every_n_train_steps" in when:  # Lightning skips the validation that was still to come
        expected, found = expected.drop(2), found.drop(2)
    pd.testing.assert_frame_equal(found, expected)


def test_a_compiled_network_saves_loads_and_resumes():
    def compiled(model):
        model.network = torch.compile(model.network, backend="eager")

    _, recorder = train("run", 2, change=compiled)
    loaded = NodePredictor.load_from_checkpoint("run/best.ckpt")
    assert torch.equal(
        loaded.network.head.bias, recorder.best_weights["network._orig_mod.head.bias"]
    )
    for epochs, change in ((3, lambda model: None), (5, compiled)):
        assert len(train("run", epochs, ckpt_path="last", change=change)[1].history) == epochs


@pytest.mark.parametrize("architecture", ["dfnet", "stack", "residual", "prefiltered"])
def test_a_filters_lambda_max_reaches_the_operator(architecture):
    x, edge_index = torch.randn(30, 6), torch.randint(30, (2, 60))
    filter = {"kind": "first_order", "lambda_max": 2.5}
    model, data = (
        NodePredictor(6, 3, filter=filter, architecture=architecture),
        Arrays(edge_index, x, torch.arange(30) % 3, self_loops=False),
    )
    Trainer(max_epochs=2, enable_checkpointing=False, **QUIET).fit(model, data)
    expected = model.predict(data).probabilities
    assert model.eval()(x, edge_index).softmax(1).detach().numpy() == pytest.approx(
        expected, abs=1e-6
    )
    assert model.network(x, edge_index).shape == (30, 3)
