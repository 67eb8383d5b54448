"""Generated `message` functions against plain PyG: outputs, gradients and all else they leave."""

import contextlib
import copy
import math
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.dlpack import from_dlpack, to_dlpack
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

import dfnets
from tests.pyg.test_accelerate import EDGES
from tests.pyg.test_messages import Doubled

pytestmark = pytest.mark.filterwarnings(
    "ignore:accelerate", "ignore::UserWarning:torch", "ignore:To copy"
)

# A message has rows `m` and `n` of [E, 2, 2], and weights `a` of [E, 2]. M stands for m or n.
LINEAR = [
    "M = M * 2",
    "M = -M / 3",
    "M = torch.mul(input=M, other=2)",
    "M = M * w.view(-1, 1, 1)",
    "M = M / w[:, None, None]",
    "M = M * self.scale",
    "M = M * a.unsqueeze(-1)",
    "M = a.view(-1, 2, 1) * M",
    "M = self.lin(M)",
    "M = M.view(-1, 4).reshape(-1, 2, 2)",
    "M = M + w.view(-1, 1, 1).repeat(1, 2, 2)",
    "a = F.dropout(a, 0.4)",
    "n = m",
]
SCORES = [
    "w[:, None].repeat(1, 2)",
    "softmax((x_i * x_j).sum(-1) / math.sqrt(2), index, None, size_i)",
    "softmax(F.leaky_relu((x_i * self.scale).sum(-1) + x_j.sum(dim=-1)), index, num_nodes=size_i)",
    "softmax(src=(F.leaky_relu(x_i + x_j, 0.2) * self.scale).sum(-1), index=index)",
]
# T stands for any of the tensors.
ODD = [
    "self.kept = T",
    "self.kept = T",
    "self.kept = {'both': [T, a]}",
    "self.kept = T.detach()",
    "self.seen.append(T)",
    "self.seen.append(type(T).__name__)",
    "self.seen.append(T.is_leaf)",
    "m = m + n",
    "m = m.unsqueeze(axis=1).squeeze(1)",
    "m = torch.add(m, n, alpha=2)",
    "m = m.div(0.3, rounding_mode='floor') + m",
    "m = m * torch.tensor(n)",
    "m = m * n.sum(dim=[-1], keepdim=True).tanh()",
    "m = m if T.sum() > 0 else n",
    "T.requires_grad and T.register_hook(lambda g: 3 * g)",
    "T.requires_grad and T.register_hook(torch.neg)",
    "T.requires_grad and T.retain_grad(); self.kept = T",
    "T.data.clamp_(0.2, 0.5)",
    "T.detach().numpy()[0] = 0.25",
    "T.detach().mul_(2)",
    "T *= 2",
    "T[1] = 3",
    "F.relu(T, True)",
    "F.leaky_relu(T, 3.0, inplace=True)",
    "self.rectify(T)",
    "torch.mul(n.detach(), 2, out=m.detach())",
    "from_dlpack(to_dlpack(T.detach())).mul_(2)",
    "m = m * from_dlpack(to_dlpack(x_j)).clone()",
    "t = torch.empty(0).double(); t.data = M; m = m + t",
    "M.data = M.detach() * 2",
    "m = m * nn.Parameter(n)",
    "m = m.as_subclass(torch.Tensor)",
    "m = Doubled.apply(m)",
    "m = checkpoint(torch.sin, m, use_reentrant=False)",
    "m = checkpoint(torch.mul, m, a[..., None], use_reentrant=False)",
    "m = self.watched(m)",
    "m = self.doubling * m",
    "with torch.no_grad(): n = m * 2",
    "index.numpy()[:3] = 5",
]
NAMES = [checkpoint, Doubled, from_dlpack, to_dlpack, softmax, math, torch]
GLOBALS = {value.__name__.strip("_"): value for value in NAMES} | {"F": F, "nn": nn}


class Doubling:
    def __mul__(self, rows):
        rows.data.mul_(2)
        return rows


