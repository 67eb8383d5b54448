import pytest
import torch

import dfnets
from dfnets import _dispatch
from dfnets.ops import use_instruction_set
from tests.support import P3, PHI, PSI, assert_close, random_laplacian

GOOD = {"x": torch.ones(3, 2), "feedback": PSI, "feedforward": PHI, "steps": 1}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"operator": torch.tensor(P3)}, TypeError, "dfnets.laplacian"),
        ({"x": torch.ones(4, 2)}, ValueError, "x has 4 rows but the graph has 3 nodes"),
        ({"x": torch.ones(3, 2).long()}, TypeError, "x must be float32"),
        ({"x": torch.ones(3, 2).to_sparse()}, TypeError, "x must be a dense tensor"),
        ({"x": torch.ones(1, 1, 3, 2)}, ValueError, r"x must be \[N\]"),
        ({"x": torch.ones(3, 2, device="meta")}, ValueError, "x is on meta"),
        ({"state": torch.ones(3, 3)}, ValueError, "state has shape"),
        ({"feedback": torch.ones(2, 3)}, ValueError, "feedback has shape"),
        ({"feedback": torch.tensor(1.0)}, ValueError, "feedback has shape"),
        ({"feedback": [float("nan")]}, ValueError, "feedback must be finite"),
        ({"feedback": [1j]}, TypeError, "feedback must be a tensor"),
        ({"feedforward": []}, ValueError, "feedforward is empty"),
        ({"steps": -1}, ValueError, "steps must be at least 0"),
        ({"steps": 1.5}, TypeError, "steps must be a whole number"),
        ({"steps": 2**70}, ValueError, "steps must be below"),
        ({"backend": "fast"}, ValueError, "backend must be one of"),
    ],
)
def test_errors_name_the_argument(change, error, message):
    with pytest.raises(error, match=message):
        dfnets.feedback_filter(**{"operator": dfnets.laplacian(P3), **GOOD, **change})


@pytest.mark.parametrize("part", ["offsets", "columns", "order"])
@pytest.mark.parametrize("at", [0, 7, -1])
@pytest.mark.parametrize("value", [-1, 2**31 - 1])
def test_edited_indices_are_refused(part, at, value):
    operator = random_laplacian()
    (operator.order if part == "order" else getattr(operator.adjacency(), part))[at] = value
    with pytest.raises(ValueError, match="out of range"):
        dfnets.feedback_filter(operator, torch.ones(30), PSI, PHI, steps=1)


@pytest.mark.parametrize("position", [*range(11), 15])
@pytest.mark.parametrize("spoil", [lambda t: t[..., :-1], lambda t: t.to(torch.int16)])
def test_the_registered_op_checks_every_tensor(position, spoil, device):
    operator = random_laplacian().to(device)
    x, table = torch.ones(30, 4, device=device), torch.ones(2, 4, device=device)
    arguments = [x, x, table, table, operator.order, *operator.adjacency(), 1, 0.0]
    arguments += [x[0], None, 0.0, False]
    arguments[position] = spoil(arguments[position])
    with pytest.raises(ValueError, match="does not fit this call"):
        torch.ops.dfnets.feedback_filter(*arguments)


def test_a_tensor_whose_storage_was_freed_is_refused():
    x = torch.ones(3, 2)
    x.untyped_storage().resize_(4)
    with pytest.raises(ValueError, match="storage"):
        dfnets.feedback_filter(dfnets.laplacian(P3), x, PSI, PHI, steps=1)


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(ValueError, match="portable"), use_instruction_set("mmx"):
        pass


def test_without_a_build_auto_warns_once_and_native_raises(monkeypatch, device, recwarn):
    operator, arguments = dfnets.laplacian(P3).to(device), {**GOOD, "x": GOOD["x"].to(device)}
    expected = dfnets.feedback_filter(operator, **arguments)
    monkeypatch.setattr(_dispatch, "_native_devices", frozenset())
    monkeypatch.setattr(_dispatch, "_warned", set())
    for _ in range(2):
        assert_close(dfnets.feedback_filter(operator, **arguments), expected)
    assert ["slower reference" in str(warning.message) for warning in recwarn] == [True]
    with pytest.raises(RuntimeError, match="backend='native' cannot run"):
        dfnets.feedback_filter(operator, **arguments, backend="native")
