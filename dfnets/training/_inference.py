"""Runs a trained network on a whole graph."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dfnets.data import Arrays, GraphDataModule
from dfnets.data._schema import Schema
from dfnets.nn import PrefilteredNet
from dfnets.training._filtered import filtered_features
from dfnets.training._objectives import Objective
from dfnets.training._predictions import Predictions


def as_trained(data: Any, schema: Schema, in_channels: int) -> GraphDataModule:
    module = data if isinstance(data, GraphDataModule) else Arrays(data)
    module = module._following(schema, "unread")
    if schema["encoding"] is not None and module.dataset.encoding is None:
        raise ValueError(
            f"the model has a feature encoding, which {type(data).__name__} cannot apply; "
            "use Files or Arrays."
        )
    if module.num_features != in_channels:
        raise ValueError(
            f"the data has {module.num_features:,} features, but the model was trained on "
            f"{in_channels:,}; give the same columns."
        )
    return module


@torch.no_grad()
def predict_nodes(
    network: nn.Module, objective: Objective, data: GraphDataModule, schema: Schema, embeds: bool
) -> Predictions:
    seen: list[Any] = []
    head = getattr(network, "head", None)
    if embeds and head is None:
        raise ValueError("label propagation has no hidden layer; omit embeddings.")
    hook = (
        embeds and head and head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    )
    was_training = network.training
    try:
        outputs = _outputs(network.eval(), data)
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
    ids = data.dataset.node_ids
    return Predictions(
        schema["task"],
        schema["class_names"],
        np.arange(len(outputs)) if ids is None else ids,
        _on_host(values),
        None if probabilities is None else _on_host(probabilities),
        _on_host(torch.cat(hidden).float()) if hidden else None,
    )


def _outputs(network: nn.Module, data: GraphDataModule) -> Tensor:
    if isinstance(network, PrefilteredNet):
        return filtered_features(data, network).outputs(
            network, torch.arange(data.dataset.num_nodes)
        )
    like = next(network.parameters())
    features, operator = data._graph_on(like.device)
    return network(features.to(like.dtype), operator)


def _on_host(values: Tensor) -> np.ndarray:
    return values.cpu().numpy()
