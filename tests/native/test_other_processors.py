"""Instruction sets that the machine may lack: NEON under emulation, and AVX-512's vector size."""

import shutil

import pytest
import torch

from tests.native.runner import ONLY_PORTABLE, build, running, units
from tests.ops.test_bfloat16 import compare_halved
from tests.ops.test_kernel import compare, operands
from tests.ops.test_sparse_features import compare_dropout, random_features
from tests.support import awkward_operator


def check_all_widths():
    for dtype in (torch.float32, torch.float64):
        for width in (1, 3, 16, 33, 64, 129, 260):
            compare(awkward_operator(), operands((40, width), dtype=dtype), 3)
            compare(awkward_operator(), operands((40, width), 2, 2, (True, True), dtype=dtype), 1)
    for width in (16, 200):
        compare_halved(awkward_operator(), operands((40, width)), 3)
    for width in (5, 200):
        compare_dropout(random_features()[1], width)


def test_neon(tmp_path):
    if not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-aarch64")
    # On ARM the portable kernels are the same code, so they are compiled once.
    flags = ["-O3", "-static", '-DRUN_SET="neon"', "-Dkernels_portable=kernels_neon"]
    program = build(tmp_path, "aarch64-linux-gnu-g++", flags, units(neon=16))
    with running(["qemu-aarch64", program]):
        check_all_widths()


def test_64_byte_vectors(tmp_path):
    # Under ASan the kernels use no assembly, so any machine can run any vector size.
    flags = ["-O0", "-fsanitize=address", "-Wno-psabi", *ONLY_PORTABLE]
    with running([build(tmp_path, "g++", flags, units(portable=64))]):
        check_all_widths()
