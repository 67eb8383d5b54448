"""Reads users' files into tables, edges and signals, and writes tables. It knows no training.

`ReadContext.open` gives a file's `Source`. From that, `read_table` makes a `Table` and `read_graph`
a `GraphFile`, and `join_nodes` joins the two by their ids.
"""

from typing import TYPE_CHECKING

from dfnets._lazy import load_on_use
from dfnets.io._matrices import LABEL_ARRAYS, first_of, read_npz
from dfnets.io._source import ReadContext, Source
from dfnets.io._writing import prepare_table_path, write_table

if TYPE_CHECKING:
    from dfnets.io._edge_columns import EdgeOptions
    from dfnets.io._edge_list import GraphFile, Sides
    from dfnets.io._features import FeatureFile, read_features
    from dfnets.io._graphs import read_graph
    from dfnets.io._ids import ID_NAMES, Dictionary, comparable, places_of, without_points
    from dfnets.io._interactions import Interactions, read_interactions, read_listed_ids
    from dfnets.io._nodes import (
        by_id,
        check_links,
        join_nodes,
        nodes_of_edges,
        possible_ids,
        with_names,
    )
    from dfnets.io._signals import Signal, read_signal_on_graph, write_signal
    from dfnets.io._table import TEXT, Table, as_list, as_numpy, first_true, matches, name_keys
    from dfnets.io._tables import Sheet, read_table
    from dfnets.io._values import (
        SPREADSHEET_ERRORS,
        Values,
        date_format,
        holds_times,
        is_gap,
        parse_dates,
        parse_numbers,
        read_numbers,
        share_of_numbers,
        with_odd_as_gaps,
    )
else:  # these load Arrow and pandas, which training on a built-in dataset does without
    __getattr__ = load_on_use(
        __name__,
        "_table",
        "_values",
        "_ids",
        "_tables",
        "_graphs",
        "_nodes",
        "_features",
        "_signals",
        "_interactions",
    )
