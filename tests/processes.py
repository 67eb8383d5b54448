"""Real subprocesses, which talk over the loopback interface alone."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

PATIENCE = 240  # seconds, after which a test counts a process as hung


@contextlib.contextmanager
def started(*arguments, **options):
    """A Python process in a group of its own, which is ended afterwards."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    environment |= {"PYTHONPATH": str(Path(__file__).parents[1]), **options.pop("env", {})}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, env=environment, start_new_session=True, **output, **options
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def ended(process):
    """The exit status and the output, once every process that shares the output has ended."""
    said = process.communicate(timeout=PATIENCE)[0]
    return process.returncode, said


def run(*arguments, **options):
    with started(*arguments, **options) as process:
        return ended(process)


def wait_for(path, process):
    deadline = time.monotonic() + PATIENCE
    while not Path(path).exists():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)
