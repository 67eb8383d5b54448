"""PyG's LightGCN on made-up tastes, before and after `accelerate`.

python -m examples.recommender
"""

import copy
import time

import torch
from torch import Tensor
from torch_geometric.nn import LightGCN
from torch_geometric.utils import to_undirected

import dfnets

TASTES = 20


def likes(users: int, items: int, count: int) -> Tensor:
    """Users like the items of their own taste. Items are numbered after the users."""
    user = torch.randint(users, (count,))
    item = torch.randint(items // TASTES, (count,)) * TASTES + user % TASTES
    return torch.stack([user, users + item])


def train(model: LightGCN, liked: Tensor, users: int, steps: int) -> float:
    """Returns the last loss."""
    torch.manual_seed(0)
    edge_index, optimizer = to_undirected(liked), torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        positive = liked[:, torch.randint(liked.shape[1], (2048,))]
        negative = torch.stack([positive[0], torch.randint(users, model.num_nodes, (2048,))])
        ranks = model(edge_index, torch.cat([positive, negative], 1)).chunk(2)
        loss = model.recommendation_loss(*ranks, lambda_reg=0)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return float(loss.detach())


def main(
    users: int = 6000, items: int = 4000, count: int = 100_000, steps: int = 20
) -> list[float]:
    liked, before = likes(users, items, count), LightGCN(users + items, 64, num_layers=3)
    after = dfnets.accelerate(copy.deepcopy(before))  # the one line
    losses = []
    for name, model in (("before", before), ("after", after)):
        start = time.perf_counter()
        losses.append(train(model, liked, users, steps))
        print(f"{name}: loss {losses[-1]:.4f} in {time.perf_counter() - start:.1f} s")
    return losses


if __name__ == "__main__":
    main()
