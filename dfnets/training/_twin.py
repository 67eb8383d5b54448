"""A run's twin: the same model, trained in the same way on a graph without edges."""

import copy
import dataclasses
import warnings
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import scipy.sparse
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from dfnets.data import GraphDataModule, NodeDataset, own_columns
from dfnets.training._comparison import SAME_MODEL, Decisions
from dfnets.training._monitor import Mode
from dfnets.training._progress import EpochProgress
from dfnets.training._recorder import MemoryRecorder, RunRecorder
from dfnets.training._summary import line

if TYPE_CHECKING:
    from dfnets.training._node import NodePredictor

# The options of a run's trainer that its twin without edges gets too.
_SHARED_OPTIONS = (
    "accelerator",
    "num_nodes",
    "precision",
    "max_steps",
    "check_val_every_n_epoch",
    "val_check_interval",
    "limit_train_batches",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
)


class WithoutEdges(GraphDataModule):
    """Serves another module's nodes with no edge, and with no feature that was made from edges."""

    def __init__(self, data: GraphDataModule) -> None:
        graph = data.prepared_graph()
        super().__init__(self_loops=graph.self_loops, lambda_max=graph.lambda_max)
        self._whole = graph.dataset

    def read(self) -> NodeDataset:
        features, own = self._whole.features, own_columns(self._whole)
        if own < features.shape[1]:  # cleared and not dropped, so that the model stays the same
            is_own = (np.arange(features.shape[1]) < own).astype(np.float32)
            features = features @ scipy.sparse.diags_array(is_own, format="csr")
        none: Any = {"edge_weight": None, "edge_values": {}, "until": None}
        return dataclasses.replace(
            self._whole, features=features, edge_index=np.empty((2, 0), np.int64), **none
        )


def train_without_edges(
    twin: "NodePredictor", data: GraphDataModule, run: Trainer, record: RunRecorder
) -> Decisions:
    """Trains an untrained copy of the run's model as that was, and for no more epochs."""
    for optimizer in run.optimizers:  # to make room for the twin's
        optimizer.zero_grad()
        optimizer.state.clear()
    if run.is_global_zero:
        print(line("Comparing", f"with {SAME_MODEL}; --compare false skips this"), flush=True)
    mode = cast(Mode, record.mode)
    recorder = MemoryRecorder("", str(record.monitor), record.patience, mode=mode)
    shows = run.progress_bar_callback is not None
    strategy: Any = DDPStrategy() if run.world_size > 1 else "auto"
    if isinstance(run.strategy, SingleDeviceStrategy):  # which may be the user's, for any device
        strategy = copy.copy(run.strategy)
        strategy.accelerator = strategy.precision_plugin = None  # the options give these
    with warnings.catch_warnings(action="ignore"):  # the run has given them already
        trainer = Trainer(
            **{name: getattr(run, name) for name in _SHARED_OPTIONS},
            strategy=strategy,
            devices=run.device_ids if run.strategy.root_device.type == "cuda" else run.num_devices,
            max_epochs=len(record.history),
            callbacks=[recorder, *[EpochProgress()] * shows],
            enable_progress_bar=shows,
            enable_model_summary=False,
            logger=False,
            num_sanity_val_steps=0,
        )
        recorder.keep_random_state()
        trainer.fit(twin, datamodule=(alone := WithoutEdges(data)))
        twin.load_state_dict(recorder.best_weights)
        return twin.decide(twin.calibrate(alone))
