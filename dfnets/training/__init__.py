"""The LightningModule, and what records a run."""

from dfnets.training._checkpoints import read_checkpoint
from dfnets.training._module import NodePredictor
from dfnets.training._predictions import Predictions
from dfnets.training._recorder import RunRecorder
from dfnets.training._regularisers import apply_unit_norm

__all__ = ["NodePredictor", "Predictions", "RunRecorder", "apply_unit_norm", "read_checkpoint"]
