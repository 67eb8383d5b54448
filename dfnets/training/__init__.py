"""Tasks, and what records a run."""

from dfnets.training._calibration import Calibration
from dfnets.training._checkpoints import (
    SECTION,
    SafeCheckpointIO,
    data_record_in,
    parts_in,
    read_checkpoint,
)
from dfnets.training._finishing import lacking_parts, require_finished
from dfnets.training._memory import check_memory
from dfnets.training._networks import LAYERS, FilterSettings, NetworkSettings, apply_unit_norm
from dfnets.training._node import NodePredictor
from dfnets.training._objectives import ClassWeights
from dfnets.training._predictions import Explanation, Predictions, save_table
from dfnets.training._preflight import check_run, is_own_data
from dfnets.training._recorder import EpochProgress, RunRecorder
from dfnets.training._report import (
    describe_threshold,
    fit_and_report,
    monitor_for,
    score_and_report,
)
from dfnets.training._target_scale import prefers_logarithms
from dfnets.training._task import BaseTask, ReduceLROnPlateau, precision_of_run
from dfnets.training._trees import plan_trees

__all__ = [
    "NodePredictor",
    "NetworkSettings",
    "Predictions",
    "RunRecorder",
    "BaseTask",
    "Calibration",
    "ClassWeights",
    "Explanation",
    "FilterSettings",
    "ReduceLROnPlateau",
    "apply_unit_norm",
    "read_checkpoint",
]
