"""A program that follows the released user docs keeps working. Nothing else is promised."""

import json
import pkgutil

import pytest

from tests.release import surface

RELEASED = json.loads((surface.ROOT / "tests/samples/surface-5ae8aa2.json").read_text())
# Each deliberate break, with the words of its upgrade step in the changelog.
UPGRADE_STEPS = {
    "dfnets.training.NodePredictor.__init__": "Give `NodePredictor` its settings by name",
}


def accepts_every_call_of(old, new):
    def split(parameters):
        cut = parameters.index("*") if "*" in parameters else len(parameters)
        return parameters[:cut], parameters[cut + 1 :]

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


def test_documented_names_and_signatures_hold_or_have_an_upgrade_step():
    released = {name: old for name, old in RELEASED.items() if name.startswith("dfnets")}
    now = {name: surface.describe(pkgutil.resolve_name(name)) for name in released}
    broken = {n for n, old in released.items() if old and not accepts_every_call_of(old, now[n])}
    assert broken == UPGRADE_STEPS.keys()
    changelog = (surface.ROOT / "CHANGELOG.md").read_text()
    assert [step for step in UPGRADE_STEPS.values() if step not in changelog] == []


def test_released_options_and_config_keys_still_exist():
    for command, now in surface.options().items():
        assert set(RELEASED["options"][command]) - set(now) == set(), command


def test_released_configs_still_ship():
    assert set(RELEASED["configs"]) - set(surface.configs()) == set()


def test_released_examples_still_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    current = surface.examples().values()  # tests/test_docs.py runs those
    for page, example in RELEASED["examples"].items():
        if example not in current:
            exec(compile(example, page, "exec"), {})
