"""Builds the native modules with ninja. Metadata is in pyproject.toml."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import ninja
import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CSRC = Path(__file__).resolve().parent / "csrc"

# name: (register bytes, compiler flags). csrc/cpu/dispatch.cpp chooses among them at run time.
INSTRUCTION_SETS = {"portable": (16, [])}
if platform.machine().lower() in ("x86_64", "amd64"):
    INSTRUCTION_SETS["avx2"] = (32, ["-mavx2", "-mfma"])
    INSTRUCTION_SETS["avx512"] = (64, ["-mavx512f", "-mavx512vl", "-mfma"])
elif platform.machine().lower() in ("aarch64", "arm64"):
    INSTRUCTION_SETS["neon"] = (16, [])


def enabled(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "c++"))


def binding_includes() -> list[str]:
    return ["-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include")]


def cpu_commands() -> tuple[dict[str, tuple[Path, list[str]]], list[str]]:
    """The source and the command of each object file, and the command that links them."""
    # Apple's compiler has no OpenMP, and a second copy of it beside torch's aborts.
    shared = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    common = [*compiler(), *([] if sys.platform == "darwin" else ["-fopenmp"])]
    sanitize = enabled("DFNETS_SANITIZE")
    if sanitize:
        common += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1"]
    flags = [*common, "-std=c++17", "-fPIC", "-fvisibility=hidden", f"-I{CSRC}", "-Wall", "-Wextra"]
    flags += ["-Werror"] if enabled("DFNETS_WERROR") else []
    optimised = [*flags, "-O1" if sanitize else "-O3", "-ffp-contract=fast"]

    objects = {"module": (CSRC / "cpu/module.cpp", [*flags, "-O1", *binding_includes()])}
    for name, (size, extra) in INSTRUCTION_SETS.items():
        defines = [f"-DDFNETS_KERNELS=kernels_{name}", f"-DDFNETS_VECTOR_BYTES={size}"]
        objects[f"kernels_{name}"] = (CSRC / "cpu/kernels.cpp", [*optimised, *defines, *extra])
    for source in sorted(CSRC.glob("cpu/*.cpp")):
        if source.stem not in ("module", "kernels"):
            objects[source.stem] = (source, optimised)
    return objects, [*common, "-shared", *shared]


class NinjaBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        objects, link = cpu_commands()
        folder = Path(self.build_temp).resolve() / ext.name
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "build.ninja", "w") as file:
            writer = ninja.Writer(file, width=10_000)
            writer.rule(
                "compile",
                "$run -MMD -MF $out.d -c $in -o $out",
                depfile="$out.d",
                description="compiling $out",
            )
            writer.rule("link", "$run $in -o $out", description="linking")
            for name, (source, command) in objects.items():
                run = ninja.escape(shlex.join(command))
                writer.build(f"{name}.o", "compile", str(source), variables={"run": run})
            inputs = [f"{name}.o" for name in objects]
            writer.build(
                "module", "link", inputs, variables={"run": ninja.escape(shlex.join(link))}
            )
        program = shutil.which("ninja") or os.path.join(ninja.BIN_DIR, "ninja")
        subprocess.run([program, "-C", str(folder)], check=True)
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "module", target)


setup(ext_modules=[Extension("dfnets._cpu", [])], cmdclass={"build_ext": NinjaBuild})
