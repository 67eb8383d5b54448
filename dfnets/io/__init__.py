"""Reads users' files into tables, edges and signals, and writes tables. It knows no training.

`Inputs` holds a set of files. `make_plan` decides how they are read, and returns a `Plan`. Given
that, `Inputs` returns the graph and its nodes. `follow_plan` takes a stored plan to later files.
"""

from typing import TYPE_CHECKING

from dfnets._lazy import load_on_use
from dfnets.io._matrices import LABEL_ARRAYS, first_of, read_npz
from dfnets.io._options import Kind, NodeSide, Plan, TableInMemory, Task, TaskChoice, features_among
from dfnets.io._source import ReadContext, is_table
from dfnets.io._tasks import MOST_CLASSES_GUESSED, task_of_numbers
from dfnets.io._words import words_in
from dfnets.io._writing import prepare_table_path, write_table

if TYPE_CHECKING:
    from dfnets.io._cells import (
        SPLIT_WORDS,
        emptied,
        label_numbers,
        label_places,
        places_among,
        read_times,
        spell_missing,
        without_errors,
    )
    from dfnets.io._edge_list import GraphFile
    from dfnets.io._features import read_split_table
    from dfnets.io._graphs import edge_times
    from dfnets.io._ids import comparable, places_of, without_points
    from dfnets.io._inputs import Inputs
    from dfnets.io._interactions import (
        Interactions,
        liked_weights,
        read_interactions,
        read_later_interactions,
        read_listed_ids,
    )
    from dfnets.io._notes import describe_edges, describe_plan, list_option
    from dfnets.io._plan import follow_plan, make_plan, plan_edges
    from dfnets.io._plan_ends import plan_ends
    from dfnets.io._signals import read_signal_on_graph, write_signal
    from dfnets.io._table import TEXT, Table, as_list, as_numpy, name_key
    from dfnets.io._values import (
        date_format,
        is_gap,
        parse_dates,
        parse_numbers,
        plain_truths,
        with_odd_as_gaps,
    )
else:  # these load Arrow and pandas, which training on a built-in dataset does without
    __getattr__ = load_on_use(
        __name__,
        "_table",
        "_values",
        "_ids",
        "_cells",
        "_graphs",
        "_nodes",
        "_features",
        "_evidence",
        "_notes",
        "_plan",
        "_signals",
        "_interactions",
    )
