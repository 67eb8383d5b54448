import os
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
import yaml

from dfnets.cli import main
from dfnets.data import Arrays, PowerLaw
from dfnets.ops._matmul import beats_blas
from dfnets.training import NodePredictor, _memory


def model_settings(config):
    path = Path(__file__).parents[2] / f"configs/{config}.yaml"
    return yaml.safe_load(path.read_text())["model"]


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
    monkeypatch.setattr(_memory, "free_bytes", lambda _: 2**31)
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
    model = NodePredictor(500, 8, hidden_channels=[64], input_dropout=0.0)
    features, copies = 4 * 20_000 * 500, 4 * 20_000 * 64 * 6
    assert features + copies < _memory.needed_bytes(model, data, 1, gpu) < 2 * (features + copies)


def test_the_estimate_covers_what_the_allocator_keeps():
    """A run of `files.yaml` of this size was seen to take up to 1,581 MiB."""
    random, count = np.random.default_rng(0), 100_000
    edges, labels = random.integers(count, size=(2, 5 * count)), random.integers(4, size=count)
    data = Arrays(edges, random.random((count, 8)), labels, directed=True)
    settings = model_settings("files")
    model = NodePredictor(8, 4, directed=True, **settings)
    assert 1581 < _memory.needed_bytes(model, data) / 2**20 < 1581 * 4 / 3


def test_the_estimate_adds_small_tensors_that_peak_before_the_large_ones():
    """The labelled rows are under 64 MiB here, and the signals over. A run took up to 1,039 MiB."""
    settings = model_settings("power_law")
    model, data = NodePredictor(64, 8, **settings), PowerLaw(400_000, 4_000_000, features=64)
    assert 1039 < _memory.needed_bytes(model, data) / 2**20 < 1039 * 4 / 3


def test_wide_features_on_a_small_graph_are_counted(monkeypatch):
    monkeypatch.setattr(_memory, "free_bytes", lambda _: 2**28)
    data = Arrays([[0], [1]], scipy.sparse.eye_array(30, 300_000), np.arange(30) % 2)
    with pytest.raises(MemoryError, match="fewer features than 300,000"):
        _memory.check_memory(NodePredictor(300_000, 2), data, torch.device("cpu"), 1, 1)


def test_a_step_of_the_power_law_config_holds_three_signals(monkeypatch):
    monkeypatch.setattr(_memory, "_LARGEST_GAP", 0)
    settings = model_settings("power_law")
    model, batch = NodePredictor(64, 8, **settings), PowerLaw(features=64).batch("train")
    with _memory._Peak({1: 1.0}, 0, 0) as peak:
        model.training_loss(batch).backward()
    signals = peak.most / batch.features.nbytes
    assert signals < (3.1 if beats_blas(64, 128) else 4.1)


def test_the_estimate_counts_what_is_carried():
    data = PowerLaw(20_000, 100_000)
    plain, carrying = (
        _memory._activation_bytes(
            NodePredictor(16, 8, hidden_channels=[32], training_steps=k), data, 220_000
        )
        for k in (None, 1)
    )
    assert carrying > plain + 4 * 20_000 * 32
