"""Runs a trained network on a whole graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dfnets.data import NodeDataset, Schema
from dfnets.training._calibration import Calibration
from dfnets.training._objectives import Objective
from dfnets.training._predictions import Predictions


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    was_training = network.training
    try:
        network.eval()
        yield
    finally:
        network.train(was_training)


@torch.no_grad()
def predict_nodes(
    network: nn.Module,
    run: Callable[[], Tensor],
    objective: Objective,
    calibration: Calibration,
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
    try:
        with evaluating(network):
            outputs = run()
    finally:
        if hook:
            hook.remove()
    if not outputs.isfinite().all():
        raise FloatingPointError(
            "a prediction is not finite: the features are far larger than those of training, or "
            "the weights are broken; rescale the features, or use the run's best.ckpt."
        )
    outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
    values, probabilities = objective.decide(calibration.logits(outputs))
    if probabilities is not None and calibration.threshold is not None:
        values = calibration.at_threshold(probabilities)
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
