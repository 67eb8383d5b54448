"""The op in Windows' Python under wine, against this Python: Pubmed, 64 channels and ten steps.

Run `make windows` first. The two take turns, with one thread and with two.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import print_header, print_row
from benchmarks.op import FILTERS
from dfnets.data import read_planetoid

# It runs outside the checkout, so that each Python takes the dfnets that is installed in it.
TIMING = """
import json, statistics, sys, timeit
import numpy as np, torch, dfnets
operator = dfnets.laplacian(np.load("edges.npy"))
x = torch.from_numpy(np.random.default_rng(0).random((operator.num_nodes, 64), np.float32))
found = {"set": dfnets.ops.instruction_set()}
for name, (feedback, feedforward, steps) in json.load(open("filters.json")).items():
    def call():
        return dfnets.feedback_filter(operator, x, feedback, feedforward, steps=steps)
    found[f"{name}, norm"] = call().double().norm().item()
    for threads in (1, 2):
        torch.set_num_threads(threads)
        found[f"{name}, {threads}"] = statistics.median(timeit.repeat(call, number=1, repeat=100))
print(json.dumps(found))
"""
TEN_STEPS = {name: plan for name, plan in FILTERS.items() if name.endswith("10 steps")}


def time_in(python: str | Path, folder: Path) -> dict:
    done = subprocess.run(
        [python, "timing.py"], cwd=folder, input=b"", capture_output=True, check=True
    )
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.windows", description=__doc__)
    parser.add_argument("--python", type=Path, default=Path("build/windows/python.sh"))
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    linux, windows = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "edges.npy", read_planetoid("pubmed").edge_index)
        (folder / "filters.json").write_text(json.dumps(TEN_STEPS), encoding="utf-8")
        (folder / "timing.py").write_text(TIMING, encoding="utf-8")
        for _ in range(options.turns):
            linux.append(time_in(sys.executable, folder))
            windows.append(time_in(options.python.resolve(), folder))

    def median(turns: list[dict], key: str) -> float:
        return statistics.median(turn[key] for turn in turns)

    print(f"Linux took {linux[0]['set']}, and Windows {windows[0]['set']}.")
    print_header("filter", "of Linux's speed, one thread", "two threads", "two threads against one")
    for name in TEN_STEPS:
        if not np.isclose(linux[0][f"{name}, norm"], windows[0][f"{name}, norm"], rtol=1e-5):
            raise SystemExit("the two disagree, so their times mean nothing")
        linux_one, linux_two = (median(linux, f"{name}, {threads}") for threads in (1, 2))
        one, two = (median(windows, f"{name}, {threads}") for threads in (1, 2))
        print_row([name, linux_one / one, linux_two / two, one / two])


if __name__ == "__main__":
    main()
