"""Time and peak resident memory, from a process of its own. Linux only."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

PROGRAM = """
import json, re, sys, time
def mebibytes(key):
    return int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
scope = {}
exec(sys.argv[1], scope)
open("/proc/self/clear_refs", "w").write("5")  # forgets the peak of the setup
before, start = mebibytes("VmRSS"), time.perf_counter()
exec(sys.argv[2], scope)
seconds, peak = time.perf_counter() - start, mebibytes("VmHWM")
print(json.dumps([seconds, peak - before, peak, scope.get("result")]))
"""
FIT_SETUP = "from dfnets.cli import keep_freed_memory, main; keep_freed_memory()"


class Measurement(NamedTuple):
    seconds: float
    added: float  # MiB, over what the setup left
    peak: float  # MiB
    result: Any  # what the code put in a variable of this name


def measure_alone(setup: str, code: str) -> Measurement:
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, setup, code])
    return Measurement(*json.loads(printed.splitlines()[-1]))


def peak_of_fit(config: str, epochs: int, *options: str) -> tuple[float, dict[str, Any]]:
    """MiB, and the run's metrics."""
    with tempfile.TemporaryDirectory() as folder:
        options += (f"--trainer.max_epochs={epochs}", f"--trainer.default_root_dir={folder}")
        options += ("--test_after_fit=false", "--trainer.check_val_every_n_epoch=1")
        # Not the child's rusage, which starts from this process's own peak.
        run = measure_alone(FIT_SETUP, f"assert not main({['fit', '--config', config, *options]})")
        return run.peak, json.loads(Path(folder, "metrics.json").read_text())
