"""The `filter` command: filters a signal on a graph, or fills its gaps."""

from pathlib import Path
from typing import Any, get_args

import numpy as np
from jsonargparse import ArgumentParser

from dfnets import io
from dfnets.cli._options import add_edge_options, describe_guard, print_notes, require_other_file
from dfnets.filters import Filter, UnreachableError, inpaint
from dfnets.graph import GraphOperator, laplacian


def run(command: str, arguments: list[str]) -> None:
    parser = _parser(command)
    options = parser.parse_args(arguments)
    if options.filter is None and not options.fill:
        parser.error("give --filter, --fill or both")
    inputs = [options.filter, options.graph, options.signal]
    require_other_file(options.output, [path for path in inputs if path])

    context = io.ReadContext(options.data.encoding, options.data.decimal)
    asked = io.Plan.among(options.data.as_dict())
    filter = options.filter and Filter.load(options.filter)
    signal, graph = io.read_signal_on_graph(
        options.signal, options.graph, asked, options.fill, context
    )
    print_notes(context.notes)

    def operator(**kind: Any) -> GraphOperator:
        try:
            return laplacian(graph.pairs, graph.weights, num_nodes=len(values), **kind)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{options.graph}: {error}") from None

    values, done = signal.values, []
    if options.fill:
        done.append(f"Filled {np.isnan(values).sum():,} gaps.")
        try:
            on = operator(normalization=None)
            values = inpaint(on, values, tolerance=options.tolerance).signal
        except UnreachableError as part:
            raise ValueError(
                f"{options.signal}: the node {signal.node_name(part.node)[:60]!r} is in a part of "
                f"the graph with no known value, as are {part.count:,} nodes in all; give each "
                "such part a value, or remove its nodes."
            ) from None
    if filter:
        kind = {"directed": options.directed, "self_loops": not options.no_self_loops}
        on = operator(lambda_max=filter.lambda_max, **kind)
        steps = filter.steps if options.steps is None else options.steps
        if steps is None:
            values, _, products, error, _ = filter.solve(on, values, options.tolerance)
            how = f"to within {error:.1e} of the limit, in {products} products"
        else:
            values, how = filter.apply(on, values, steps), f"for {steps} steps"
        done.append(f"Filtered {values[:1].size} signals on {len(values)} nodes {how}.")
    result = signal._replace(values=values)
    changed = io.write_signal(options.output, result, verbatim=options.verbatim)
    print(*done, f"Wrote {options.output}")
    if changed:
        print(describe_guard(changed))


def _parser(command: str) -> ArgumentParser:
    parser = ArgumentParser(prog=f"dfnets {command}")
    add = parser.add_argument
    add("--filter", type=Path, help="JSON, from `design --output` or Filter.save")
    add("--graph", required=True, type=Path, help="any file that fit takes as --data.edges")
    add("--signal", required=True, type=Path, help="a table or a .npy, with a row for each node")
    add("--output", required=True, type=Path, help="a .csv, .tsv, .parquet, .xlsx or .npy")
    add("--fill", action="store_true", help="first fills the gaps smoothly from their neighbours")
    add("--steps", type=int, help="default: those designed for, or else the limit")
    add("--tolerance", type=float, default=1e-6, help="for the limit and for filling")
    add("--verbatim", action="store_true", help="writes text that looks like a formula as it is")
    add("--directed", action="store_true", help="keeps the edges' directions when it filters")
    add("--no_self_loops", action="store_true", help="filters without a loop at each node")
    for name in ("id_column", "node_sheet"):
        add(f"--data.{name}", type=str, help="as in fit")
    add("--data.node_side", choices=get_args(io.NodeSide), help="as in fit")
    add_edge_options(parser)
    return parser
