import dataclasses
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer

from dfnets.cli import main
from dfnets.data import Arrays, Files, Planetoid, PreparedGraph
from dfnets.training import NodePredictor, RunRecorder
from tests.data.people import people

SAMPLES = Path(__file__).parents[1] / "samples"
FILES = ["--data.edges=edges.csv", "--data.nodes=nodes.csv", "--data.label_column=label"]
RESUME = ["fit", "--config=run/config.yaml", "--ckpt_path=run/last.ckpt", "--trainer.max_epochs=32"]
PORTABLE = "--data.graph_columns=false"  # so that the model serves other graphs too
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False}


def write_noise(seed=0, ids=True):
    """Random labels, which a model can only learn by heart."""
    random = np.random.default_rng(seed)
    nodes = pd.DataFrame(random.normal(size=(120, 40)).round(3)).add_prefix("x")
    nodes["label"] = random.choice(["a", "b"], 120)
    names = np.array([f"n{i}" if ids else i for i in range(120)])
    edges = pd.DataFrame(names[random.integers(120, size=(100, 2))], columns=["source", "target"])
    edges.loc[0] = names[[0, -1]]
    edges.assign(weight=random.integers(1, 4, 100)).to_csv("edges.csv", index=False)
    (nodes.assign(id=names) if ids else nodes).to_csv("nodes.csv", index=False)


def edit(change, name="nodes.csv"):
    change(pd.read_csv(name)).to_csv(name, index=False)


def shuffled(table):
    return table.sample(frac=1, random_state=1)


@pytest.fixture
def trained(fit):
    def run(*more, **options):
        write_noise(**options)
        return fit("run", "--data=Files", *FILES, "--model.dropout=0", *more, epochs=30)

    return run


@pytest.fixture
def scored(capsys):
    def run(command, *options):
        capsys.readouterr()
        assert main([command, "--ckpt_path=run/best.ckpt", *options]) == 0
        return float(capsys.readouterr().out.rpartition("loss ")[2].partition(",")[0])

    return run


def test_reordered_files_keep_the_runs_split(trained, scored):
    metrics = trained()
    edit(shuffled)
    edit(
        lambda t: shuffled(t).rename(columns={"source": "target", "target": "source"}), "edges.csv"
    )
    with pytest.warns(UserWarning, match="another split; the run's is used"):
        losses = scored("test"), scored("validate")
    assert losses == pytest.approx((metrics["test_loss"], metrics["val_loss"]), rel=1e-3)
    assert main(["plot", "run"]) == main(RESUME) == 0
    assert pd.read_csv("run/metrics.csv").val_accuracy.iloc[-1] < 0.75


def test_unchanged_files_get_no_warning(trained, scored):
    trained()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scored("test")
        assert main(RESUME) == main(["predict", "--ckpt_path=run/best.ckpt"]) == 0
    assert [str(w.message) for w in caught if "dfnets" in w.filename] == []


@pytest.mark.parametrize(
    ("change", "file", "what"),
    [
        (lambda t: t.assign(x0=t.x0 + 1), "nodes.csv", "the features are"),
        (lambda t: t.assign(label=t.label.where(t.index > 5)), "nodes.csv", "the labels are"),
        (lambda t: t[1:], "edges.csv", "the edges are"),
        (lambda t: t.assign(weight=1), "edges.csv", "the edges are"),
        (lambda t: pd.concat([t, t[:9].assign(id=t.id + "!")]), "nodes.csv", "the nodes and"),
    ],
)
def test_edited_data_is_named_and_cannot_resume(change, file, what, trained, scored, refused):
    trained()
    edit(change, file)
    with pytest.warns(UserWarning, match=f"{what}.*the run's is used"):
        scored("test")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert what in refused(*RESUME)
    assert before == {path: path.read_bytes() for path in Path("run").iterdir()}


@pytest.mark.parametrize("change", [shuffled, lambda t: shuffled(t).assign(x0=1.5)])
def test_reordered_rows_without_ids_are_refused(change, trained, refused):
    trained(ids=False)
    edit(change)
    assert "reordered" in refused("test", "--ckpt_path=run/best.ckpt")


def test_renamed_nodes_are_refused(trained, refused):
    trained()
    edit(lambda t: t.assign(id=t.id[::-1].to_numpy()))
    assert "renamed" in refused("validate", "--ckpt_path=run/best.ckpt")


def test_another_graph_is_scored_on_its_own_split(trained, scored, monkeypatch):
    trained(PORTABLE, ids=False)
    os.mkdir("other")
    with monkeypatch.context() as patch:
        patch.chdir("other")
        write_noise(seed=1, ids=False)
    with pytest.warns(UserWarning, match="another graph"):
        scored("test", "--data.edges=other/edges.csv", "--data.nodes=other/nodes.csv")


