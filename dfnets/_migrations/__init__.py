"""All that opens what an earlier release stored. The rest of the package knows only today's forms.

Importing it lets pickles find the modules that have moved. `_plans` is imported by its own
name, since it needs `io`, which lies above some users of the rest.
"""

from dfnets._migrations import _moved
from dfnets._migrations._checkpoints import CHECKPOINT_GLOBALS, current_task_state
from dfnets._migrations._experiments import (
    digest_of_format_1,
    hashed_data_options,
    result_of_format_1,
    study_of_format_1,
)
from dfnets._migrations._matrices import current_matrix, current_operator_state
from dfnets._migrations._parts import PART_VERSION, current_part

__all__ = [
    "CHECKPOINT_GLOBALS",
    "PART_VERSION",
    "current_matrix",
    "current_operator_state",
    "current_part",
    "current_task_state",
    "digest_of_format_1",
    "hashed_data_options",
    "result_of_format_1",
    "study_of_format_1",
]
