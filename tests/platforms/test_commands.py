"""The commands, where systems differ. `make windows` runs these in Windows' Python too."""

import copy
import io
import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback
from torch.utils.data import DataLoader

import dfnets
from dfnets import experiments
from dfnets._shell import shell_words
from dfnets.cli import main
from tests.platforms.luggage import COUNT, EDGES, FILES, NODES, run, write_tables
from tests.support import assert_close, random_edges, random_laplacian, value_and_gradients


def through_the_shell(words):
    """Returns the arguments that a program gets when these words are pasted after its name."""
    program = shell_words(sys.executable, "-c", "import json,sys;print(json.dumps(sys.argv[1:]))")
    return json.loads(subprocess.check_output(f"{program} {words}", shell=True))


def test_the_demo_learns_on_the_native_kernel():
    run("fit", "--config=demo", "--model.backend=native", "--trainer.max_epochs=60")
    assert json.loads(Path("runs/1/metrics.json").read_bytes())["test_accuracy"] > 0.85
    run("plot", "runs/1")
    assert Path("runs/1/plots/curves.png").exists()


def test_every_instruction_set_agrees_with_the_reference():
    run("info", "--check")
    if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        assert "avx2" in dfnets.ops.available_instruction_sets()


def test_quoted_words_arrive_as_they_are():
    words = ["plain", "two words", "é", "R&D (new)", '["a b", "c"]', "C:\\a b\\", "it's", "a|b", ""]
    assert through_the_shell(shell_words(*words)) == words


class PressesCtrlC(Callback):
    def on_train_epoch_start(self, trainer, _):
        if trainer.current_epoch == 2:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.usefixtures("_with_ctrl_c")
def test_after_ctrl_c_the_advised_command_ends_as_an_unbroken_run(capsys):
    write_tables()
    fit = ["fit", *FILES, "--trainer.max_epochs=6", "--compare=false"]
    run(*fit, "--trainer.default_root_dir=whole")
    pressing = f"--trainer.callbacks=[{__name__}.PressesCtrlC]"
    with pytest.raises(SystemExit, match="130"):
        main([*fit, pressing, "--trainer.default_root_dir=l'été (R&D)"])
    run(*through_the_shell(re.search("Resume with: dfnets (.*)", capsys.readouterr().out)[1]))
    assert Path("l'été (R&D)/metrics.csv").read_bytes() == Path("whole/metrics.csv").read_bytes()
    assert sorted(os.listdir("l'été (R&D)")) == sorted(os.listdir("whole"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_as_notepad_and_powershell_save_it(encoding, capsys):
    write_tables()
    options = f"edges: {EDGES}\n    nodes: {NODES}\n    label_column: catégorie 類\n"
    config = f"data:\n  class_path: dfnets.data.Files\n  init_args:\n    {options}"
    Path("réglages.yaml").write_text(config, encoding)
    run("inspect", "--config=réglages.yaml")
    assert "élevé" in capsys.readouterr().out


def test_names_can_be_printed_to_a_pipe():
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"} if os.name == "posix" else None
    command = [Path(sysconfig.get_path("scripts"), "dfnets"), "recommend", "--data.edges=likes.csv"]
    Path("likes.csv").write_text("user,item,類\nann,tea,a\nann,jam,b\nbob,tea,c\n", "utf-8")
    assert "類" in subprocess.check_output(command, env=environment).decode()


def test_a_script_goes_on_where_its_output_has_a_code_page(monkeypatch):
    write_tables()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    run("inspect", *FILES[:4])
    options = dict(option.removeprefix("--").split("=") for option in FILES)
    experiments.run(None, options | {"trainer.max_epochs": 2, "compare": False})
    assert sys.stdout.errors == "strict"
    assert written.getvalue().count(b"Task:       multiclass: \xe9lev\xe9 (173), \\u4f4e") == 2


def test_a_folder_of_parquet_parts_is_read():
    write_tables()
    for part, edges in pd.read_csv(EDGES).groupby(lambda row: row % 2):
        Path(f"arêtes 図/année={part}").mkdir(parents=True)
        edges.to_parquet(f"arêtes 図/année={part}/part-0.parquet", index=False)
    options = "--data.ignore_columns=année", "--top=2", "--output=été.xlsx"
    run("recommend", "--data.edges=arêtes 図", *options)
    assert len(pd.read_excel("été.xlsx")) == 2 * COUNT


def test_repeated_runs_leave_no_lock_in_the_way():
    fit = ["fit", "--config=demo", "--trainer.max_epochs=2", "--trainer.default_root_dir=series"]
    run(*fit, "--repeats=2")
    run(*fit, "--repeats=3")
    assert json.loads(Path("series/summary.json").read_bytes())["repeats"] == 3
    assert not list(Path("series").rglob("*.partial"))


def test_windows_refuses_several_ranks(monkeypatch):
    monkeypatch.setattr("dfnets.experiments._ranks.sys", type("sys", (), {"platform": "win32"}))
    with pytest.raises(ValueError, match="on Windows, training runs in one process"):
        run("fit", "--config=demo", "--trainer.devices=2")
    assert os.listdir() == []


def test_an_accelerated_model_agrees_with_pyg():
    from torch_geometric.nn import GAT, GCN, GraphSAGE

    edges, x = random_edges(50, 200), torch.randn(50, 8)
    for kind in (GCN, GraphSAGE, GAT):
        plain = kind(8, 16, num_layers=2)
        fast = dfnets.accelerate(copy.deepcopy(plain))
        found = [value_and_gradients(lambda x, m=m: m(x, edges), [x]) for m in (fast, plain)]
        for actual, expected in zip(*found, strict=True):
            assert_close(actual, expected)


class Filters:
    def __init__(self):
        self.operator = random_laplacian()

    def __call__(self, signals):
        return dfnets.feedback_filter(self.operator, signals[0], [-0.5], [0.5], steps=3)


def test_a_spawned_worker_can_filter():
    signals, filters = torch.randn(1, 30, 4), Filters()
    loader = DataLoader(signals, collate_fn=filters, num_workers=1, multiprocessing_context="spawn")
    assert_close(next(iter(loader)), filters(signals))


def test_an_error_in_ones_own_code_is_given_its_line(monkeypatch, capsys):
    Path("own_part.py").write_text(
        "import pytorch_lightning\n"
        "class Fails(pytorch_lightning.Callback):\n"
        "    def on_train_start(self, *_):\n"
        "        raise ValueError('no')\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delenv("DFNETS_DEBUG")
    assert main(["fit", "--config=demo", "--trainer.callbacks=[own_part.Fails]"]) == 1
    assert "error: no\n  in own_part.py, line 4;" in capsys.readouterr().err