def test_a_run_finds_its_own_files_from_another_folder(trained, refused, monkeypatch):
    trained(PORTABLE)
    os.mkdir("other")
    monkeypatch.chdir("other")
    write_noise(seed=1)
    resume = [part.replace("run/", "../run/") for part in RESUME]
    assert main(resume) == 0
    assert "--data.edges and --data.nodes" in refused(*resume, *FILES)
    os.rename("../nodes.csv", "../moved.csv")
    for command in (resume, ["test", resume[2]], ["predict", resume[2]]):
        assert "--data.nodes" in refused(*command)
    assert main(["test", resume[2], "--data.nodes=../moved.csv"]) == 0


@pytest.mark.parametrize(
    ("change", "file", "lacking"),
    [
        (lambda t: t.assign(x3=None), "nodes.csv", "values in the column 'x3'"),
        (lambda t: t.assign(x3=t.x3[:20]), "nodes.csv", "most values in the column 'x3'"),
        (lambda t: t[:5], "edges.csv", "edges at most nodes"),
    ],
)
def test_predict_warns_of_what_training_had(change, file, lacking, trained):
    trained(PORTABLE)
    edit(change, file)
    with pytest.warns(UserWarning, match=f"may be off: {lacking}"):
        assert main(["predict", "--ckpt_path=run/best.ckpt"]) == 0


def test_weights_that_training_had_are_asked_for(trained, refused):
    trained()
    edit(lambda t: t.drop(columns="weight"), "edges.csv")
    predict = ["predict", "--ckpt_path=run/best.ckpt"]
    assert "no column 'weight', which the plan needs" in refused(*predict)
    with pytest.warns(UserWarning, match="may be off: edge weights"):
        assert main([*predict, "--data.use_weights=false"]) == 0


def test_a_damaged_checkpoint_is_refused(trained, refused):
    trained()
    whole = Path("run/best.ckpt").read_bytes()
    for start in range(0, len(whole) - 4096, 4096):
        Path("bad.ckpt").write_bytes(whole[:start] + bytes(4096) + whole[start + 4096 :])
        assert "damaged" in refused("predict", "--ckpt_path=bad.ckpt")


def test_python_keeps_the_split_too():
    write_noise()
    data, recorder = Files("edges.csv", "nodes.csv", label_column="label"), RunRecorder("run")
    trainer = Trainer(max_epochs=20, callbacks=recorder, **QUIET)
    trainer.fit(NodePredictor(data.num_features, 2), data)
    edit(shuffled)
    model = NodePredictor.load_from_checkpoint("run/best.ckpt")
    [scores] = trainer.validate(model, Files("edges.csv", "nodes.csv", label_column="label"))
    assert scores["val_loss"] == pytest.approx(recorder.best["val_loss"], rel=1e-4)


def test_the_fingerprint_is_the_same_for_sparse_and_dense_features():
    x = torch.randn(50, 30) * (torch.rand(50, 30) < 0.05)
    graph = Arrays([[0], [1]], x.to_sparse(), np.arange(50) % 2).prepared_graph()
    sparse = graph.fingerprint()
    other = Arrays([[1], [0]], x.to_sparse(), np.arange(50) % 2).dataset
    dense = PreparedGraph(dataclasses.replace(other, features=x.numpy()), True, 2.0, {})
    assert dense.fingerprint().digests == sparse.digests
    assert dense.fingerprint().filled == pytest.approx((x != 0).float().mean(0).numpy())


def test_an_older_checkpoint_says_that_it_cannot_tell(scored):
    shutil.copytree(SAMPLES / "run-2", "run")
    with pytest.warns(UserWarning, match="cannot tell whether the data changed"):
        scored("validate", "--data.edges=run/edges.csv", "--data.nodes=run/nodes.csv")


def test_format_3_predicts_as_it_did_and_resumes_on_its_split(fit, scored):
    shutil.copytree(SAMPLES / "run-3", "run")
    edges, nodes = people()
    edges.to_csv("edges.csv", index=False)
    shuffled(nodes[["id", "age", "city", "topic"]]).to_csv("nodes.csv", index=False)
    recorded = pd.read_json("run/metrics.json", typ="series")
    with pytest.warns(UserWarning, match="^the data has another split"):
        assert scored("test", *FILES[:2]) == pytest.approx(recorded.test_loss, rel=1e-3)
    resumed = fit("run", "--ckpt_path=run/last.ckpt", config="run/config.yaml", epochs=12)
    assert resumed["epochs"] == 12


def test_a_model_predicts_with_the_loops_and_scaling_that_it_was_trained_with(tiny_data):
    data = Planetoid(self_loops=False, normalize_features=False)
    model = NodePredictor(data.num_features, data.num_classes)
    Trainer(max_epochs=3, **QUIET).fit(model, data)
    assert np.array_equal(
        model.predict(Planetoid()).probabilities, model.predict(data).probabilities
    )
