"""The CPU module is compiled and linked for macOS on ARM. Nothing here can run it."""

import os
import struct
import subprocess
import sys

from tests.native.runner import CSRC

MACH_O_64, ARM_64 = 0xFEEDFACF, 0x0100000C


def test_the_module_builds_for_macos_on_arm(tmp_path):
    command = [sys.executable, "setup.py", "-q", "build_ext"]
    command += [f"--build-temp={tmp_path / 'objects'}", f"--build-lib={tmp_path}"]
    target = {"_PYTHON_HOST_PLATFORM": "macosx-11.0-arm64", "DFNETS_WERROR": "1"}
    subprocess.run(command, cwd=CSRC.parent, env=os.environ | target, check=True)

    [module] = (path.read_bytes() for path in tmp_path.glob("dfnets/_cpu*"))
    assert struct.unpack_from("<2I", module) == (MACH_O_64, ARM_64)
    assert b"_PyInit__cpu" in module
    assert b"libomp" not in module  # a second OpenMP beside torch's can abort the process