class Odd(MessagePassing):
    def __init__(self, aggr):
        super().__init__(aggr, node_dim=0)
        self.scale, self.lin = nn.Parameter(torch.randn(2, 2)), nn.Linear(2, 2)
        self.rectify, self.watched, self.doubling = nn.ReLU(True), nn.Identity(), Doubling()
        self.watched.register_forward_hook(lambda _, __, rows: rows.data.add_(1) * rows)
        self.kept, self.seen = None, []

    def forward(self, x, edge_index, w):
        return self.propagate(edge_index, x=x, w=w)

    def message(self, x_i, x_j, x, w, index, size_i):
        raise NotImplementedError


def source_of(draw):
    lines = draw.choices(LINEAR, k=draw.randrange(4)) + draw.choices(ODD, k=draw.randrange(3))
    lines += ["m = m * a.unsqueeze(-1)"] * draw.randrange(2)
    draw.shuffle(lines)
    for at, line in enumerate(lines):
        tensor = draw.choice(["m", "m", "n", "a", "a", "x", "w", "x_j", "x_i"])
        lines[at] = line.replace("T.", f"{tensor}.").replace("M", draw.choice("mmn"))
        for end in " ,)[;":
            lines[at] = f"{lines[at]};".replace(f"T{end}", tensor + end).removesuffix(";")
    body = ["m = n = x_j", f"a = {draw.choice(SCORES)}", *lines, "return m"]
    return "\n    ".join(["def message(self, x_i, x_j, x, w, index, size_i):", *body])


def observed(layer, mode, learns, has_nan):
    """Returns all that a user could see of one call and its backward pass."""
    torch.manual_seed(1)
    leaves = [torch.randn(13, 2, 2).double(), torch.rand(29).double() + 0.5]
    leaves[0][12] = torch.nan if has_nan else 0  # this node has no edges
    leaves = [leaf.requires_grad_(need) for leaf, need in zip(leaves, (True, learns), strict=True)]
    call = partial(checkpoint, layer, use_reentrant=False) if mode == "checkpoint" else layer
    with torch.inference_mode() if mode == "inference" else contextlib.nullcontext():
        x, w = (leaf.clone() for leaf in leaves)
        y = call(x, EDGES.clone(), w)
    left = torch.utils._pytree.tree_leaves([layer.kept, layer.seen])
    kept = [value for value in left if isinstance(value, torch.Tensor)]
    found = [y, x.detach().clone(), w.detach().clone(), [t.detach().clone() for t in kept]]
    if y.requires_grad:
        if mode == "edited":  # PyG has saved only the rows that it gathered
            x.detach().add_(1)
        wanted = [t for t in (*leaves, *layer.parameters(), *kept) if t.requires_grad]
        found += torch.autograd.grad(y.sin().sum(), wanted, allow_unused=True)
    return found, [type(value) if torch.is_tensor(value) else value for value in left]


@pytest.mark.parametrize("seed", range(5))
def test_any_message_gives_what_pyg_does(seed, monkeypatch):
    draw, compared, fused = random.Random(seed), 0, 0
    for _ in range(100):
        source, names = source_of(draw), dict(GLOBALS)
        plain = Odd(draw.choice(["sum", "sum", "mean", "max"])).double()
        fast = dfnets.accelerate(copy.deepcopy(plain))
        mode = draw.choice(["training", "training", "edited", "checkpoint", "inference"])
        setting = mode, draw.random() < 0.5, draw.random() < 0.3
        exec(source, names)
        with monkeypatch.context() as patch:
            patch.setattr(Odd, "message", names["message"])
            try:
                expected = observed(plain, *setting)
            except RuntimeError:  # autograd refuses many edits
                continue
            try:
                found = observed(fast, *setting)
                torch.testing.assert_close(found[0], expected[0], equal_nan=True)
                assert found[1] == expected[1]
            except Exception as error:
                error.add_note(f"{plain.aggr} {setting}\n{source}")
                raise
        compared += 1
        fused += dfnets.acceleration_report(fast) == {"": "fused"}
    assert compared > 70
    assert 10 < fused < compared - 10
