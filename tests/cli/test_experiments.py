"""`reproduce`, and the configs of its experiments."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from dfnets.cli import main
from dfnets.data import Digits, Planetoid
from dfnets.experiments import (
    Ledger,
    Result,
    digest_of,
    load_config,
    read_experiments,
    run,
    shipped_configs,
)
from dfnets.experiments._reproduce import markdown_table
from dfnets.training import NodePredictor

SAMPLES = Path(__file__).parents[1] / "samples"
BRIEF = ["--trainer.max_epochs=2", "--trainer.check_val_every_n_epoch=1"]


@pytest.mark.usefixtures("tiny_data")
def test_reproduce_resumes_and_marks_what_was_not_run(trainings):
    for seeds in (1, 2):
        assert main(["reproduce", "dense", "--only=^GCN/cora", f"--seeds={seeds}", *BRIEF]) == 0
    assert len(trainings) == 2
    row = Path("runs/reproduce/dense.md").read_text().splitlines()[2]
    assert "(2, " in row
    assert row.endswith("| not run | not run |")
    elsewhere = ["--output=other", "--results=runs/reproduce/results.csv", "--seeds=2", *BRIEF]
    assert main(["reproduce", "dense", "--only=^GCN/cora", *elsewhere]) == 0
    assert (len(trainings), Path("other/dense.md").read_text().splitlines()[2]) == (2, row)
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
    elsewhere = "--output=other", "--results=runs/reproduce/results.csv"
    assert main(["reproduce", "tsne", "--only=GCN/cora", *elsewhere, *BRIEF]) == 0
    assert len(list(Path("other/results").glob("*/0.npz"))) == 1


@pytest.mark.usefixtures("tiny_data")
def test_the_released_results_file_is_reported_and_added_to(trainings):
    shutil.copy(SAMPLES / "results-1.csv", "results.csv")
    command = ["reproduce", "authors-nodes", "--only=^GCN", "--results=results.csv"]
    command += ["--trainer.max_epochs", "2", "--model.dropout=0.1"]
    assert main([*command, "--seeds=2"]) == 0
    assert "| GCN | 24.1 ± 11.0 (2, 0 s) |" in Path("runs/reproduce/authors-nodes.md").read_text()
    Ledger("results.csv").add(Result("other", "other-1", 0, 1.0, 2.0, 3.0, "", {}))
    assert main([*command, "--seeds=2"]) == 0
    assert not trainings
    assert [result[2:6] for result in Ledger("results.csv").results().values()] == [
        (0, 18.26, 16.4, 0.0),
        (1, 31.63, 31.9, 0.0),
        (0, 1.0, 2.0, 3.0),
    ]


def test_every_cell_has_a_config_and_no_published_result_outlives_its_settings():
    cells = [cell for each in read_experiments().values() for cell in each.cells.values()]
    digests = set(map(digest_of, cells))
    results = Ledger(Path(__file__).parents[2] / "docs" / "results.csv").results().values()
    assert results
    assert {result.settings for result in results if result.digest not in digests} == set()


def published_values(config, section="model"):
    """The values that a config's comments mark as the paper's."""
    text = (shipped_configs() / f"{config}.yaml").read_text()
    [own] = re.findall(rf"^{section}:\n((?: .*\n)*)", text, re.MULTILINE)
    return dict(re.findall(r"^ +(\w+): .*# published: ([^;]+);", own, re.MULTILINE))


def test_the_published_experiment_restores_every_marked_value():
    cells, restored = read_experiments()["published"].cells, set()
    for row in {row for row, _ in cells}:
        shipped = cells[row, "shipped"]
        config, found = shipped[0][1], dict(cells[row, "as published"][len(shipped) :])
        found.pop("patience", None)
        assert cells[row, "as published"][: len(shipped)] == shipped
        assert {key: yaml.safe_load(value) for key, value in found.items()} == {
            f"{section}.{name}": yaml.safe_load(value)
            for section in ("model", "data")
            for name, value in published_values(config, section).items()
        }
        restored.add(config)
    papers = [f"paper/{path.stem}" for path in shipped_configs().glob("paper/*.yaml")]
    assert set(filter(published_values, papers)) <= restored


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
    name, (expected, *l2) = f"paper/{model}_{dataset}", TABLE_3[model]
    config = load_config(name)
    config["model"] |= {key: yaml.safe_load(text) for key, text in published_values(name).items()}
    assert not config["model"].pop("fresh_statistics", False)
    assert config["model"].pop("attention_temperature", 1) == 1
    assert config["model"] == expected | {"kernel_l2": l2[dataset == "nell"]}
    epochs = int((config["trainer"] | published_values(name, "trainer"))["max_epochs"])
    assert (epochs, config["data"]["init_args"]["name"]) == (200, dataset)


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
    runs = [
        Result("", "", 0, *figures, "", {}) for figures in [(1, 80, 3), (1, 90, 3), (None,) * 3]
    ]
    assert "| a | 85.0 ± 7.1 (2, 3 s) 1 diverged |" in markdown_table({("a", "b"): runs})


def test_no_validation_or_test_label_enters_the_loss(monkeypatch):
    def trained():
        options = {"model.passes": 2, "model.node_dropout": 0.3, "model.consistency_weight": 1}
        options |= {"trainer.max_epochs": 2, "trainer.check_val_every_n_epoch": 1}
        return run("demo", options | {"test_after_fit": False}).recorder.history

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
