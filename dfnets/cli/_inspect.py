"""`inspect`: says what the data files hold."""

from jsonargparse import ArgumentParser

from dfnets.cli._options import parse
from dfnets.data import DataRecord, GraphDataModule
from dfnets.experiments import load_data


def run(command: str, arguments: list[str]) -> None:
    _, options = parse(ArgumentParser(prog=f"dfnets {command}"), arguments, sections=("data",))
    if not isinstance(data := load_data(options), GraphDataModule):
        raise ValueError(f"inspect is for a GraphDataModule, which {type(data).__name__} is not.")
    print(data.as_trained(DataRecord(), "inspect").describe())
