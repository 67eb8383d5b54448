import json
import pkgutil
from pathlib import Path

import pytest
import torch

from dfnets import GraphOperator
from dfnets.cli._arguments import shipped_configs
from tests.release import surface

SAMPLES = Path(__file__).parents[1] / "samples"
RELEASED = json.loads((SAMPLES / "surface-039c278.json").read_text())


def accepts_every_call_of(old, new):
    def split(parameters):
        cut = parameters.index("*") if "*" in parameters else len(parameters)
        return parameters[:cut], [p for p in parameters[cut + 1 :] if not p.startswith("_")]

    def is_kept(parameter, among):
        return any(parameter in (other, other.partition("=")[0]) for other in among)

    (positional, named), (new_positional, new_named) = split(old), split(new)
    added = [p for p in new_positional + new_named if p not in old]
    return (
        all(
            is_kept(p, new_positional[i : i + 1]) for i, p in enumerate(positional) if "**" not in p
        )
        and all(is_kept(p, new) for p in named + [p for p in positional if "**" in p])
        and all("=" in p or p.startswith("*") for p in added)
    )


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        (["a", "b=1", "d=2", "*", "c=0", "e=3"], True),
        (["a=0", "b=1", "c=0"], True),
        (["a", "d=2", "b=1", "*", "c=0"], False),
        (["a", "b=2", "*", "c=0"], False),
        (["a", "b=1"], False),
        (["a", "b=1", "*", "c=0", "e"], False),
    ],
)
def test_the_comparison_tells_additions_from_breaks(new, accepted):
    assert accepts_every_call_of(["a", "b=1", "*", "c=0"], new) == accepted


def test_released_names_and_signatures_still_hold():
    now = surface.names()
    released = {name: old for name, old in RELEASED.items() if name.startswith("dfnets")}
    for inherited in released.keys() - now.keys():  # from Lightning, or this raises
        now[inherited] = surface.parameters(pkgutil.resolve_name(inherited))
    broken = [n for n, old in released.items() if old and not accepts_every_call_of(old, now[n])]
    assert broken == []


def test_released_options_and_config_keys_still_exist():
    for command, now in surface.options().items():
        assert set(RELEASED["options"][command]) - set(now) == set(), command


def test_released_configs_still_ship():
    names = (SAMPLES / "configs-039c278.txt").read_text().split()
    assert [name for name in names if not (shipped_configs() / name).is_file()] == []


def test_released_op_schemas_are_unchanged():
    assert set(RELEASED["schemas"]) - set(surface.schemas()) == set()


@pytest.mark.parametrize(
    "name", ["layer", "attention", "dfnet", "residual", "prefiltered", "stand_in", "task"]
)
def test_released_pickles_give_their_outputs_and_train(name):
    stored = torch.load(SAMPLES / "pickles-1.pt", weights_only=False)
    module, expected = stored["modules"][name]
    inputs = stored["features"], stored["operator"]
    if name == "stand_in":  # it refuses a Laplacian, but takes the same matrix as a plain one
        inputs = stored["x"], GraphOperator.from_matrix(stored["operator"].to_scipy())
    torch.testing.assert_close(module(*inputs), expected)
    module.train()(stored["x"], stored["edge_index"]).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


def test_a_released_pickle_of_a_task_predicts():
    from dfnets.data import Arrays

    stored = torch.load(SAMPLES / "pickles-1.pt", weights_only=False)
    task, logits = stored["modules"]["task"]
    found = task.predict(Arrays(stored["edge_index"], stored["x"])).probabilities
    torch.testing.assert_close(torch.from_numpy(found), logits.softmax(1))
