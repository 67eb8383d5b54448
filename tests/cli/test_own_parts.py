import json
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

from dfnets.cli import main
from dfnets.data import Arrays, Files, PowerLaw
from dfnets.training import BaseTask, NodePredictor, _memory, read_checkpoint
from tests.data.people import write_people


class Plain(nn.Module):
    def __init__(self, in_channels, out_channels, width: int = 8):
        super().__init__()
        self.first, self.head = nn.Linear(in_channels, width), nn.Linear(width, out_channels)

    def forward(self, x, edge_index, edge_weight=None):
        self.seen = x, edge_index, edge_weight
        hidden = nn.functional.dropout(self.first(x).relu(), 0.2, self.training)
        return self.head(hidden.index_add(0, edge_index[1], hidden[edge_index[0]], alpha=0.1))


class WithMargin(NodePredictor):
    def __init__(self, rank: int = 2, **settings):
        super().__init__(**settings)
        self.rank = rank

    def scores(self, outputs, labels):
        best = outputs.topk(self.rank).values
        return super().scores(outputs, labels) | {"margin": (best[:, 0] - best[:, -1]).mean()}


class Linear(BaseTask):
    def __init__(self, in_channels: int, out_channels: int):
        super().__init__()
        self.head = nn.Linear(in_channels, out_channels)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.head(batch.features[batch.nodes]), batch.labels)

    def validation_step(self, batch):
        self.record({"val_loss": self.training_step(batch)}, 1)

    def predict_step(self, data):
        return {"id": data.dataset.node_ids, "logit": self.head(data.prepared_graph().features())}


def network(path, **arguments):
    return f"--model.network={json.dumps({'class_path': path, 'init_args': arguments})}"


PLAIN = network(f"{__name__}.Plain", width=12)
SAGE = network("torch_geometric.nn.GraphSAGE", hidden_channels=16, num_layers=2, dropout=0.2)
EDGE_CNN = network("torch_geometric.nn.EdgeCNN", hidden_channels=4, num_layers=2)
PLATEAU = ["--lr_scheduler=ReduceLROnPlateau", "--lr_scheduler.patience=0"]


def log(folder):
    return Path(folder, "metrics.csv").read_text()


@pytest.mark.filterwarnings("ignore:the chosen")
@pytest.mark.parametrize("option", [PLAIN, SAGE], ids=["plain", "sage"])
def test_an_own_network_trains_resumes_predicts_and_plots(option, fit, refused):
    options = [option, *write_people(), "--model.learning_rate=0.05"]
    assert fit("whole", *options, config="files", epochs=20)["test_accuracy"] > 0.8
    fit("parts", *options, config="files", epochs=8)
    fit("parts", "--ckpt_path=parts/last.ckpt", config="parts/config.yaml", epochs=20)
    assert log("parts") == log("whole")
    config, best = "--config=whole/config.yaml", "--ckpt_path=whole/best.ckpt"
    assert main(["predict", config, best, "--output=a.csv"]) == 0
    assert main(["predict", option, best, "--output=b.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"))
    assert main(["plot", "whole", config]) == main(["test", config, best]) == 0
    assert Path("whole/plots/confusion.png").exists()
    for command in (["predict", best], ["test", best], ["plot", "whole"]):
        assert "never imports a class" in refused(*command)
    assert "the checkpoint has" in refused("predict", best, network(f"{__name__}.Plain", width=3))


@pytest.mark.parametrize(
    ("options", "backend", "said"),
    [
        ([SAGE], "native", "2 of 2 layers ran on the kernels"),
        ([SAGE, "--model.backend=reference"], "reference", "0 of 2 layers ran on the kernels"),
        ([EDGE_CNN], "reference", "network.convs.0, network.convs.1: its message"),
        ([PLAIN], None, " s; the best"),
    ],
)
def test_the_summary_says_what_ran_on_kernels(options, backend, said, fit, capsys):
    assert fit("run", *options, epochs=2)["backend"] == backend
    printed = capsys.readouterr().out
    assert said in printed
    assert ("native" in printed) == (backend == "native")


def test_an_own_task_serves_predict(fit, refused):
    fit("run", *write_people(), config={"model": f"{__name__}.Linear", "data": "Files"})
    command = ["predict", "--config=run/config.yaml", "--ckpt_path=run/best.ckpt"]
    assert main(command) == 0
    found, weights = pd.read_csv("predictions.csv"), read_checkpoint("run/best.ckpt")["state_dict"]
    assert list(found) == ["id", "logit_0", "logit_1", "logit_2"]
    features = Files("edges.csv", "nodes.csv", label_column="topic").prepared_graph().features()
    expected = nn.functional.linear(features, weights["head.weight"], weights["head.bias"])
    assert found.iloc[:, 1:].to_numpy() == pytest.approx(expected.numpy(), abs=1e-6)
    assert "--labels is for a NodePredictor" in refused(*command, "--labels")


@pytest.mark.parametrize("where", [{"cuda:0": "cpu"}, lambda storage, _: storage, "cpu"])
def test_map_location_is_as_in_torch(where):
    path = Path(__file__).parents[1] / "samples/run-4/best.ckpt"
    loaded = NodePredictor.load_from_checkpoint(path, map_location=where).state_dict()
    torch.testing.assert_close(dict(loaded), dict(read_checkpoint(path)["state_dict"]))


