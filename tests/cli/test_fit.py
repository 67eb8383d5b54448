import csv
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
import yaml

from dfnets.cli import main
from dfnets.data import Digits
from dfnets.experiments import shipped_configs
from dfnets.experiments._settings import Settings
from dfnets.training import NodePredictor, read_checkpoint
from tests.data.people import write_people
from tests.data.test_planetoid import MakesAFolder

SAMPLES = Path(__file__).parents[1] / "samples"


def log(folder):
    with open(Path(folder, "metrics.csv")) as file:
        return list(csv.DictReader(file))


def test_the_demo_learns_and_leaves_a_whole_run(fit, capsys):
    metrics = fit("run", epochs=40)
    files = ["best.ckpt", "config.yaml", "last.ckpt", "metrics.csv", "metrics.json"]
    assert sorted(os.listdir("run")) == files
    assert metrics["backend"] == "native"
    assert 0.85 < metrics["test_accuracy"] < 1
    assert metrics["val_accuracy"] == max(float(row["val_accuracy"]) for row in log("run"))
    assert len(log("run")) == 40
    assert f"accuracy {metrics['test_accuracy']:.1%}" in capsys.readouterr().out
    for name in ("best", "last"):
        assert "state_dict" in torch.load(f"run/{name}.ckpt", weights_only=True)


@pytest.mark.parametrize(("command", "split"), [("validate", "val"), ("test", "test")])
def test_the_best_checkpoint_alone_gives_the_reported_scores(command, split, fit, capsys):
    metrics = fit("run", "--model.learning_rate=0.5", epochs=12)
    assert metrics["best_epoch"] < 12
    capsys.readouterr()
    assert main([command, "--ckpt_path", "run/best.ckpt"]) == 0
    assert f"loss {metrics[split + '_loss']:.4g}" in capsys.readouterr().out


def test_tuning_runs_never_ask_for_the_test_labels(fit, asked_splits):
    assert "test_accuracy" not in fit("run", "--test_after_fit=false")
    assert set(asked_splits) == {"train", "val"}


@pytest.mark.parametrize("precision", ["32-true", "64-true"])
def test_a_resumed_run_equals_an_unbroken_one(precision, fit):
    whole = fit("whole", f"--trainer.precision={precision}", epochs=9)
    fit("parts", f"--trainer.precision={precision}", epochs=4)
    resumed = fit("parts", "--ckpt_path", "parts/last.ckpt", epochs=9, config="parts/config.yaml")
    assert resumed["test_loss"] == whole["test_loss"]
    assert log("parts") == log("whole")


def test_patience_stops_a_stalled_run(fit):
    metrics = fit("run", "--patience=3", "--model.learning_rate=0.5", epochs=100)
    assert metrics["epochs"] == metrics["best_epoch"] + 3 < 100


def test_rare_validation_still_covers_the_last_epoch(fit):
    fit("run", "--trainer.check_val_every_n_epoch=4")
    assert [row["epoch"] for row in log("run") if row["val_loss"]] == ["4", "6"]


@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_other_precisions_learn(precision, fit):
    assert fit("run", f"--trainer.precision={precision}", epochs=20)["val_accuracy"] > 0.7


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_saves_and_resumes_exactly(number, fit, refused, monkeypatch):
    whole, step = fit("whole"), NodePredictor.training_step

    def interrupted(self, *arguments):
        if self.current_epoch == 2:
            signal.raise_signal(number)
        return step(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(NodePredictor, "training_step", interrupted)
        assert "Saving" in refused("fit", "--config=demo", "--trainer.default_root_dir=parts")
    assert fit("parts", "--ckpt_path=parts/last.ckpt")["test_loss"] == whole["test_loss"]
    assert log("parts") == log("whole")


def test_a_lightning_logger_gets_the_metrics(fit):
    fit("run", "--trainer.logger={class_path: CSVLogger, init_args: {save_dir: logs}}")
    assert "val_accuracy" in next(Path("logs").rglob("metrics.csv")).read_text()


def test_runs_never_overwrite_one_another(refused):
    brief = ["fit", "--config=demo", "--trainer.max_epochs=1"]
    assert main(brief) == main(brief) == 0
    assert sorted(os.listdir("runs")) == ["1", "2"]
    assert "runs/1 is not empty" in refused(*brief, "--trainer.default_root_dir=runs/1")
    other = ["--trainer.default_root_dir=runs/1", "--ckpt_path=runs/2/last.ckpt"]
    assert "runs/1 is not empty" in refused(*brief, *other)


@pytest.mark.parametrize("copy", ["run/earlier.ckpt", "last.ckpt"])
def test_resuming_from_a_copy_overwrites_neither_later_epochs_nor_a_users_config(copy, fit):
    fit("run", epochs=2)
    shutil.copy("run/last.ckpt", copy)
    shutil.copy(shipped_configs() / "demo.yaml", "config.yaml")
    fit("run", "--ckpt_path=last", epochs=5)
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    resume = "fit", "--config=config.yaml", f"--ckpt_path={copy}", "--trainer.max_epochs=3"
    assert main(resume) == 0
    assert {path: path.read_bytes() for path in before} == before
    assert log("runs/1") == log("run")[:3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model.dropuot=0.1"], "dropuot"),
        (["--model.dropout=1"], "dropout must be at least 0 and below 1"),
        (["--model.filter={kind: authors}"], "would diverge"),
        (["--format_version=99"], "upgrade"),
        (["--config=nowhere.yaml"], "no config nowhere.yaml"),
        (["--ckpt_path=nowhere.ckpt"], "nowhere.ckpt"),
        (["--data.neighbours=0"], "error: neighbours must be at least 1, but it is 0.\n"),
        (["--trainer.limit_val_batches=-1"], "cannot work here"),
        (["--trainer.devices=2"], "one process"),
        (["--trainer.accelerator=abacus"], "abacus"),
    ],
)
def test_bad_options_are_named_and_leave_no_folder(options, message, refused):
    assert message in refused("fit", "--config=demo", *options)
    assert os.listdir() == []


