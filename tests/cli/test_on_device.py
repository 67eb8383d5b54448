"""The commands on a second device."""

import json
import re

import pandas as pd
import pytest
import torch
import yaml

from dfnets.cli import main
from dfnets.experiments import shipped_configs
from dfnets.nn import PrefilteredNet
from dfnets.training import read_checkpoint
from tests.data.people import write_people


def structure(config):
    """What decides the code that a config runs: its model's settings, but for their sizes."""
    model = yaml.safe_load(config.read_bytes())["model"]
    return re.sub(r"[\d.e-]*[1-9][\d.e-]*", "", json.dumps(model, sort_keys=True))


CONFIGS = {structure(path): path for path in sorted(shipped_configs().rglob("*.yaml"))}


@pytest.mark.parametrize("config", CONFIGS.values(), ids=lambda path: path.stem)
@pytest.mark.usefixtures("tiny_data")
def test_every_kind_of_shipped_model_scores_as_on_the_cpu(config, fit, second_device, capsys):
    options = write_people() if config.stem in ("files", "minibatch", "links") else []
    options += ["--data.nodes=300", "--data.edges=900"] if config.stem == "power_law" else []
    metrics = fit("run", *options, second_device.fit_option, config=config, epochs=1)
    backend = None if config.stem == "links" else "native"  # its network has no graph layer
    assert (metrics["device"], metrics["backend"]) == (second_device.device.type, backend)
    capsys.readouterr()
    assert main(["test", "--ckpt_path=run/best.ckpt"]) == 0
    on_cpu = float(re.search(r"\bloss ([^,\s]+)", capsys.readouterr().out)[1])
    assert metrics["test_loss"] == pytest.approx(on_cpu, rel=2e-3)  # four digits are printed


@pytest.mark.parametrize(
    "config", ["cora", "pubmed", "tolokers", "files", "minibatch", "paper/dfnet_att_cora"]
)
@pytest.mark.usefixtures("tiny_data")
def test_an_epoch_without_validation_waits_once(config, fit, second_device):
    options = write_people() if config in ("files", "minibatch") else []
    options += [second_device.fit_option, "--trainer.check_val_every_n_epoch=100"]
    options += ["--compare=false"]  # whose model has epochs of its own
    counts = []
    for run, epochs in enumerate((2, 2, 6)):  # the first run uploads the coefficients
        with second_device.waits() as waits:
            fit(f"run{run}", *options, "--save_seconds=1e9", config=config, epochs=epochs)
        counts.append(len(waits))
    assert counts[2] - counts[1] <= 4, "\n".join(sorted({w for w in waits if waits.count(w) > 4}))


def test_a_resumed_run_goes_on_as_if_unbroken(fit, second_device):
    options = [*write_people(), second_device.fit_option]
    fit("whole", *options, config="files", epochs=6)
    fit("broken", *options, config="files", epochs=4)
    fit("broken", "--ckpt_path=broken/last.ckpt", config="broken/config.yaml", epochs=6)
    weights = (read_checkpoint(f"{run}/last.ckpt")["state_dict"] for run in ("whole", "broken"))
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("config", ["files", "minibatch"])
@pytest.mark.parametrize("label", ["topic", "income", "tags"])
def test_predictions_are_those_of_the_cpu(config, label, fit, second_device):
    fit("run", *write_people(label), second_device.fit_option, config=config, epochs=2)
    for name, device in {"here": "cpu", "there": second_device.device}.items():
        options = f"--device={device}", f"--output={name}.csv", "--embeddings"
        assert main(["predict", "--ckpt_path=run/best.ckpt", *options]) == 0
    tables = (pd.read_csv(f"{name}.csv").select_dtypes("float") for name in ("here", "there"))
    pd.testing.assert_frame_equal(*tables, rtol=1e-3, atol=1e-4)


def test_mini_batches_are_filtered_where_the_run_says(fit, second_device, monkeypatch):
    seen, prefilter = set(), PrefilteredNet.prefilter
    monkeypatch.setattr(
        PrefilteredNet, "prefilter", lambda own, x, *a: seen.add(x.device) or prefilter(own, x, *a)
    )
    fit("run", *write_people(), second_device.fit_option, config="minibatch", epochs=1)
    assert seen == {second_device.device}
