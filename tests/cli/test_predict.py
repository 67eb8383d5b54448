import os
import shutil
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from torch_geometric.data import Data

from dfnets import laplacian
from dfnets._text import shortened
from dfnets.cli import main
from dfnets.data import Arrays
from dfnets.filters._density import spectral_density
from dfnets.training import NodePredictor
from tests.data.people import people, write_people

SAMPLES = Path(__file__).parents[1] / "samples"


def predict(*options, checkpoint="run/best.ckpt"):
    assert main(["predict", "--ckpt_path", str(checkpoint), "--output=out.csv", *options]) == 0
    return pd.read_csv("out.csv", dtype={"id": str}, keep_default_na=False)


def test_two_commands_lead_from_files_to_predictions(fit, capsys, monkeypatch):
    assert fit("run", *write_people(), config="files", epochs=40)["test_accuracy"] > 0.9
    assert "categories: 'city'" in capsys.readouterr().out
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    found = predict("--embeddings", checkpoint="../run/best.ckpt")
    chances = ["probability_=sport", "probability_art", "probability_law"]
    assert list(found) == ["id", "prediction", *chances, *(f"embedding_{i}" for i in range(64))]
    assert found.id[:5].tolist() == ["007", "7", "NA", "'@home", "-5"]
    assert np.allclose(found[chances].sum(axis=1), 1)
    assert (found.prediction == people()[1].topic.replace("=sport", "'=sport")).mean() > 0.9
    guarded = 1 + (found.prediction == "'=sport").sum()
    assert f"{guarded} cells got a leading apostrophe" in capsys.readouterr().out
    assert predict("--verbatim", checkpoint="../run/best.ckpt").id[3] == "@home"
    assert "apostrophe" not in capsys.readouterr().out


def test_another_graph_is_encoded_as_the_first_was(fit, refused):
    fit("run", *write_people(), config="files", epochs=10)
    before = predict()
    # New nodes with other ages and cities, which touch no old one; other orders; no labels.
    edges, nodes = people()
    new = pd.DataFrame({"id": ["n1", "n2"], "age": [900, None], "city": ["Aarau", ""]})
    pd.concat([nodes, new])[::-1][["city", "id", "age"]].rename(columns=str.upper).to_csv(
        "more.csv", index=False
    )
    pd.concat([edges, pd.DataFrame({"source": ["n1"], "target": ["n2"]})]).to_csv(
        "grown.csv", index=False
    )
    after = predict("--data.edges=grown.csv", "--data.nodes=more.csv")
    assert after.id[:2].tolist() == ["n2", "n1"]
    pd.testing.assert_frame_equal(after[:1:-1].reset_index(drop=True), before, atol=1e-5)
    nodes[["id", "age"]].to_csv("less.csv", index=False)
    assert "no column 'city'" in refused(
        "predict", "--ckpt_path=run/best.ckpt", "--data.nodes=less.csv"
    )
    assert "would overwrite" in refused(
        "predict", "--ckpt_path=run/best.ckpt", "--output=nodes.csv"
    )


def test_scoring_other_files_keeps_the_classes_numbers(fit, capsys):
    fit("run", *write_people(), config="files", epochs=40)
    nodes = people()[1]
    nodes.assign(topic=nodes.topic.replace("=sport", "")).to_csv("two.csv", index=False)
    assert main(["validate", "--ckpt_path=run/best.ckpt", "--data.nodes=two.csv"]) == 0
    assert float(capsys.readouterr().out.rpartition("accuracy ")[2].partition("%")[0]) > 90


def test_a_graph_without_features_places_new_nodes_by_their_neighbours(fit):
    fit("run", *write_people(), "--data.feature_columns=[]", config="files", epochs=60)
    with open("edges.csv", "a") as edges:
        edges.writelines(f"new,p{i}\n" for i in range(7, 40, 3))
    assert predict("--data.add_unknown_nodes=true").iloc[-1, :2].tolist() == ["new", "law"]


def test_several_labels(fit):
    metrics = fit(
        "run", *write_people("tags"), "--model.class_weights=balanced", config="files", epochs=40
    )
    assert min(metrics["test_f1"], metrics["test_roc_auc"]) > 0.9
    assert predict().prediction[6:9].tolist() == ["red", "blue|red", "blue|green"]


def test_regression_is_in_the_targets_units(fit):
    metrics = fit("run", *write_people("income"), config="files", epochs=80)
    found, true = predict(), people()[1].income
    assert list(found) == ["id", "prediction"]
    assert metrics["test_r2"] > 0.9
    assert 100 < metrics["test_mae"] < 3000
    assert (found.prediction - true).abs().mean() < 3000


