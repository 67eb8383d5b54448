"""What `fit` finds out about a node task and its data before the first epoch."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar

from dfnets._text import shortened
from dfnets.data import GraphDataModule, NodeDataset
from dfnets.predict import import_lightgbm, obstacle_to_trees
from dfnets.training._objectives import make_objective

if TYPE_CHECKING:
    from dfnets.training._node import NodePredictor

_FEWEST_TELLING = 10  # fewer nodes than this may well be of one class, however they are chosen
_MOST_NAMED = 5


def is_own_data(data: Any) -> bool:
    """Says whether the data is a user's own, and not a dataset that makes its own features."""
    return isinstance(data, GraphDataModule) and data.dataset.encoding is not None


def check_run(
    model: "NodePredictor", data: Any, trainer: Trainer, monitor: str, *, resumes: bool
) -> None:
    """Refuses a run that would fail, or mislead, only once it has trained."""
    if model.hparams["trees"]:
        _check_trees(data)
    if not isinstance(data, GraphDataModule):
        return
    graph, settings = data.prepared_graph(), model.hparams
    objective = make_objective(settings["task"], data.num_classes, "none", settings["log_targets"])
    objective.fit(graph.labels(graph.nodes("train")))
    validates = trainer.limit_val_batches != 0
    may_hide_a_class = is_own_data(data) or data.num_classes == 2
    if data.dataset.task == "multiclass" and may_hide_a_class and not resumes:
        _check_classes(data.dataset, ("train", "val") if validates else ("train",))
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    logs_only_ours = all(isinstance(callback, Checkpoint | ProgressBar) for callback in callbacks)
    if validates and monitor != "auto" and logs_only_ours and "task" not in model.own_parts:
        _check_monitor(model, data, monitor)


def describe_lacking_classes(data: Any) -> list[str]:
    """Returns a sentence on the classes that no training node has, and one for validation."""
    if not isinstance(data, GraphDataModule) or data.dataset.task == "regression":
        return []
    dataset, sentences = data.dataset, []
    trained, validated = _counts(dataset, "train") > 0, _counts(dataset, "val") > 0
    is_known = _counts_among(dataset, dataset.labelled) > 0
    if untrained := _named(dataset, is_known & ~trained):
        sentences.append(f"no training node has {untrained}, which the model cannot learn")
    if unchecked := _named(dataset, trained & ~validated):
        sentences.append(f"no validation node has {unchecked}, which its scores cannot show")
    return sentences


def _check_trees(data: Any) -> None:
    """`files.yaml` asks for trees on data of any size, so a user's own may go without them."""
    if not isinstance(data, GraphDataModule):
        raise ValueError("trees need a GraphDataModule; set --model.trees false.")
    if (obstacle := obstacle_to_trees(data.dataset)) is None:
        import_lightgbm()
    elif not is_own_data(data):
        raise ValueError(f"{obstacle}; set --model.trees false.")


def _check_classes(data: NodeDataset, parts: tuple[str, ...]) -> None:
    """On nodes of one class a constant is perfect, so they can neither teach nor pick a model."""
    is_known = _counts_among(data, data.labelled) > 0
    for part in parts:
        counts = _counts(data, part)
        is_one_class = np.count_nonzero(counts) == 1 < is_known.sum()
        if is_one_class and counts.sum() >= _FEWEST_TELLING:
            raise ValueError(
                f"none of the {counts.sum():,} {part} nodes has "
                f"{_named(data, is_known & (counts == 0))}, so a model that never predicts that "
                f"would be perfect on them; move some such nodes to {part}, or change "
                "--data.split_shares. Without --data.split_by, split_column and split_file, "
                "--data.use_stored_split false draws each part from every class."
            )


def _check_monitor(model: "NodePredictor", data: GraphDataModule, monitor: str) -> None:
    graph = data.prepared_graph()
    labels = graph.labels(graph.nodes("val"))
    scores = model.scores(torch.zeros(len(labels), data.num_classes), labels)
    if monitor not in (offered := [f"val_{name}" for name in scores]):
        raise ValueError(
            f"monitor is {monitor}, which this task lacks; choose from {', '.join(offered)}."
        )


def _counts(data: NodeDataset, part: str) -> np.ndarray:
    return _counts_among(data, getattr(data.split, part))


def _counts_among(data: NodeDataset, nodes: np.ndarray) -> np.ndarray:
    """Counts the nodes that have each class, or each label."""
    labels = data.labels[nodes]
    return labels.sum(0) if labels.ndim == 2 else np.bincount(labels, minlength=data.num_classes)


def _named(data: NodeDataset, is_meant: np.ndarray) -> str:
    names = shortened(data.class_names or range(data.num_classes), 40)
    meant = [repr(name) for name, is_in in zip(names, is_meant, strict=True) if is_in]
    more = f" or {len(meant) - _MOST_NAMED:,} more" if len(meant) > _MOST_NAMED else ""
    return ", ".join(meant[:_MOST_NAMED]) + more
