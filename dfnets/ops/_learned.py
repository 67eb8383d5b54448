"""The recursion on a matrix whose values need gradients: a kernel call for each hop."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from dfnets.graph import link
from dfnets.ops._linked import linked_product
from dfnets.ops._plan import Plan
from dfnets.ops._reference import entries_of, recursion_by


def on_nodes(product: Callable[[Tensor], Tensor], signal: Tensor) -> Tensor:
    """Applies a product of `[N, F]` to `[..., N, F]`."""
    if signal.ndim == 2:
        return product(signal)
    by_node = signal.movedim(-2, 0)
    result = product(by_node.flatten(1))
    return result.view(result.shape[0], *by_node.shape[1:]).movedim(0, -2).contiguous()


def learned_recursion(
    x: Tensor, state: Tensor | None, feedback: Tensor, feedforward: Tensor, plan: Plan
) -> Tensor:
    count = plan.order.shape[0]
    product = partial(linked_product, link(*entries_of(plan), (count, count)), plan.matrix.values)
    hop = partial(on_nodes, product)
    if feedback.shape[0] != 1 or plan.chebyshev_scale:
        return recursion_by(hop, x, state, feedback, feedforward, plan)
    # At the first order, one pass beside each hop is enough.
    forcing = recursion_by(
        hop, x.to(feedback.dtype), None, feedback[:0], feedforward, plan._replace(steps=1)
    )
    y = (x if state is None else state).to(feedback.dtype)
    for _ in range(plan.steps):
        y = torch.addcmul(forcing, feedback[0], hop(y), value=-1)
    return y.to(x.dtype)
