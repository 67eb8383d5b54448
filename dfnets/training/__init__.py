"""Tasks, and what records a run."""

from dfnets.training._calibration import Calibration, rare_class
from dfnets.training._checkpoints import (
    SECTION,
    SafeCheckpointIO,
    data_record_in,
    parts_in,
    read_checkpoint,
)
from dfnets.training._comparison import Comparison, compare
from dfnets.training._explanation import Explanation
from dfnets.training._memory import check_memory
from dfnets.training._module import FilterSettings, NodePredictor
from dfnets.training._objectives import ClassWeights
from dfnets.training._plateau import ReduceLROnPlateau
from dfnets.training._predictions import Predictions
from dfnets.training._progress import EpochProgress
from dfnets.training._recorder import RunRecorder
from dfnets.training._regularisers import apply_unit_norm
from dfnets.training._report import (
    describe_explanation,
    describe_threshold,
    fit_and_report,
    monitor_for,
    score_and_report,
)
from dfnets.training._task import BaseTask

__all__ = [
    "BaseTask",
    "Calibration",
    "ClassWeights",
    "Explanation",
    "FilterSettings",
    "NodePredictor",
    "Predictions",
    "ReduceLROnPlateau",
    "RunRecorder",
    "apply_unit_norm",
    "read_checkpoint",
]
