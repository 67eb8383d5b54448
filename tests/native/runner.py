"""Stands in for the CPU module, and sends each call to a program built from runner.cpp."""

import contextlib
import ctypes
import os
import shutil
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from dfnets._native import modules

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
# Flags that make the portable kernels stand for every instruction set.
ONLY_PORTABLE = ['-DRUN_SET="portable"']
ONLY_PORTABLE += [f"-Dkernels_{name}=kernels_portable" for name in ("avx2", "avx512", "neon")]


class Array(NamedTuple):
    address: int
    size: int


def units(**vector_bytes):
    """Lists the CPU sources for `build`, with kernels for each named instruction set."""
    shared = [
        [path]
        for path in CSRC.glob("cpu/*.cpp")
        if path.stem not in ("module", "kernels", "ordering")
    ]
    tables = [
        [
            CSRC / source,
            f"-DDFNETS_KERNELS=kernels_{name}",
            f"-DDFNETS_LAYERS=layers_{name}",
            f"-DDFNETS_VECTOR_BYTES={size}",
        ]
        for name, size in vector_bytes.items()
        for source in ("cpu/kernels.cpp", "cpu/layers/table.cpp")
    ]
    return [*tables, *shared]


def build(folder, compiler, flags, units):
    """Compiles runner.cpp and `units`, each a list of a source and its own flags."""
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    command = [compiler, "-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", f"-I{CSRC}", *flags]
    command += ["-fopenmp-simd"]
    command = ["ccache", *command] if shutil.which("ccache") else command

    def compile_unit(number, unit):
        target = folder / f"{number}.o"
        subprocess.run([*command, "-x", "c++", "-c", *unit, "-o", target], check=True)
        return target

    units = [*units, [HERE / "runner.cpp"]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_unit, range(len(units)), units))
    subprocess.run([*command, *objects, "-o", folder / "runner"], check=True)
    return folder / "runner"


class Runner:
    def __init__(self, process):
        self.process, self.calls = process, 0

    def feedback_filter(self, arguments, _set, _threads, shortcuts):
        matrix, order, dtype, batches, channels, steps, scale, *rest = arguments
        tables, signals, gradient = rest[:2], rest[2:7], rest[7]
        size = 8 if dtype else 4
        items = [True, *csr(matrix, size), Array(order, 4 * matrix[3])]
        items += [dtype, batches, channels, steps, scale]
        for address, count, own in tables:
            items += [Array(address, count * size * (channels if own else 1)), count, own]
        for signal in signals:
            address, kind, strides, end = signal or (0, 0, (0, 0), 0)
            items += [Array(address, end - address), kind, *(0, *strides)[-3:]]
        rows = tables[0][1] + tables[1][1]
        items += [Array(gradient, bool(gradient) * rows * channels * size)]
        pattern_scale, nodes, count, bias, bfloat16 = shortcuts
        items += [pattern_scale, Array(nodes, 8 * count), count]
        self._call([*items, Array(bias, bool(bias) * channels * size), bfloat16])

    def spmm(self, arguments, *_):
        matrix, dtype, dense, rows, channels, result, key, *rest = arguments
        size = 8 if dtype else 4
        items = [False, *csr(matrix, size), dtype, Array(dense, rows * channels * size), rows]
        items += [channels, Array(result, matrix[3] * channels * size), Array(key, 24 * bool(key))]
        self._call([*items, *rest])

    def _call(self, items):
        self.calls += 1
        for item in items:
            if isinstance(item, Array):
                self.process.stdin.write(struct.pack("2d", item.size, item.address % 16))
                self.process.stdin.write(ctypes.string_at(*item))
            else:
                self.process.stdin.write(struct.pack("d", item))
        self.process.stdin.flush()
        for address, size in (item for item in items if isinstance(item, Array)):
            sent, returned = ctypes.string_at(address, size), self.process.stdout.read(size)
            assert len(returned) == size, "the runner died; its report is on standard error"
            if returned != sent:
                ctypes.memmove(address, returned, size)


def csr(matrix, size):
    offsets, columns, values, rows, entries = matrix
    arrays = (
        Array(offsets, 8 * rows + 8),
        Array(columns, 4 * entries),
        Array(values, size * entries),
    )
    return [*arrays, rows, entries]


@contextlib.contextmanager
def running(command, **settings):
    """Within the block, the op's native calls go to the program."""
    environment = os.environ | {"TSAN_OPTIONS": "halt_on_error=1"}
    environment |= {name: str(value) for name, value in settings.items()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen(command, env=environment, **pipes) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        runner = Runner(process)
        patch.setattr(modules["cpu"], "feedback_filter", runner.feedback_filter)
        patch.setattr(modules["cpu"], "spmm", runner.spmm)
        yield
    assert runner.calls
    assert process.returncode == 0