def test_a_checkpoint_names_a_network_but_never_imports_it(fit, refused, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(f"from {__name__} import Plain\nclass Net(Plain): pass")
    monkeypatch.syspath_prepend(tmp_path)
    fit("run", "--model.network=mine.Net")
    kind = sys.modules.pop("mine").Net
    assert "mine.Net" in refused("test", "--ckpt_path=run/best.ckpt")
    with pytest.raises(ValueError, match="pass that class as network="):
        NodePredictor.load_from_checkpoint("run/best.ckpt")
    assert "mine" not in sys.modules
    loaded = NodePredictor.load_from_checkpoint("run/best.ckpt", network=kind)
    stored = read_checkpoint("run/best.ckpt")["state_dict"]["network.head.weight"]
    assert torch.equal(loaded.network.head.weight, stored)


def test_a_plain_network_gets_dense_features_and_both_directions_with_weights():
    x = torch.eye(30).to_sparse()
    data = Arrays([[0, 1, 1, 2], [1, 0, 2, 2]], x, edge_weight=[1.0, 3.0, 2.0, 5.0])
    model = NodePredictor(30, 2, network=Plain)
    model.predict(data)
    features, edge_index, weights = model.network.seen
    assert torch.equal(features, x.to_dense())
    edges = sorted(zip(*edge_index.tolist(), weights.tolist(), strict=True))
    assert edges == [(0, 1, 3), (1, 0, 3), (1, 2, 2), (2, 1, 2), (2, 2, 5)]


def test_the_memory_check_counts_a_plain_networks_messages():
    from torch_geometric.nn import GraphSAGE

    data = PowerLaw(3000, 100_000, features=500)
    plain, fused = (
        NodePredictor(500, 8, network=GraphSAGE(500, 8, 1), backend=backend)
        for backend in ("reference", "auto")
    )
    messages = 4 * 200_000 * 500
    assert 1 < _memory.needed_bytes(plain, data) / messages < 2
    assert _memory.needed_bytes(fused, data) < messages / 2


@pytest.mark.parametrize(
    "options",
    [
        [
            "--optimizer=AdamW",
            "--optimizer.lr=0.02",
            "--lr_scheduler=CosineAnnealingLR",
            "--lr_scheduler.T_max=9",
        ],
        ["--optimizer=SGD", "--optimizer.lr=20", "--optimizer.momentum=0.5", *PLATEAU],
        [
            *PLATEAU,
            "--lr_scheduler.monitor=val_accuracy",
            "--lr_scheduler.mode=max",
            "--lr_scheduler.threshold=0.5",
        ],
        [*PLATEAU, "--lr_scheduler.threshold=0.5", "--trainer.check_val_every_n_epoch=2"],
    ],
)
def test_an_own_optimizer_and_schedule_act_and_resume_exactly(options, fit, refused):
    fit("whole", *options, epochs=10)
    fit("parts", *options, epochs=4)
    resume = ["--ckpt_path=parts/last.ckpt", "--config=parts/config.yaml"]
    assert "the checkpoint has" in refused("fit", *resume, "--optimizer=RMSprop")
    fit("parts", resume[0], config="parts/config.yaml", epochs=10)
    assert log("parts") == log("whole")
    rates = [
        read_checkpoint(f"{run}/last.ckpt")["optimizer_states"][0]["param_groups"][0]["lr"]
        for run in ("whole", "parts")
    ]
    assert rates[0] == rates[1] not in (0.01, 0.02, 20)


def test_a_plateau_that_would_be_watched_the_wrong_way_is_refused(refused):
    said = refused("fit", "--config=demo", *PLATEAU, "--lr_scheduler.monitor=val_accuracy")
    assert "--lr_scheduler.mode max" in said


def test_a_subclass_of_the_node_task_is_monitored_on_its_own_metric(fit):
    options = f"--model={__name__}.WithMargin", "--model.rank=3", "--monitor=val_margin"
    metrics = fit("run", *options)
    assert metrics["val_margin"] == pytest.approx(pd.read_csv("run/metrics.csv").val_margin.max())
    assert read_checkpoint("run/best.ckpt")["hyper_parameters"]["input_dropout"] == 0.2  # demo's
    assert main(["predict", "--ckpt_path=run/best.ckpt", "--config=run/config.yaml"]) == 0


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"heads": 2, "stages": 3}, "heads, stages"),
        ({"layer": "gcn", "steps": 3, "filter": {"kind": "authors"}}, "filter, steps"),
        ({"temperature": 0.1}, "temperature"),
        (
            {"architecture": "label_propagation", "dropout": 0.1, "unit_norm": True},
            "dropout, unit_norm",
        ),
        (
            {"network": Plain, "hidden_channels": [3], "batch_size": 5},
            "batch_size, hidden_channels",
        ),
    ],
)
def test_unread_settings_are_named(settings, named):
    with pytest.warns(UserWarning, match=f"does not read the model's {named}\\.$"):
        NodePredictor(4, 2, **settings)


def test_settings_that_are_read_get_no_warning_and_a_replaced_optimizers_do():
    with warnings.catch_warnings(action="error"):
        model = NodePredictor(
            4, 2, layer="gat", heads=2, consistency_weight=1, temperature=0.1, learning_rate=0.1
        )
    with pytest.warns(UserWarning, match="optimizer does not read the model's learning_rate"):
        model.optimize_with(torch.optim.SGD)
