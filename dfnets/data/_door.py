"""The names of `dfnets.data` that load Lightning, pandas or other large libraries."""

from dfnets.data._arrays import Arrays
from dfnets.data._builtin import Digits, Planetoid
from dfnets.data._cache import cached, content_key, is_worth_caching
from dfnets.data._files import Files, signal_files
from dfnets.data._heterophilous import Heterophilous
from dfnets.data._labels import TaskChoice
from dfnets.data._module import (
    GraphBatch,
    GraphDataModule,
    Once,
    Purpose,
    paths_in,
    source_of,
    whole_graph_loader,
)
from dfnets.data._power_law import PowerLaw
from dfnets.data._prepared import PreparedGraph
from dfnets.data._record import DataRecord, Fingerprint, are_inputs
from dfnets.data._schema import Schema, column_names, is_schema
from dfnets.data._summary import printable
from dfnets.data._writing import write_table
