"""`inspect`."""

from dfnets.cli._arguments import separate, value_of
from dfnets.cli._data_options import data_of_config, data_parser, parse_with_data


def run(command: str, arguments: list[str]) -> None:
    parser, arguments = data_parser(command), separate(arguments)
    parser.add_argument("--config", type=str, help="takes the data from this config")
    config = value_of("--config", arguments)
    _, data = parse_with_data(parser, arguments, data_of_config(config) if config else None)
    print(data._following(None, "optional").describe())
