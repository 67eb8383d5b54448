"""What each release pickled opens, and gives the results that it gave then."""

import pickle
from pathlib import Path

import pytest
import torch
import torch_geometric.nn as pyg

import dfnets
from dfnets.data import Arrays

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def first():
    return torch.load(SAMPLES / "pickles-1.pt", weights_only=False)


@pytest.fixture(params=[2, 3, 4])
def later(request):
    return torch.load(SAMPLES / f"pickles-{request.param}.pt", weights_only=False)


def assert_trains(module, x, graph):
    module.train()(x.clone().requires_grad_(), graph).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


@pytest.mark.parametrize("name", ["layer", "attention", "dfnet", "residual", "prefiltered", "task"])
def test_first_pickles_give_their_outputs_and_train(name, first):
    module, expected = first["modules"][name]
    torch.testing.assert_close(module(first["features"], first["operator"]), expected)
    assert_trains(module, first["x"], first["edge_index"])


def test_a_first_stand_in_gives_pygs_result_and_refuses_the_input_it_got_wrong(first):
    module, _ = first["modules"]["stand_in"]
    theirs = pyg.TAGConv(module.in_channels, module.out_channels, module.K)
    theirs.load_state_dict(module.state_dict())
    inputs = first["x"], first["edge_index"]
    torch.testing.assert_close(module(*inputs), theirs(*inputs))
    with pytest.raises(ValueError, match="is a Laplacian"):
        module(first["x"], first["operator"])


def test_a_first_task_predicts(first):
    task, logits = first["modules"]["task"]
    found = task.predict(Arrays(first["edge_index"], first["x"])).probabilities
    torch.testing.assert_close(torch.from_numpy(found), logits.softmax(1))


def test_later_pickles_give_their_outputs_and_train(later):
    lazy, _, _ = later.pop("lazy")
    assert lazy(*later["layer"][1]).shape == (8, 2)
    for name, (call, inputs, expected) in later.items():
        torch.testing.assert_close(call(*inputs), expected, msg=lambda m, n=name: f"{n}: {m}")
        if isinstance(call, torch.nn.Module):
            assert_trains(call, *inputs)


def test_an_accelerated_pickle_is_still_accelerated(later):
    model, inputs, _ = later["accelerated"]
    model(*inputs)
    assert set(dfnets.acceleration_report(model).values()) == {"fused"}
    assert b"dfnets" not in pickle.dumps(dfnets.undo_acceleration(model))


@pytest.mark.parametrize(
    ("stored", "now"),
    [
        ("_loaders.EdgeList", "PyGCall"),
        ("_loaders.WholeGraph", "WholeGraph"),
        ("_calibration.Calibration", "Calibration"),
        ("_trees.Trees", "Trees"),
        ("_predictions.Explanation", "Explanation"),
        ("_task.ReduceLROnPlateau", "ReduceLROnPlateau"),
    ],
)
def test_what_a_trained_tasks_pickle_names_is_found(stored, now):
    module, name = stored.split(".")
    assert pickle.loads(f"cdfnets.training.{module}\n{name}\n.".encode()).__name__ == now
