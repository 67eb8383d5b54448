"""Sets of runs: they go on after an interruption, and never with other data."""

import errno
import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml

from dfnets.cli import main
from dfnets.experiments import Ledger, Result, load_config
from dfnets.training import NodePredictor

SAMPLES = Path(__file__).parents[1] / "samples"
SEARCH = {
    "model.learning_rate": [1e-6, 0.05],
    "model.filter.contraction": {"low": 0.5, "high": 0.9},
}
COMMANDS = {
    "tune": ["tune", "--output=out", "--trials=2", "--seeds=2"],
    "repeats": ["fit", "--repeats=3", "--trainer.default_root_dir=out"],
    "repeats without a folder": ["fit", "--repeats", "3"],
    "reproduce": ["reproduce", "nell", "--only=recipe/public", "--seeds=3", "--output=out"],
}


def write_graph(seed=0):
    random, x = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(90, 3))
    edges = np.random.default_rng(0).integers(90, size=(2, 200))
    np.savez("graph.npz", edge_index=edges, x=x, y=random.integers(2, size=90))


@pytest.fixture(params=COMMANDS)
def command(request):
    """Each command that makes several runs, on a small graph in a file."""
    write_graph()
    config = {
        "data": {"class_path": "dfnets.data.Files", "init_args": {"edges": "graph.npz"}},
        "model": {"hidden_channels": [4], "filter": {"kind": "first_order"}},
        "trainer": {"max_epochs": 4, "check_val_every_n_epoch": 1},
        "compare": False,
        "search": SEARCH,
    }
    name = "nell" if request.param == "reproduce" else "small.yaml"  # a file hides a shipped one
    Path(name).write_text(yaml.safe_dump(config))
    return COMMANDS[request.param] + ([] if name == "nell" else [f"--config={name}"])


@pytest.fixture
def interrupt(monkeypatch):
    """Arranges for Ctrl-C in the given training step from now."""
    step, left = NodePredictor.training_step, [0]

    def counted(self, *arguments):
        left[0] -= 1
        if left[0] == 0:
            signal.raise_signal(signal.SIGINT)
        return step(self, *arguments)

    monkeypatch.setattr(NodePredictor, "training_step", counted)
    return lambda steps: left.__setitem__(0, steps)


def losses():
    [path] = Path().rglob("results.csv")
    return {key: result.metrics["val_loss"] for key, result in Ledger(path).results().items()}


def start_anew():
    for folder in ("out", "runs"):
        shutil.rmtree(folder, ignore_errors=True)


def test_the_same_command_goes_on_after_ctrl_c_and_a_full_disk(
    command, interrupt, refused, trainings, monkeypatch
):
    assert main(command) == 0
    whole = losses()
    start_anew()
    for steps in (2, 1, 3):  # twice in the first run, and once in the second
        interrupt(steps)
        assert "Repeat the command" in refused(*command)

    def fail_for_results(source, target, replace=os.replace):
        if Path(target).name == "results.csv":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", fail_for_results)
        assert "Free some space" in refused(*command)
    trainings.clear()
    assert main(command) == 0
    assert losses() == whole
    assert len(trainings) == len(whole) - 1
    assert trainings[0].settings.values.ckpt_path
    assert not [path for path in Path("out").glob(".*") if path.is_dir()]


def test_other_data_is_refused_and_the_same_data_is_not(command, interrupt, refused):
    interrupt(10)
    refused(*command)
    write_graph(seed=1)
    assert "the data is not that of the earlier runs" in refused(*command)
    write_graph()
    assert main(command) == 0
    if "--repeats" not in command:  # without a folder, a finished series is left alone
        write_graph(seed=1)
        assert "the data is not that of the earlier runs" in refused(*command)


def test_a_series_grows_but_takes_no_other_settings(refused, trainings):
    command = ["fit", f"--config={SAMPLES / 'search-1.yaml'}", "--trainer.default_root_dir=out"]
    assert "dropout must be" in refused(*command, "--repeats=2", "--model.dropout=2")
    assert main([*command, "--repeats=2"]) == main([*command, "--repeats=3"]) == 0
    assert [run.metrics["seed"] for run in trainings] == [0, 1, 2]
    assert json.loads(Path("out/summary.json").read_text())["repeats"] == 3
    assert "no runs of these settings" in refused(*command, "--repeats=3", "--model.steps=2")
    assert "omit it" in refused(*command, "--repeats=3", "--ckpt_path=out/2/last.ckpt")


def test_the_released_series_goes_on():
    shutil.copytree(SAMPLES / "series-1", "out")
    released = json.loads(Path("out/summary.json").read_text())
    options = "--repeats=3", "--trainer.default_root_dir=out"
    assert main(["fit", f"--config={SAMPLES / 'search-1.yaml'}", *options]) == 0
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["format_version"] == released.pop("format_version")
    for name in released.keys() - {"repeats"}:
        assert summary[name]["runs"][:2] == pytest.approx(released[name]["runs"], rel=1e-4)
        assert len(summary[name]["runs"]) == 3


