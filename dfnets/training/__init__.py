"""Tasks, what the commands do around them, and what records a run."""

from dfnets.predict import Calibration, Explanation, Predictions
from dfnets.training._checkpoints import (
    SECTION,
    SafeCheckpointIO,
    changed_settings_in,
    data_record_in,
    parts_in,
    read_checkpoint,
)
from dfnets.training._finishing import lacking_parts, require_finished
from dfnets.training._link import LinkPredictor
from dfnets.training._monitor import is_validation
from dfnets.training._networks import LAYERS, FilterSettings, NetworkSettings, apply_unit_norm
from dfnets.training._node import NodePredictor
from dfnets.training._objectives import ClassWeights
from dfnets.training._optimizers import ReduceLROnPlateau
from dfnets.training._progress import EpochProgress
from dfnets.training._recorded import Recorded, recorded, settings_of
from dfnets.training._recorder import RunRecorder
from dfnets.training._report import fit_and_report, score_and_report
from dfnets.training._summary import printed_name
from dfnets.training._task import BaseTask, workflow_of
from dfnets.training._workflow import Workflow

TASKS: dict[str, type[BaseTask]] = {task.__name__: task for task in (NodePredictor, LinkPredictor)}
"""These are the package's own tasks, which a checkpoint may name."""

__all__ = [
    "NodePredictor",
    "LinkPredictor",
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
