"""Each kind of run through `fit`, `predict` and resuming, whole and stopped at each stage."""

import json
import re
import shlex
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback

from dfnets.cli import main
from dfnets.predict import _predictor, _trees
from dfnets.training import NodePredictor, _recorder
from tests.cli.test_predict import predict
from tests.processes import ended, forked, started

COUNT = 350
FILES = ["--config=files", "--data.edges=edges.csv", "--data.nodes=nodes.csv"]
FILES += ["--data.label_column=y", "--model.hidden_channels=[4]"]
GENERATED = ["--data=PowerLaw", "--data.nodes=600", "--data.edges=2000", "--data.classes=2"]
KINDS = {
    "trees": FILES,
    "trees without graph columns": [*FILES, "--data.graph_columns=false"],
    "calibration alone": [*FILES, "--model.trees=false"],
    "weights in bfloat16": [*FILES, "--trainer.precision=bf16-true", "--model.class_weights=[1,2]"],
    "balanced weights": [*FILES, "--model.class_weights=balanced"],
    "logarithms": [*FILES, "--data.label_column=views", "--data.ignore_columns=y"],
    "trees on a dataset": [*GENERATED, "--model.trees=true"],
    "network alone": GENERATED,
}
RANKS = "--trainer.devices=2"


@pytest.fixture(autouse=True)
def _files(_in_empty_folder, monkeypatch, threads):
    threads(1)
    monkeypatch.setattr(_trees, "_ROUNDS", 15)
    write_files()


@pytest.fixture(autouse=True)
def _with_ctrl_c():
    """A process that a shell starts in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def write_files(**columns):
    random = np.random.default_rng(0)
    edges = pd.DataFrame(random.integers(COUNT, size=(900, 2)), columns=["source", "target"])
    edges.to_csv("edges.csv", index=False)
    x = random.normal(size=COUNT)
    y = np.where(x + 0.5 * random.normal(size=COUNT) > 1, "fraud", "ok")
    nodes = {"id": range(COUNT), "x": x, "y": y}
    nodes["views"] = np.exp(2 * x + random.normal(size=COUNT))
    pd.DataFrame(nodes | columns).to_csv("nodes.csv", index=False)


def command(options, folder):
    return ["fit", *options, "--trainer.max_epochs=4", f"--trainer.default_root_dir={folder}"]


def status_of(arguments):
    try:
        return main(arguments)
    except SystemExit as exit:
        return exit.code


def interrupt_at(stage, patch):
    """Makes Ctrl-C come at the start of a stage."""
    holder, name, has_come = {
        "training": (NodePredictor, "training_step", lambda task, *_: task.current_epoch == 2),
        "trees": (_predictor, "fit_trees", lambda *_: True),
        "calibration": (_predictor, "fit_calibration", lambda *_: True),
        "test": (NodePredictor, "test_step", lambda *_: True),
        "comparison": (_recorder.MemoryRecorder, "on_train_batch_start", lambda *_: True),
    }[stage]
    original = getattr(holder, name)

    def interrupted(*arguments):
        if has_come(*arguments):
            signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    patch.setattr(holder, name, interrupted)


def resume_as_advised(said):
    return main(shlex.split(re.search("Resume with: dfnets (.*)", said)[1]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_stopped_run_is_whole_or_says_how_to_finish_it(kind, monkeypatch, capsys, refused):
    options = [*KINDS[kind], "--compare=false"]
    assert main(command(options, "whole")) == 0
    expected = predict(checkpoint="whole/best.ckpt")
    whole = json.loads(Path("whole/metrics.json").read_text())
    has_trees, is_calibrated = "trees_share" in whole, kind != "network alone"
    assert has_trees == (kind not in ("calibration alone", "network alone"))
    for name in ("best", "last"):  # as Lightning's own Trainer opens them
        torch.load(f"whole/{name}.ckpt", weights_only=True)

    for stage in ["training", *["trees"] * has_trees, *["calibration"] * is_calibrated, "test"]:
        best = f"{stage}/best.ckpt"
        with monkeypatch.context() as patch:
            interrupt_at(stage, patch)
            assert status_of(command(options, stage)) == 130
        said = capsys.readouterr().out
        assert not Path(stage, "metrics.json").exists()
        if stage == "test":
            pd.testing.assert_frame_equal(predict(checkpoint=best), expected)
        elif is_calibrated:
            advice = re.search("Resume with: .*", said)[0]
            for other in ("predict", "test", "validate"):
                assert advice in refused(other, "--ckpt_path", best)
            with pytest.raises(ValueError, match="Resume with"):
                NodePredictor.load_from_checkpoint(best)
        else:
            with pytest.warns(UserWarning, match="best epoch so far.*Resume with"):
                predict(checkpoint=best)
        assert resume_as_advised(said) == 0
        pd.testing.assert_frame_equal(predict(checkpoint=best), expected)
        resumed = json.loads(Path(stage, "metrics.json").read_text())
        assert resumed["test_loss"] == whole["test_loss"]


def test_ctrl_c_during_the_comparison_leaves_a_finished_run(monkeypatch):
    assert main(command([*FILES, "--compare=false"], "whole")) == 0
    interrupt_at("comparison", monkeypatch)
    assert status_of(command(FILES, "run")) == 130
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert "test_loss" in json.loads(Path("run/metrics.json").read_text())
    pd.testing.assert_frame_equal(predict(), predict(checkpoint="whole/best.ckpt"))


def test_sigterm_during_the_comparison_is_no_success(monkeypatch):
    def terminate(*_):
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(_recorder.MemoryRecorder, "on_train_batch_start", terminate)
    assert status_of(command(FILES, "run")) == 143


KILLED_IN_THE_TREES = """
import os, signal, dfnets.cli, dfnets.predict._predictor
def kill(*_):
    os.killpg(0, signal.SIGKILL)
