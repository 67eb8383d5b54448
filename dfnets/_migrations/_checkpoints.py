"""What earlier checkpoints and pickled tasks need in order to open.

Each format of a checkpoint added to the one before, and its readers take a missing entry for none:

| Format | Added |
|---|---|
| 2 | The schema |
| 3 | The split, the fingerprint, the user's own parts and the precision |
| 4 | The calibration |
| 5 | Graph columns, trees, floors and carried state |
| 6 | What is pending, the plan, changed settings, and arrays and paths in users' state |
"""

from typing import Any


def _empty_bytes() -> bytes:
    """Format 5 can hold `b""`, pickled as a call of `bytes`. An argument could fill the memory."""
    return b""


CHECKPOINT_GLOBALS: list[Any] = [(_empty_bytes, "builtins.bytes")]
"""These may be called while a checkpoint is loaded."""


def current_task_state(state: dict[str, Any], record_class: type) -> dict[str, Any]:
    """Renames what the first pickles of a `NodePredictor` hold, and adds what came later."""
    if schema := state.pop("_schema", None):
        state["_data_record"] = record_class(schema=schema)
    state.setdefault("_has_fitted_objective", state.pop("_is_calibrated", False))
    later = {"calibration": None, "trees": None, "awaits_calibration": False, "_own_feeding": None}
    return later | state
