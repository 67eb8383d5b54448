"""Exported models, in a process that cannot import dfnets."""

import pytest
import torch

import dfnets
from dfnets.training import NodePredictor
from tests.processes import run
from tests.support import random_edges

SERVE = """
import glob, sys, torch
sys.modules["dfnets"] = None
for path in glob.glob("*.pt2"):
    inputs, expected = torch.load(path + ".case")
    found = torch.export.load(path).module()(*inputs)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    print("served", path)
"""
SETTINGS = [
    {"dense": True, "batch_norm": True},
    {"architecture": "residual", "learnable_filter": "per_channel", "own_features": True},
    {"architecture": "prefiltered"},
    {"architecture": "stack", "layer": "chebyshev"},
    {"layer": "feedback_attention", "heads": 2},
]


@pytest.mark.filterwarnings("ignore")
def test_exported_models_serve_other_graphs_without_dfnets(tmp_path):
    nodes, edges = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    for number, settings in enumerate(SETTINGS):
        model = NodePredictor(5, 3, hidden_channels=[8, 8], steps=2, **settings)
        example, other = ((torch.randn(n, 5), random_edges(n, 3 * n)) for n in (20, 33))
        model(*example).square().sum().backward()
        torch.optim.SGD(model.parameters(), 1e-3).step()
        shapes = torch.export.ShapesCollection()
        shapes[example[0]], shapes[example[1]] = {0: nodes}, {1: edges}
        with dfnets.ops.plain_torch():
            program = torch.export.export(model.eval(), example, dynamic_shapes=shapes)
        torch.export.save(program, tmp_path / f"{number}.pt2")
        torch.save((other, model(*other).detach()), tmp_path / f"{number}.pt2.case")
    status, said = run("-c", SERVE, cwd=tmp_path)
    assert (status, said.count("served")) == (0, len(SETTINGS)), said
