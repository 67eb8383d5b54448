"""Starts a command on several processes, and ends them when one is lost."""

import contextlib
import logging
import os
import re
import signal
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy

# Gloo raises plain RuntimeErrors. After one wait has timed out, the others report a "pair closure".
_LOST = re.compile(r"gloo|NCCL|Connection (closed|reset)|Timed out waiting|pair closure")


def launcher_options() -> dict[str, Any]:
    """Under torchrun, the trainer's size is torchrun's."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return {}
    here = int(os.environ["LOCAL_WORLD_SIZE"])
    return {"devices": here, "num_nodes": int(os.environ["WORLD_SIZE"]) // here}


def strategy_options(
    trainer: Trainer, asked: Any, timeout: float, can_launch: bool
) -> dict[str, Any]:
    """For the trainer that is run, given a first one made from the same settings."""
    if trainer.world_size == 1:
        return {}
    if not can_launch:  # the other ranks are started with this process's own command line
        raise ValueError(
            "this runs in one process; set --trainer.devices and num_nodes to 1, or run "
            "`dfnets fit` from a shell, without --repeats."
        )
    # Its message says which process ended, before it ends the others.
    logging.getLogger("lightning_fabric.strategies.launchers.subprocess_script").setLevel(
        logging.INFO
    )
    if asked in ("auto", "ddp"):
        return {"strategy": DDPStrategy(timeout=timedelta(seconds=timeout))}
    if type(trainer.strategy) is not DDPStrategy or trainer.strategy._start_method != "popen":
        raise ValueError("several processes need --trainer.strategy ddp; omit the option.")
    return {}


@contextlib.contextmanager
def watching_ranks(trainer: Trainer) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if trainer.world_size == 1:
            raise
        if trainer.strategy.launcher is not None:
            trainer.strategy.launcher.kill(signal.SIGKILL)
        if isinstance(error, torch.distributed.DistError) or _LOST.search(str(error)):
            raise RuntimeError(
                f"rank {trainer.global_rank} lost another rank, which died or was silent for "
                "--rank_timeout seconds. The run's files are whole; resume with --ckpt_path "
                "RUN/last.ckpt."
            ) from error
        raise
