"""Real subprocesses, which talk over the loopback interface or within their own namespaces."""

import contextlib
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

PATIENCE = 240  # seconds, after which a test counts a process as hung
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
ENVIRONMENT["PYTHONPATH"] = str(Path(__file__).parents[1])
PRELOADED = [
    "dfnets.experiments",
    "sklearn.datasets",
    "sklearn.neighbors",
    "torch._dynamo",
    "pytest",
]


@contextlib.contextmanager
def started(*arguments, within=(), **options):
    """A Python process in a group of its own, which is ended afterwards. `within` launches it."""
    environment = os.environ | ENVIRONMENT | options.pop("env", {})
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [*within, sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, env=environment, start_new_session=True, **output, **options
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class forked:
    """Like `started` for `-m` or `-c`, but a copy of a process that has imported dfnets already."""

    def __init__(self, *arguments, env=None):
        server = multiprocessing.get_context("forkserver")  # here, since Windows has none
        server.set_forkserver_preload(PRELOADED)
        self._output, sink = server.Pipe(duplex=False)
        given = [*map(str, arguments)], os.environ | ENVIRONMENT | (env or {}), sink
        self._process = server.Process(target=_as_main, args=given)
        with sink:
            self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        with self._output, contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def send_signal(self, number):
        os.kill(self.pid, number)

    def poll(self):
        return self._process.exitcode

    def communicate(self, timeout):
        said = b""
        while self._output.poll(timeout) and (part := os.read(self._output.fileno(), 1 << 16)):
            said += part
        assert self._output.poll(), f"it hangs, after {said}"
        self._process.join(timeout)
        self.returncode = self.poll()
        return said.decode(), None


def _as_main(arguments, environment, sink):
    import torch

    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(sink.fileno(), stream)
    torch.set_num_threads(1)
    multiprocessing.set_start_method(None, force=True)
    kind, program, *sys.argv[1:] = arguments
    if kind == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {})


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
        assert process.poll() is None, ended(process)
        assert time.monotonic() < deadline
        time.sleep(0.005)
