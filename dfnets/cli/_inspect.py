"""`inspect`."""

from dfnets.cli._arguments import separate
from dfnets.cli._data_options import data_parser, parse_with_data
from dfnets.data import DataRecord


def run(command: str, arguments: list[str]) -> None:
    _, data = parse_with_data(data_parser(command), separate(arguments))
    print(data.as_trained(DataRecord(), "inspect").describe())
