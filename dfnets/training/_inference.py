"""Runs a trained network on a whole graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dfnets.data import NodeDataset, Schema
from dfnets.training._objectives import Objective
from dfnets.training._predictions import Predictions


@torch.no_grad()
def predict_nodes(
    network: nn.Module,
    run: Callable[[], Tensor],
    objective: Objective,
    dataset: NodeDataset,
    schema: Schema,
    embeds: bool,
) -> Predictions:
    """`run` gives the network's outputs for all nodes."""
    seen: list[Any] = []
    head = getattr(network, "head", None)
    if embeds and head is None:
        raise ValueError(
            "embeddings are the input of the network's head, but it has no hidden layer or no "
            "module of that name; omit embeddings."
        )
    hook = (
        embeds and head and head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    )
    was_training = network.training
    try:
        network.eval()
        outputs = run()
    finally:
        network.train(was_training)
        if hook:
            hook.remove()
    if not outputs.isfinite().all():
        raise FloatingPointError(
            "a prediction is not finite: the features are far larger than those of training, or "
            "the weights are broken; rescale the features, or use the run's best.ckpt."
        )
    values, probabilities = objective.decide(
        outputs.to(torch.promote_types(outputs.dtype, torch.float32))
    )
    hidden = [part[-1] if isinstance(part, list) else part for part in seen]
    ids = dataset.node_ids
    return Predictions(
        schema["task"],
        schema["class_names"],
        np.arange(len(outputs)) if ids is None else ids,
        _on_host(values),
        None if probabilities is None else _on_host(probabilities),
        _on_host(torch.cat(hidden).float()) if hidden else None,
    )


def _on_host(values: Tensor) -> np.ndarray:
    return values.cpu().numpy()