def test_an_error_without_words_gets_some(refused, monkeypatch):
    monkeypatch.setattr(Digits, "read", lambda self: bytearray(2**62))
    assert "error: the memory ran out" in refused("fit", "--config=demo")


def test_a_checkpoint_does_not_override_options_silently(fit, refused):
    fit("run")
    assert "trained with 10" in refused("test", "--ckpt_path=run/best.ckpt", "--model.steps=3")
    assert "last.ckpt" in refused("fit", "--config=demo", "--ckpt_path=run/best.ckpt")


def test_a_loss_that_turns_nan_stops_the_run_and_keeps_the_best(refused, monkeypatch):
    step = NodePredictor.training_step
    monkeypatch.setattr(
        NodePredictor,
        "training_step",
        lambda self, *a: step(self, *a) * (torch.nan if self.current_epoch == 3 else 1),
    )
    assert "epoch 4. The likely cause" in refused("fit", "--config=demo")
    weights = read_checkpoint("runs/1/best.ckpt")["state_dict"]
    assert all(value.isfinite().all() for value in weights.values())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c: c["dfnets"].update(format_version=99), "upgrade"),
        (lambda c: c.pop("dfnets"), "not a dfnets checkpoint"),
        (lambda c: c.update(extra=MakesAFolder("made")), "could run code"),
        (
            lambda c: c["hyper_parameters"].update(filter={"class_path": "planted.X"}),
            "names a class",
        ),
        (lambda c: c["hyper_parameters"].update(_class_path="planted.X"), "names a class"),
        (lambda c: c["dfnets"]["data"].update(name="planted.X"), "data"),
    ],
)
def test_a_checkpoint_runs_and_imports_nothing(spoil, message, refused, monkeypatch, tmp_path):
    (tmp_path / "planted.py").write_text("X = 1")
    monkeypatch.syspath_prepend(tmp_path)
    checkpoint = read_checkpoint(SAMPLES / "run-1/best.ckpt")
    spoil(checkpoint)
    torch.save(checkpoint, "bad.ckpt")
    assert message in refused("test", "--ckpt_path=bad.ckpt")
    assert "planted" not in sys.modules
    assert not os.path.exists("made")


def test_a_cut_off_checkpoint_is_named(refused):
    Path("cut.ckpt").write_bytes((SAMPLES / "run-1/best.ckpt").read_bytes()[:2000])
    assert "cut.ckpt is cut off" in refused("test", "--ckpt_path=cut.ckpt")


def test_format_1_still_scores_and_resumes(fit):
    run = SAMPLES / "run-1"
    recorded = yaml.safe_load((run / "metrics.json").read_text())
    model, batch = NodePredictor.load_from_checkpoint(run / "best.ckpt"), Digits().batch("val")
    logits = model(batch.features, batch.operator)[batch.nodes]
    loss = torch.nn.functional.cross_entropy(logits, batch.labels)
    assert loss.item() == pytest.approx(recorded["val_loss"], rel=0.02)  # ties among neighbours
    resumed = fit("run", "--ckpt_path", run / "last.ckpt", config=run / "config.yaml", epochs=32)
    assert resumed["epochs"] == 32
    assert resumed["val_accuracy"] >= recorded["val_accuracy"]


@pytest.mark.parametrize(
    "config", sorted(shipped_configs().rglob("*.yaml")), ids=lambda path: path.stem
)
@pytest.mark.usefixtures("tiny_data")
@pytest.mark.filterwarnings("error:the chosen network does not read")
def test_every_shipped_config_trains(config, fit):
    options = write_people() if config.stem in ("files", "minibatch", "links") else []
    assert fit("run", *options, config=config, epochs=2)["best_epoch"] in (1, 2)


def test_cora_trains_on_the_real_data(fit, real_data, monkeypatch):
    monkeypatch.setenv("DFNETS_DATA", str(real_data))
    assert fit("run", "--test_after_fit=false", config="cora", epochs=200)["val_accuracy"] > 0.75


class WithOwnNames(Digits):
    def read(self):
        self.task = self._labels = self._features = self._graph = self._operator = "the user's"
        return super().read()


def test_a_users_datamodule_keeps_its_attributes(fit):
    assert fit("run", f"--data={__name__}.WithOwnNames")["val_accuracy"] > 0.3


def test_format_5_resumes_with_what_it_carries(fit):
    shutil.copytree(SAMPLES / "run-5-carried", "run")
    resumed = fit("run", "--ckpt_path=run/last.ckpt", config="run/config.yaml", epochs=8)
    whole = fit("whole", config=SAMPLES / "run-5-carried/config.yaml", epochs=8)
    assert resumed["epochs"] == whole["epochs"] == 8
    weights = (read_checkpoint(f"{folder}/last.ckpt")["state_dict"] for folder in ("run", "whole"))
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_alike_in_any_locale(encoding, monkeypatch):
    monkeypatch.setattr("locale.getpreferredencoding", lambda *_: "cp1252")
    data = "{class_path: Files, init_args: {edges: e.csv, label_column: catégorie}}"
    Path("data.yaml").write_text(data, encoding)
    Path("whole.yaml").write_text(f"data: {data}", encoding)
    for option in (("config", "whole.yaml"), ("data", "data.yaml")):
        assert Settings([option]).values.data.init_args.label_column == "catégorie"
