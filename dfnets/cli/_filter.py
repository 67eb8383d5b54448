"""`filter`."""

import argparse
from pathlib import Path

import torch

from dfnets.cli._folders import require_other_file
from dfnets.data import signal_files
from dfnets.filters import Filter
from dfnets.graph import laplacian


def run(command: str, arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(f"python -m dfnets {command}")
    for name, meaning in {
        "filter": "JSON, from `design --output` or Filter.save",
        "graph": "an edge list of nodes numbered from 0, a .mtx, or a .npz",
        "signal": "a table or a .npy, with a row for each node",
        "output": "a .csv, .tsv or .npy",
    }.items():
        parser.add_argument(f"--{name}", required=True, type=Path, help=meaning)
    parser.add_argument("--steps", type=int, help="default: those designed for, or else the limit")
    parser.add_argument("--tolerance", type=float, default=1e-6, help="for the limit")
    parser.add_argument("--directed", action="store_true")
    parser.add_argument("--no_self_loops", action="store_true")
    options = parser.parse_args(arguments)
    require_other_file(options.output, [options.filter, options.graph, options.signal])

    files = signal_files()
    filter, signal = Filter.load(options.filter), files.read_signal(options.signal)
    x = torch.from_numpy(signal.values)
    graph = files.read_numbered_graph(options.graph, len(x))
    settings = {"directed": options.directed, "self_loops": not options.no_self_loops}
    try:
        operator = laplacian(
            graph.pairs, graph.weights, num_nodes=len(x), lambda_max=filter.lambda_max, **settings
        )
    except (ValueError, TypeError) as error:
        raise ValueError(f"{options.graph}: {error}") from None
    steps = filter.steps if options.steps is None else options.steps
    if steps is None:
        found = filter.solve(operator, x, options.tolerance)
        y, how = (
            found.signal,
            f"to within {found.error:.1e} of the limit, in {found.products} products",
        )
    else:
        y, how = filter.apply(operator, x, steps), f"for {steps} steps"
    files.write_signal(options.output, signal._replace(values=y.numpy()))
    print(f"Filtered {y[:1].numel()} signals on {len(x)} nodes {how}. Wrote {options.output}")