def test_tune_sees_no_test_label_and_its_advice_works(asked_splits, capsys, refused):
    config = load_config("demo") | {"search": SEARCH, "test_after_fit": True}
    Path("space.yaml").write_text(yaml.safe_dump(config))
    tune = ["tune", "--config=space.yaml", "--output=a study", "--trainer.max_epochs=8"]
    assert "dropuot" in refused(*tune, "--model.dropuot=0")  # and the folder stays usable
    for trials in (2, 4):
        assert main([*tune, "--test_after_fit=true", f"--trials={trials}"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("--model.learning_rate=") == 4
    assert set(asked_splits) == {"train", "val"}
    assert load_config("a study/best.yaml")["model"]["learning_rate"] == 0.05
    assert main(shlex.split(printed.rpartition("Train it with: dfnets")[2])) == 0
    assert json.loads(Path("runs/1/metrics.json").read_text())["test_accuracy"] > 0.3
    assert "other settings" in refused(*tune, "--model.steps=2")


def test_a_study_notices_an_edited_file_of_settings(refused):
    tune = ["tune", f"--config={SAMPLES / 'search-1.yaml'}", "--output=out", "--trials=1"]
    Path("model.yaml").write_text("dropout: 0.1")
    assert main([*tune, "--model=model.yaml"]) == 0
    Path("model.yaml").write_text("dropout: 0.2")
    assert "other settings" in refused(*tune, "--model=model.yaml")


RELEASED_TUNE = ["tune", f"--config={SAMPLES / 'search-1.yaml'}", "--output=out", "--seeds=2"]
RELEASED_TUNE += ["--model.dropout", "0.1", "--trainer.max_epochs=4"]


@pytest.mark.parametrize(
    "damage", [b"", b'{"op_code":4,"work', b'{"op_code":4,"w{"op_code":0}\n'], ids=str
)
def test_the_released_study_goes_on(damage, capsys, refused):
    shutil.copytree(SAMPLES / "study-1", "out")
    with open("out/study.jsonl", "ab") as journal:
        journal.write(damage)
    assert "other settings" in refused(*RELEASED_TUNE, "--model.dropout=0.2")
    assert main([*RELEASED_TUNE, "--trials=4"]) == 0
    assert capsys.readouterr().out.count("--model.steps=") == 1
    trials = json.loads(Path("out/study.json").read_text())["trials"]
    assert [trial["score"] for trial in trials[:3]] == [0.6875, 0.84375, 0.6875]
    assert trials[1]["params"]["model.hidden_channels"] == "[3, 2]"


def test_a_released_studys_best_score_is_not_taken_on_trust(capsys):
    shutil.copytree(SAMPLES / "study-1", "out")
    journal = Path("out/study.jsonl")
    journal.write_text(journal.read_text().replace("[0.6875]", "[0.99]"))  # as from other data
    assert main([*RELEASED_TUNE, "--trials=3"]) == 0
    assert "Best: trial 1, with 0.8438" in capsys.readouterr().out
    assert load_config("out/best.yaml")["model"]["learning_rate"] == 0.0525


FORMAT_1 = (
    "format_version,settings,digest,seed,val,test,seconds\n1,a --b=[1],a-12,0,80.5,79.0,3.1\n"
)
STORED = Result("a --b=[1]", "a-12", 0, 80.5, 79.0, 3.1, "", {})
ADDED = Result("c, d", "c-1", 1, None, None, None, "e:f", {"diverged": 'a "loss"}, of NaN'})


@pytest.mark.parametrize(
    "text", [FORMAT_1, "\ufeff" + FORMAT_1.replace("\n", "\r\n") + ",,,,,,\r\n", FORMAT_1.strip()]
)
def test_a_results_file_is_read_as_saved_and_keeps_its_runs(text):
    Path("results.csv").write_bytes(text.encode())
    Ledger("results.csv").add(ADDED)
    assert list(Ledger("results.csv").results().values()) == [STORED, ADDED]


def test_a_results_file_that_is_cut_off_anywhere_keeps_its_whole_lines():
    ledger = Ledger("results.csv")
    for result in (STORED, ADDED):
        ledger.add(result)
    whole = ledger.path.read_text()
    for length in range(len(whole)):
        ledger.path.write_text(whole[:length])
        found, lines = list(ledger.results().values()), whole[:length].count("\n")
        assert found in ([STORED, ADDED][: max(lines - 1, 0)], [STORED, ADDED][:lines])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FORMAT_1.replace(",", ";"), "line 1: the header"),
        (FORMAT_1.replace("79.0", "nan").strip(), "line 2: scores must"),
        (FORMAT_1.replace("79.0", "79,0"), "line 2: it has 8 cells"),
        (FORMAT_1.replace("\n1,", "\n3,"), "line 2: .*version"),
        (FORMAT_1 + "1,a --b=[1],a-12,0,80.5,70,3.1", "line 3: an earlier line"),
    ],
)
def test_a_damaged_results_file_is_refused(text, cause):
    Path("results.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        Ledger("results.csv").results()
