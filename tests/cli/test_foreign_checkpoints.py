"""No setting of a checkpoint makes any command import, or construct, what it names."""

import inspect
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

from dfnets._plain import require_known
from dfnets.data import Files
from dfnets.training import NetworkSettings, NodePredictor, read_checkpoint

SAMPLE = Path(__file__).parents[1] / "samples/runs-5/weighted"
AS_OBJECT = {"class_path": "marker.Net"}
FORMS = ["marker.Net", json.dumps(AS_OBJECT), "class_path: marker.Net", "net.yaml", AS_OBJECT]
COMMANDS = [
    ["predict", "--ckpt_path=run/best.ckpt"],
    ["test", "--ckpt_path=run/best.ckpt"],
    ["validate", "--ckpt_path=run/best.ckpt", "--config=run/config.yaml"],
    ["plot", "run"],
    ["fit", "--config=run/config.yaml", "--ckpt_path=run/last.ckpt"],
]


@pytest.fixture
def spoil(tmp_path, monkeypatch):
    """Sets one entry in both of a run's checkpoints, and checks at the end that nothing ran."""
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "marker.py").write_text("import torch\nclass Net(torch.nn.Module): pass")
    (tmp_path / "net.yaml").write_text(json.dumps(AS_OBJECT))
    monkeypatch.syspath_prepend(tmp_path)

    def edit(*keys, value):
        for name in ("run/best.ckpt", "run/last.ckpt"):
            holder = checkpoint = read_checkpoint(SAMPLE / name)
            for key in keys[:-1]:
                holder = holder[key]
            holder[keys[-1]] = value
            torch.save(checkpoint, name)

    yield edit
    assert sys.modules.pop("marker", None) is None


@pytest.mark.parametrize("value", FORMS, ids=str)
@pytest.mark.parametrize(
    "key", ["network", "network.class_path", "class_path", "dict_kwargs", "filter", "described"]
)
def test_a_models_setting_names_no_class(key, value, spoil, refused):
    spoil("hyper_parameters", key, value=value)
    for command in COMMANDS:
        assert "checkpoint" in refused(*command)
    with pytest.raises(ValueError, match="checkpoint"):
        NodePredictor.load_from_checkpoint("run/best.ckpt")


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("data", "arguments", "class_path"), "marker.Net"),
        (("data", "arguments", "split_shares"), "net.yaml"),
        (("data", "arguments", "edges"), AS_OBJECT),
        (("data", "arguments"), "net.yaml"),
        (("data",), "marker.Net"),
        (("parts",), {"network": AS_OBJECT}),
        (("parts",), {"network": "marker.Net"}),
        (("parts",), {"task": "marker.Net"}),
        (("precision",), AS_OBJECT),
        (("floors",), "marker.Net"),
    ],
    ids=str,
)
def test_nor_does_any_other_entry(keys, value, spoil, refused):
    spoil("dfnets", *keys, value=value)
    for command in COMMANDS:
        assert "checkpoint" in refused(*command)


@pytest.mark.parametrize("owner", [NodePredictor, NetworkSettings, Files])
def test_every_default_is_of_a_type_that_a_checkpoint_may_hold(owner):
    parameters = inspect.signature(owner).parameters.values()
    require_known({p.name: p.default for p in parameters if p.default is not p.empty}, owner)
