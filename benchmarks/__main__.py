"""Measures the manual's tables of speed and memory, and writes them and the chart into it.

Each finished table goes into docs/benchmarks.json. A second call measures only those that are
missing, or that came from other code or another machine. Tables that are named are measured anew.
With any option, the rows are only printed. Run it from a clone, with nothing else running.
"""

import argparse
import hashlib
import json
import multiprocessing
import pkgutil
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import RESULTS, Options, as_text, describe_machine
from dfnets._files import write_text

ROOT = Path(__file__).parents[1]
FORMAT_VERSION = 2
TABLES = {
    "op": "op:grid",
    "bfloat16": "op:bfloat16",
    "op-memory": "op:memory",
    "tutorials": "accelerate:tutorials",
    "programs": "programs:steps",
    "messages": "accelerate:messages",
    "models": "accelerate:whole_models",
    "molecules": "accelerate:molecules",
    "new-graphs": "accelerate:new_graphs",
    "stand-ins": "accelerate:stand_ins",
    "step": "training:steps",
    "epochs": "training:epochs",
    "filtering": "signals:filtering",
    "reading": "reading:edge_list",
    "recommending": "recommend:speed",
    "memory": "scale:memory",
    "carried": "scale:carried",
    "carried-on-cora": "scale:carried_on_cora",
    "ranks": "scale:ranks",
}


def measure(name: str, options: Options) -> list[dict[str, Any]]:
    warnings.filterwarnings("ignore", "Sparse CSR tensor support|Sparse invariant")
    torch.manual_seed(0)
    rows = []
    for row in pkgutil.resolve_name(f"benchmarks.{TABLES[name]}")(options):
        print(f"{name}:", "; ".join(f"{k} {as_text(v)}" for k, v in row.items()), flush=True)
        rows.append(row)
    return rows


def digest_of_code() -> str:
    patterns = "dfnets/**/*.py", "csrc/**/*.*", "configs/**/*.yaml"
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def update(path: Path, names: list[str], machine: str) -> bool:
    """Measures the named tables, or else those that are due. Says whether the file now has all."""
    tables = json.loads(path.read_bytes())["tables"] if path.exists() else {}
    origin = {"machine": machine, "code": digest_of_code()}
    due = [name for name in TABLES if not origin.items() <= tables.get(name, {}).items()]
    for name in names or due:
        # Each has a process of its own, so that no table's memory or caches reach the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            measured = worker.submit(
                pkgutil.resolve_name("benchmarks.__main__:measure"), name, Options()
            )
            tables[name] = origin | {"rows": measured.result()}
        results = {"format_version": FORMAT_VERSION, "tables": tables}
        write_text(path, json.dumps(results, indent=1) + "\n")
    return tables.keys() >= TABLES.keys()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", help=", ".join(TABLES))
    parser.add_argument("--device", help="for the tables op and step")
    parser.add_argument("--seconds", type=float, help="the least time for one comparison")
    parser.add_argument("--graphs", nargs="+", help="names, or for op numbers of nodes")
    parser.add_argument("--widths", nargs="+", type=int, help="for the table op")
    given = {key: value for key, value in vars(parser.parse_args()).items() if value is not None}
    names = given.pop("tables")
    if unknown := set(names) - TABLES.keys():
        parser.error(f"there is no table {unknown.pop()}; choose from {', '.join(TABLES)}.")
    print(machine := describe_machine(given.get("device", "cpu")))
    if given:
        for name in names or TABLES:
            measure(name, Options(**given))
        return
    if update(RESULTS, names, machine):
        pkgutil.resolve_name("benchmarks.manual:rewrite")()  # it needs more than torch


if __name__ == "__main__":
    main()
