"""Datasets and their DataModules."""

from typing import TYPE_CHECKING

from dfnets._lazy import load_on_use
from dfnets.data._dataset import NodeDataset, Split, normalize_rows
from dfnets.data._download import data_root
from dfnets.data._planetoid import read_planetoid
from dfnets.data._scaling import FeatureMatrix, dense
from dfnets.io import Task, TaskChoice

if TYPE_CHECKING:
    from dfnets.data._arrays import Arrays
    from dfnets.data._builtin import Digits, Heterophilous, Planetoid, PowerLaw
    from dfnets.data._files import Files
    from dfnets.data._graph_columns import neighbour_features, neighbour_labels
    from dfnets.data._held_out import HeldOutEdges
    from dfnets.data._link_graph import LinkGraph, places_in
    from dfnets.data._module import (
        GraphBatch,
        GraphDataModule,
        Once,
        Purpose,
        paths_in,
        source_of,
        whole_graph_loader,
    )
    from dfnets.data._pairs import Pairs
    from dfnets.data._prepared import PreparedGraph, cached, content_key, is_worth_caching
    from dfnets.data._pyg import PyGDataset
    from dfnets.data._record import DataRecord, Fingerprint, are_inputs
    from dfnets.data._schema import Schema, encoder_of, is_schema, own_columns
else:  # these load Lightning, and a Planetoid graph can be read with scipy alone
    __getattr__ = load_on_use(
        __name__,
        "_arrays",
        "_builtin",
        "_files",
        "_graph_columns",
        "_module",
        "_prepared",
        "_pyg",
        "_record",
        "_schema",
        "_link_graph",
        "_held_out",
        "_pairs",
    )

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Files",
    "Arrays",
    "PyGDataset",
    "HeldOutEdges",
    "GraphDataModule",
    "NodeDataset",
    "Split",
    "Planetoid",
    "Heterophilous",
    "PowerLaw",
    "Digits",
    "GraphBatch",
    "PreparedGraph",
    "DataRecord",
    "Fingerprint",
    "Purpose",
    "Schema",
    "Task",
    "TaskChoice",
    "data_root",
    "normalize_rows",
    "read_planetoid",
]
