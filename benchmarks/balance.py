"""How evenly the CUDA kernel shares its work, replayed on the host. It needs a compiler, no GPU.

A turn is one round of a warp's gather loop. The mean is over all warps that the GPU can hold, so a
grid that leaves some idle is not flattered.
"""

import argparse
import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.common import GRAPHS, load_operator, print_header, print_row
from dfnets.data import read_planetoid

BLOCKS_PER_PROCESSOR = 2  # as the kernels' launch bounds ask
CHANNELS_PER_VECTOR = 4


def build_replay(folder: Path) -> Callable[[np.ndarray, int, int], np.ndarray]:
    """Returns a function from a matrix's offsets, channels and processors to each warp's turns."""
    source = Path(__file__).with_suffix(".cpp")
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    flags += [f"-I{source.parents[1] / 'csrc'}", "-o", str(folder / "replay.so")]
    subprocess.run([os.environ.get("CXX", "c++"), source, *flags], check=True)
    library, array = ctypes.CDLL(folder / "replay.so"), np.ctypeslib.ndpointer(np.int64)
    library.replay.argtypes = array, ctypes.c_int64, ctypes.c_int64, ctypes.c_int, array
    library.replay.restype = ctypes.c_int64

    def replay(offsets: np.ndarray, channels: int, processors: int) -> np.ndarray:
        blocks, vectors = BLOCKS_PER_PROCESSOR * processors, -(-channels // CHANNELS_PER_VECTOR)
        turns = np.zeros(blocks * library.warps_in_block(), np.int64)
        if library.replay(offsets, len(offsets) - 1, vectors, blocks, turns) != offsets[-1]:
            raise SystemExit("the work list does not cover the entries, so its turns mean nothing")
        return turns

    return replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processors", type=int, default=132, help="an H100 has 132")
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 64])
    options = parser.parse_args()
    matrices = {name: load_operator(name).adjacency().offsets.numpy() for name in GRAPHS}
    for name in ("cora", "pubmed", "nell"):
        transposed = read_planetoid(name).features.T.tocsr()
        matrices[f"{name}, transposed features"] = transposed.indptr.astype(np.int64)
    print_header("mean warp / worst warp", *(f"F = {width}" for width in options.widths))
    with tempfile.TemporaryDirectory() as folder:
        replay = build_replay(Path(folder))
        for name, offsets in matrices.items():
            found = [replay(offsets, width, options.processors) for width in options.widths]
            print_row([name, *(f"{turns.mean():.1f} / {turns.max()}" for turns in found)])


if __name__ == "__main__":
    main()
