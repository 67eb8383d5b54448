from pathlib import Path

import pytest
import yaml

from dfnets.cli import _reproduce, main
from dfnets.cli._arguments import shipped_configs
from dfnets.cli._experiments import EXPERIMENTS
from dfnets.cli._quiet import fit_quietly
from dfnets.cli._results import markdown_table
from dfnets.data import Digits

BRIEF = ["--trainer.max_epochs=2", "--trainer.check_val_every_n_epoch=1"]


@pytest.mark.usefixtures("tiny_data")
def test_reproduce_resumes_and_marks_what_was_not_run(monkeypatch):
    runs = []
    monkeypatch.setattr(
        _reproduce, "fit_quietly", lambda *a, **k: runs.append(1) or fit_quietly(*a, **k)
    )
    for seeds in (1, 2):
        assert main(["reproduce", "dense", "--only=^GCN/cora", f"--seeds={seeds}", *BRIEF]) == 0
    assert len(runs) == 2
    row = Path("runs/reproduce/dense.md").read_text().splitlines()[2]
    assert "(2, " in row
    assert row.endswith("| not run | not run |")
    assert Path("runs/reproduce/dense.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "only"),
    [
        ("ablation", "only/cora"),
        ("orders", "p = 9.*cora"),
        ("few-labels", "cora 1%/GCN"),
        ("authors-nodes", "^GCN"),
        ("recipes", "^(cora|chameleon)/"),
    ],
)
def test_experiments_run_on_the_real_data(name, only, real_data, monkeypatch):
    monkeypatch.setenv("DFNETS_DATA", str(real_data))
    assert main(["reproduce", name, "--only", only, "--seeds=1", *BRIEF]) == 0
    assert "(1, " in Path(f"runs/reproduce/{name}.md").read_text()


@pytest.mark.usefixtures("tiny_data")
def test_tsne_embeds_each_model():
    assert main(["reproduce", "tsne", "--only=cora", *BRIEF]) == 0
    assert len(list(Path("runs/reproduce/results").glob("*/0.npz"))) == 3


def test_every_cell_has_a_config():
    names = {cell.config for make in EXPERIMENTS.values() for cell in make()}
    assert [name for name in names if not (shipped_configs() / f"{name}.yaml").exists()] == []


def test_a_cell_reports_all_runs():
    runs = [{"test_accuracy": a, "train_seconds": 3} for a in (0.8, 0.9)] + [{"diverged": True}]
    assert "| a | 85.0 ± 7.1 (2, 3 s) 1 diverged |" in markdown_table({("a", "b"): runs})


def test_tune_resumes_and_sees_no_test_label(asked_splits, fit, capsys, refused):
    config = yaml.safe_load((shipped_configs() / "demo.yaml").read_text())
    space = {
        "model.learning_rate": [1e-6, 0.05],
        "model.filter.contraction": {"low": 0.5, "high": 0.9},
    }
    Path("space.yaml").write_text(
        yaml.safe_dump(config | {"search": space, "test_after_fit": True})
    )
    tune = ["tune", "--config=space.yaml", "--output=study", "--trainer.max_epochs=8"]
    for trials in (2, 4):
        assert main([*tune, "--test_after_fit=true", f"--trials={trials}"]) == 0
    assert capsys.readouterr().out.count("--model.learning_rate=") == 4
    assert set(asked_splits) == {"train", "val"}
    assert yaml.safe_load(Path("study/best.yaml").read_text())["model"]["learning_rate"] == 0.05
    assert fit("run", config="study/best.yaml", epochs=8)["test_accuracy"] > 0.3
    assert "other settings" in refused(*tune, "--model.steps=2")


def test_no_validation_or_test_label_enters_the_loss(monkeypatch):
    def trained():
        options = [
            *BRIEF,
            "--model.passes=2",
            "--model.node_dropout=0.3",
            "--model.consistency_weight=1",
        ]
        return fit_quietly("demo", options, test=False).recorder.history

    def scrambled(self, read=Digits.read):
        data = read(self)
        for nodes in data.split[1:]:
            data.labels[nodes] = 0
        return data

    honest = trained()
    monkeypatch.setattr(Digits, "read", scrambled)
    for before, after in zip(honest, trained(), strict=True):
        assert before["train_loss"] == after["train_loss"]
        assert before["val_loss"] != after["val_loss"]


@pytest.mark.parametrize(
    "layer", ["feedback", "feedback_attention", "gat", "lanczos", "cayley", "arma1", "linear"]
)
def test_the_training_options_combine_with_every_layer(layer, fit):
    options = [
        f"layer={layer}",
        "passes=2",
        "node_dropout=0.2",
        "consistency_weight=0.1",
        "heads=2",
    ]
    options += [
        "own_features=true",
        "learnable_filter=per_channel",
        "dense=true",
        "batch_norm=true",
    ]
    options += ["steps=2", "hidden_channels=[4,4]"]
    metrics = fit("run", *(f"--model.{option}" for option in options), epochs=4)
    assert metrics["best_epoch"] > 1