dfnets.predict._predictor.fit_trees = kill
dfnets.cli.program()
"""


def test_a_run_on_ranks_that_is_killed_in_the_trees_ends_alike(refused):
    options = [*FILES, RANKS, "--compare=false"]
    Path("killed.py").write_text(KILLED_IN_THE_TREES)  # a file, since each rank runs it
    with started("killed.py", *command(options, "run")) as process:
        assert ended(process)[0] == -signal.SIGKILL
    said = refused("predict", "--ckpt_path=run/best.ckpt")
    resume = shlex.split(re.search("Resume with: dfnets (.*)", said)[1])
    for arguments in (resume, command(options, "whole")):
        with forked("-m", "dfnets", *arguments) as process:
            status, said = ended(process)
        assert status == 0, said
    pd.testing.assert_frame_equal(predict(), predict(checkpoint="whole/best.ckpt"))


def test_a_stopped_run_has_curves_and_can_be_finished_as_it_stands(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        interrupt_at("training", patch)
        assert status_of(command([*FILES, "--compare=false"], "run")) == 130
    assert main(["plot", "run"]) == 0
    assert [path.name for path in Path("run/plots").iterdir()] == ["curves.png"]
    with pytest.warns(UserWarning, match="the network alone"):
        predict(checkpoint="run/last.ckpt")
    resume = ["fit", "--config=run/config.yaml", "--ckpt_path=run/last.ckpt"]
    assert main([*resume, "--trainer.max_epochs=3"]) == 0
    assert "Trained 3 epochs" in capsys.readouterr().out
    assert len(predict()) == COUNT


def test_a_run_whose_trees_do_not_fit_can_be_finished_without_them(monkeypatch, refused):
    monkeypatch.setattr(_predictor, "fit_trees", lambda *_: bytearray(2**62))
    assert "memory ran out" in refused(*command([*FILES, "--compare=false"], "run"))
    resume = ["fit", "--config=run/config.yaml", "--ckpt_path=run/last.ckpt"]
    assert main([*resume, "--model.trees=false"]) == 0
    assert len(predict()) == COUNT


def test_a_run_whose_loss_turns_nan_leaves_a_whole_model(refused, monkeypatch):
    assert main([*command([*FILES, "--compare=false"], "whole"), "--trainer.max_epochs=2"]) == 0
    step = NodePredictor.training_step
    monkeypatch.setattr(
        NodePredictor,
        "training_step",
        lambda self, *a: step(self, *a) * (torch.nan if self.current_epoch == 2 else 1),
    )
    assert "stopped being finite" in refused(*command(FILES, "run"))
    pd.testing.assert_frame_equal(predict(), predict(checkpoint="whole/best.ckpt"))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (FILES, "trees need LightGBM"),
        (["--config=demo", "--model.trees=true"], "200 training nodes, and there are 50"),
        ([*FILES, "--model.trees=false", "--monitor=val_rmse"], "val_rare_f1"),
        ([*GENERATED, "--monitor=val_recall"], "which this task lacks"),
        (
            [*FILES, "--model.trees=false", "--data.label_column=x", "--model.log_targets=true"],
            "at least 0",
        ),
    ],
)
def test_what_would_fail_later_is_refused_before_a_folder_is_made(
    options, said, refused, monkeypatch
):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    assert said in refused(*command(options, "run"))
    assert not Path("run").exists()


class KeepsAnObject(Callback):
    def state_dict(self):
        return {"seen": pd.Timestamp(0)}


def test_a_state_that_will_not_open_is_named_at_the_first_write(fit):
    with pytest.warns(UserWarning, match="last.ckpt will not open.*pandas"):
        fit("run", f"--trainer.callbacks=[{__name__}.KeepsAnObject]", epochs=1)


def test_the_summary_says_why_there_are_no_trees(capsys):
    assert main(command([*FILES, "--data.split_shares=[0.2,0.4,0.4]"], "run")) == 0
    assert "the network alone, since trees need 200 training nodes" in capsys.readouterr().out


def write_frauds(in_val):
    """One node in twelve is a fraud, which `x` shows clearly."""
    number = np.arange(COUNT)
    is_fraud, split = number % 12 == 0, np.array(["train", "train", "train", "val", "test"])
    split = split[number % 5]
    split[np.flatnonzero(is_fraud & (split == "val"))[in_val:]] = "train"
    x = 5 * is_fraud + np.random.default_rng(1).normal(size=COUNT)
    write_files(y=np.where(is_fraud, "fraud", "ok"), x=x, split=split)


def test_a_series_prints_the_names_that_a_run_does(capsys):
    assert main([*command(FILES, "two"), "--repeats=2", "--compare=false"]) == 0
    runs, _, series = capsys.readouterr().out.partition("Mean ± deviation")
    of_a_run = re.findall(r"(\w+) [\d.]+%?(?:,|$)", re.search("Test: (.*)", runs)[1])
    assert {"macro_f1", "rare_recall"} < set(of_a_run) == set(re.findall(r"test_(\w+)", series))


def test_validation_nodes_of_one_class_are_refused(refused):
    write_frauds(in_val=0)
    assert "val nodes has 'fraud'" in refused(*command(FILES, "run"))
    assert main(command([*FILES, "--data.use_stored_split=false", "--compare=false"], "run")) == 0


@pytest.mark.parametrize("in_val", [1, 2])
def test_one_or_two_frauds_among_them_suffice(in_val, fit):
    write_frauds(in_val)
    found = fit("run", *FILES[1:], "--compare=false", config="files", epochs=30)
    assert found["test_recall"] > 0.6


def test_a_class_that_no_training_node_has_is_named(capsys):
    split = np.array(["train", "train", "train", "val", "test"])[np.arange(COUNT) % 5]
    y = np.where(np.arange(COUNT) % 2, "art", "law")
    write_files(y=np.where((split == "test") & (y == "art"), "new", y), split=split)
    assert main(command([*FILES, "--compare=false"], "run")) == 0
    assert "no training node has 'new'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("target", "logarithms"),
    [
        (lambda x, noise: np.exp(2 * x + noise), True),
        (lambda x, noise: np.exp(2 * x + noise).round(), True),
        (lambda x, noise: 20 + x + noise, False),
        (lambda x, noise: np.exp(2 * x) - 1, False),
    ],
    ids=["skewed", "counts", "even", "negative"],
)
def test_skewed_targets_are_learned_as_logarithms_by_default(target, logarithms, fit):
    x, noise = np.random.default_rng(1).normal(size=(2, COUNT))
    write_files(x=x, y=target(x, noise))
    options = "--compare=false", "--data.task=regression", "--data.feature_columns=x"
    options += ("--data.trusted_columns=x",)
    fit("run", *FILES[1:], *options, config="files", epochs=2)
    assert NodePredictor.load_from_checkpoint("run/best.ckpt").hparams.log_targets is logarithms


def test_a_skewed_target_that_is_linear_in_a_feature_keeps_its_scale(fit):
    write_files(y=(size := np.random.default_rng(1).lognormal(size=COUNT)) + 0.01, x=size)
    fit("run", *FILES[1:], "--compare=false", "--data.trusted_columns=x", config="files", epochs=2)
    assert NodePredictor.load_from_checkpoint("run/best.ckpt").hparams.log_targets is False
