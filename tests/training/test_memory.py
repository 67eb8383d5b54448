import os

import pytest
import torch

from dfnets.cli import main
from dfnets.data import PowerLaw
from dfnets.training import NodePredictor, _memory


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden_channels": [32, 32]},
        {"hidden_channels": [32] * 4, "architecture": "residual", "recompute": True},
        {"hidden_channels": [8], "layer": "gat"},
    ],
)
def test_the_tiny_probe_foresees_a_real_steps_tensors(settings):
    data, model = PowerLaw(20_000, 100_000), NodePredictor(16, 8, **settings)
    batch = data.batch("train")
    foreseen = _memory._activation_bytes(model, data, batch.operator.num_entries)
    with _memory._Peak({1: 1.0}, 0, 0) as actual:
        model.training_loss(batch).backward()
    assert foreseen == pytest.approx(actual.most, rel=0.15)


def test_a_run_that_cannot_fit_says_what_would(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_memory, "free_bytes", lambda _: 2**30)
    deep = ["--model.architecture=residual", f"--model.hidden_channels={[64] * 12}"]
    assert main(["fit", "--config=power_law", "--data.nodes=150000", *deep]) == 1
    said = capsys.readouterr().err
    assert all(part in said for part in ("GiB more", "recompute true, which needs", "minibatch"))
    assert os.listdir() == []


@pytest.mark.parametrize("option", ["layer=gat", "layer=lanczos", "architecture=label_propagation"])
def test_a_model_that_cannot_be_shared_says_so(option, capsys):
    assert main(["fit", "--config=demo", "--trainer.devices=2", f"--model.{option}"]) == 1
    assert "cannot run on several processes" in capsys.readouterr().err


def test_a_device_also_holds_the_features_and_the_kernels_copies():
    data, gpu = PowerLaw(20_000, 100_000, features=500), torch.device("cuda")
    model = NodePredictor(500, 8, [64], input_dropout=0.0)
    features, copies = 4 * 20_000 * 500, 4 * 20_000 * 64 * 4
    on_host = _memory.needed_bytes(model, data)
    assert features + copies < _memory.needed_bytes(model, data, 1, gpu) - on_host < 3 * features
