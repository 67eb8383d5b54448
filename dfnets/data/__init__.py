"""Datasets and their DataModules."""

from dfnets.data._arrays import Arrays
from dfnets.data._builtin import Digits, Planetoid
from dfnets.data._dataset import NodeDataset, Split, normalize_rows
from dfnets.data._download import data_root
from dfnets.data._files import Files
from dfnets.data._heterophilous import Heterophilous
from dfnets.data._module import GraphBatch, GraphDataModule
from dfnets.data._planetoid import read_planetoid
from dfnets.data._power_law import PowerLaw

__all__ = [
    "Arrays",
    "Digits",
    "Files",
    "GraphBatch",
    "GraphDataModule",
    "Heterophilous",
    "NodeDataset",
    "Planetoid",
    "PowerLaw",
    "Split",
    "data_root",
    "normalize_rows",
    "read_planetoid",
]