@pytest.mark.parametrize(
    ("weights", "expected"), [("none", 0.1), ("balanced", 0.5), ([1, 3], 0.25)]
)
def test_class_weights_move_the_odds(weights, expected):
    labels = (np.arange(100) % 10 == 0).astype(int)
    data = Arrays(np.empty((2, 0), int), np.ones((100, 1)), labels)
    model = NodePredictor(1, 2, dropout=0, input_dropout=0, class_weights=weights)
    Trainer(max_epochs=100, accelerator="cpu", barebones=True, limit_val_batches=0).fit(model, data)
    assert model.predict(data).probabilities[:, 1] == pytest.approx(expected, abs=0.02)


def test_pyg_data_is_predicted_in_one_call():
    graph = Data(torch.randn(30, 4), torch.randint(30, (2, 60)))
    model = NodePredictor(4, 3).train()
    found = model.predict(graph)
    assert model.training
    assert np.allclose(
        found.probabilities, model.eval()(graph.x, graph.edge_index).softmax(1).detach(), atol=1e-6
    )


def test_inspect_needs_no_labels(capsys, refused):
    options = write_people()
    assert main(["inspect", *options[:1]]) == main(["inspect", "--config=files", *options]) == 0
    assert "art (50)" in capsys.readouterr().out
    assert "--data.edges" in refused("inspect")
    assert "--data.label_column, one of 'id', 'age'" in refused(
        "fit", "--config=files", *options[:2]
    )
    said = refused("fit", "--config=files", "--data.edges=nowhere.csv")
    assert (said.count("\n"), "nowhere.csv" in said) == (1, True)
    assert not os.path.exists("runs")


@pytest.mark.parametrize(
    ("label", "third"), [("topic", "confusion"), ("tags", "confusion"), ("income", "errors")]
)
def test_plot_draws_four_pictures(label, third, fit):
    options = write_people(label)
    Path("nodes.csv").write_text(Path("nodes.csv").read_text().replace("law", r"$\nothing$"))
    fit("run", *options, config="files")
    assert main(["plot", "run"]) == 0
    for name in ("curves", "responses", third, "embeddings"):
        assert matplotlib.image.imread(f"run/plots/{name}.png").std() > 0


@pytest.mark.parametrize(
    "form",
    ["Artificial_Intelligence/{}", "{}/Artificial_Intelligence", "Artificial_{}_Intelligence_Unit"],
)
def test_long_names_can_be_told_apart(form):
    words = ["Vision", "Agents", "Theorem_Proving_in_Logic", "Theorem_Solving_in_Logic"]
    shown = shortened([form.format(word) for word in words], 24)
    assert len(set(shown)) == len(words)
    assert max(map(len, shown)) <= 24
    assert ("Vision" in shown[0], "Agents" in shown[1]) == (True, True)


def test_the_estimated_spectrum_is_near_the_true_one():
    operator = laplacian(torch.randint(500, (2, 2000)), num_nodes=500)
    edges, shares = spectral_density(operator)
    true = np.histogram(np.linalg.eigvalsh(operator.to_scipy().toarray()) + 1, edges)[0] / 500
    assert abs(shares.cumsum() - true.cumsum()).max() < 0.02


def test_tensorboard_works_from_the_config(fit):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    fit(
        "run",
        *write_people(),
        "--trainer.logger={class_path: TensorBoardLogger, init_args: {save_dir: logs}}",
        config="files",
    )
    events = EventAccumulator("logs/lightning_logs/version_0").Reload()
    assert len(events.Scalars("val_accuracy")) == 3


def test_a_checkpoint_of_format_1_predicts_its_own_data(refused):
    assert predict(checkpoint=SAMPLES / "run-1/best.ckpt").shape == (1797, 12)
    command = ["predict", "--ckpt_path", SAMPLES / "run-1/best.ckpt"]
    assert "cannot read files" in refused(*command, "--data=Files", *write_people())
    assert "another format" in refused(*command, "--output=out.json")


def test_a_checkpoint_of_format_2_predicts_as_it_did_and_resumes(fit):
    shutil.copytree(SAMPLES / "run-2", "run")
    files = ["--data.edges=run/edges.csv", "--data.nodes=run/nodes.csv"]
    recorded = pd.read_csv("run/predictions.csv", dtype={"id": str}, keep_default_na=False)
    pd.testing.assert_frame_equal(predict(*files), recorded, atol=1e-4)
    assert (
        fit("run", "--ckpt_path=run/last.ckpt", *files, config="run/config.yaml", epochs=22)[
            "epochs"
        ]
        == 22
    )
