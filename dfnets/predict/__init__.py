"""What turns new data into predictions. It knows no task, and trains no network."""

from dfnets.predict._calibration import (
    Calibration,
    best_threshold,
    counts_from_each_level,
    fit_calibration,
    is_calibration,
    rare_class,
)
from dfnets.predict._calls import NetworkCall, call_as_pyg
from dfnets.predict._explanation import Explanation
from dfnets.predict._links import (
    FOLDS,
    Network,
    best_in_lists,
    score_pairs,
    shortlist_size,
    similarity_of,
    top_links,
)
from dfnets.predict._pair_columns import PairColumns, bytes_of_signals, count_columns
from dfnets.predict._predictions import Predictions, save_table
from dfnets.predict._predictor import Predictor, centred, in_precision
from dfnets.predict._similarity import Similarity
from dfnets.predict._trees import Trees, are_trees, import_lightgbm, obstacle_to_trees, plan_trees

__all__ = ["Predictor", "NetworkCall", "Predictions", "Explanation", "Calibration"]
