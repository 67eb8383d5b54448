"""Trains many small models, in float64. As a program it does so on several ranks."""

import sys
import warnings

import numpy as np
import scipy.sparse
import torch
from pytorch_lightning import Callback, Trainer

from dfnets.data import Arrays
from dfnets.training import NodePredictor

NODES = 23  # uneven on two ranks and on three
LEARNED = {"learnable_filter": "per_channel", "steps": 3}
TWO_HOPS = {"kind": "heat", "feedback_order": 2, "feedforward_order": 1, "method": "linearized"}
PASSES = {"passes": 2, "node_dropout": 0.3, "consistency_weight": 1.0, "confidence": 0.36}
CASES = {
    "plain": {},
    "one channel": {"hidden_channels": [1, 2], **LEARNED},
    "dense block": {"dense": True, "batch_norm": True, "hidden_channels": [4, 5]},
    "sparse features": {"dense": True, "batch_norm": True, "sparse": True},
    "recomputed": {
        "architecture": "residual",
        "hidden_channels": [5, 5],
        "recompute": True,
        **LEARNED,
    },
    "consistency": {**PASSES, "sparse": True, "learnable_filter": "shared"},
    "batch norm over passes": {**PASSES, "batch_norm": True},
    "chebyshev": {"architecture": "stack", "layer": "chebyshev", "steps": 2},
    "cayley": {"layer": "cayley", "steps": 1},
    "arma1": {"layer": "arma1", "steps": 2},
    "reference": {"backend": "reference", "hidden_channels": [2], "own_features": True},
    "directed": {"directed": True, "architecture": "residual", "filter": TWO_HOPS, **LEARNED},
    "carried": {"training_steps": 1, "hidden_channels": [4, 5], **LEARNED},
    "carried and tied": {"training_steps": 2, "tie_weights": True, "directed": True},
    "weighted": {"class_weights": "balanced"},
    "multilabel": {"task": "multilabel", "class_weights": "balanced"},
    "regression": {"task": "regression"},
    "mini-batches": {"architecture": "prefiltered", "batch_size": 2, "class_weights": "balanced"},
}


class Watcher(Callback):
    def __init__(self):
        self.seen = {}

    def on_train_start(self, trainer, model):
        torch.manual_seed(1)  # DDP seeds again as it starts

    def on_before_optimizer_step(self, trainer, model, optimizer):
        self.seen[f"gradients {trainer.global_step}"] = torch.cat(
            [p.grad.flatten() for p in model.parameters()]
        )

    def on_train_epoch_end(self, trainer, model):
        self.seen |= {
            f"{name} {trainer.current_epoch}": v.double()
            for name, v in trainer.callback_metrics.items()
        }


def train(ranks, sparse=False, task="multiclass", **settings):
    random = np.random.default_rng(0)
    x = random.normal(size=(NODES, 40)) * (random.random((NODES, 40)) < (0.08 if sparse else 1))
    classes = np.arange(NODES) ** 2 % 5 % 3 + (np.arange(NODES) == 2)
    labels = {"multiclass": classes, "multilabel": np.eye(3)[classes], "regression": x[:, :3] * 9}
    # The last rank has no training node, and the first no test node.
    split = [8, 0, 1, 2, 5, 9, 10], [22, 3, 4, 15, 11], [20, 21, 19]
    edges = random.integers(NODES, size=(2, 50))
    options = {"split": split, "task": task, "directed": settings.get("directed", False)}
    options["trusted_columns"] = [0, 1, 2]  # which the targets of the regression are made from
    data = Arrays(edges, scipy.sparse.csr_array(x) if sparse else x, labels[task], **options)
    torch.manual_seed(0)
    model = NodePredictor(
        40, 3, **{"hidden_channels": [7], "task": task, "dropout": 0.2, **settings}
    )
    watcher, quiet = (
        Watcher(),
        {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False},
    )
    trainer = Trainer(
        accelerator="cpu",
        devices=ranks,
        precision="64-true",
        max_epochs=3,
        callbacks=watcher,
        enable_model_summary=False,
        **quiet,
    )
    trainer.fit(model, data)
    scores = trainer.test(model, data, verbose=False)[0]
    found = model.predict(data)
    outputs = found.values if found.probabilities is None else found.probabilities
    return watcher.seen | {
        name: torch.tensor(v) for name, v in {**scores, "outputs": outputs}.items()
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = {name: train(int(sys.argv[1]), **case) for name, case in CASES.items()}
    torch.save(results, f"{torch.distributed.get_rank()}.pt")
    torch.distributed.barrier()
