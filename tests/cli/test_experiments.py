from pathlib import Path

import numpy as np
import pytest
import yaml

from dfnets.cli import _reproduce, main
from dfnets.cli._arguments import shipped_configs
from dfnets.cli._experiments import EXPERIMENTS, Cell, as_published, config_path
from dfnets.cli._ledger import Run, add_run, read_runs
from dfnets.cli._quiet import fit_quietly
from dfnets.cli._results import markdown_table
from dfnets.data import Digits, Planetoid
from dfnets.training import NodePredictor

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
    elsewhere = ["--output=other", "--results=runs/reproduce/results.csv", "--seeds=2", *BRIEF]
    assert main(["reproduce", "dense", "--only=^GCN/cora", *elsewhere]) == 0
    assert (len(runs), Path("other/dense.md").read_text().splitlines()[2]) == (2, row)
    assert Path("runs/reproduce/dense.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "only"),
    [
        ("ablation", "only/cora"),
        ("orders", "p = 9.*cora"),
        ("few-labels", "cora 1%/GCN"),
        ("authors-nodes", "^GCN"),
        ("published", "not dense, cora"),
        ("gain", "gain 6"),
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


FORMAT_1 = (
    "format_version,settings,digest,seed,val,test,seconds\n1,a --b=[1],a-12,0,80.5,79.0,3.1\n"
)


@pytest.mark.parametrize(
    "text", [FORMAT_1, "\ufeff" + FORMAT_1.replace("\n", "\r\n") + ",,,,,,\r\n", FORMAT_1.strip()]
)
def test_a_results_file_is_read_as_saved_and_keeps_its_runs(text):
    Path("results.csv").write_bytes(text.encode())
    stored, added = Run("a --b=[1]", "a-12", 0, 80.5, 79.0, 3.1), Run("c, d", "c-1", 1, *[None] * 3)
    add_run(Path("results.csv"), added)
    assert list(read_runs(Path("results.csv")).values()) == [stored, added]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FORMAT_1.replace(",", ";"), "line 1: the header"),
        (FORMAT_1.replace("79.0", "nan"), "line 2: scores must"),
        (FORMAT_1.replace("79.0", "79,0"), "line 2: it has 8 cells"),
        (FORMAT_1.replace("\n1,", "\n2,"), "line 2: .*version"),
        (FORMAT_1 + "1,a --b=[1],a-12,0,80.5,70,3.1", "line 3: an earlier line"),
    ],
)
def test_a_damaged_results_file_is_refused(text, cause):
    Path("results.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_runs(Path("results.csv"))


def test_no_published_result_outlives_its_settings():
    digests = {_reproduce._digest(cell) for make in EXPERIMENTS.values() for cell in make()}
    runs = read_runs(Path(__file__).parents[2] / "docs" / "results.csv").values()
    assert runs
    assert {run.settings for run in runs if run.digest not in digests} == set()


FILTER = {"feedback_order": 5, "feedforward_order": 3, "cutoff": 0.5, "max_contraction": 0.9}
DFNET = {"filter": {"kind": "authors", **FILTER}, "steps": 1, "init": "paper", "weight_decay": 0}
DFNET |= {"dense": True, "batch_norm": True, "unit_norm": True, "learning_rate": 0.002}
DFNET |= {"hidden_channels": [8, 16, 32, 64, 128], "dropout": 0.9, "input_dropout": 0}
ATTENTION = DFNET | {"layer": "feedback_attention", "heads": 8, "attention_dropout": 0.5}
DF_ATT = ATTENTION | {"dense": False, "heads": 6, "attention_dropout": 0.3, "dropout": [0.1, 0.9]}
TABLE_3 = {  # with the L2 of the citation graphs, and of NELL
    "dfnet": (DFNET, 0.09, 0.09),
    "dfnet_not_dense": (DFNET | {"dense": False}, 0.09, 0.09),
    "dfnet_att": (ATTENTION | {"hidden_channels": [8, 16, 32, 64]}, 0.0009, 0.09),
    "df_att": (DF_ATT | {"hidden_channels": [32, 64]}, 0.009, 0.0009),
}


@pytest.mark.parametrize("model", TABLE_3)
@pytest.mark.parametrize("dataset", ["cora", "citeseer", "pubmed", "nell"])
def test_the_papers_configs_mark_every_departure(model, dataset):
    cell, (expected, *l2) = Cell("", "", f"paper/{model}_{dataset}"), TABLE_3[model]
    config = yaml.safe_load(config_path(cell).read_bytes())
    for option in as_published(cell).options:
        name, _, value = option.removeprefix("--model.").partition("=")
        config["model"][name] = yaml.safe_load(value)
    assert not config["model"].pop("fresh_statistics", False)
    assert config["model"] == expected | {"kernel_l2": l2[dataset == "nell"]}
    assert (config["trainer"]["max_epochs"], config["data"]["init_args"]["name"]) == (200, dataset)


def test_the_recipe_for_nell_learns_and_predicts_from_its_checkpoint(real_data, monkeypatch, fit):
    monkeypatch.setenv("DFNETS_DATA", str(real_data))
    assert fit("run", "--test_after_fit=false", config="nell", epochs=1)["val_accuracy"] > 0.74
    data, stored = (
        Planetoid("nell", split="all_labelled", one_hot_relations=False, self_loops=False),
        np.load(real_data / "nell" / "split_all_labelled_val.npz"),
    )
    for name, nodes in data.dataset.split._asdict().items():
        assert nodes.tolist() == sorted(stored[f"{name}_idx"])
    found = NodePredictor.load_from_checkpoint("run/best.ckpt").predict(data).probabilities
    nodes = data.dataset.split.val
    assert (found.argmax(1) == data.dataset.labels)[nodes].mean() > 0.74


def test_a_cell_reports_all_runs():
    runs = [Run("", "", 0, *figures) for figures in [(1, 80, 3), (1, 90, 3), (None,) * 3]]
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
