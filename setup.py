"""Builds the native modules with ninja, and ccache if it is there. See pyproject.toml too."""

import os
import platform
import re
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
from setuptools.errors import CompileError

CSRC = Path(__file__).resolve().parent / "csrc"
CUDA_ARCHS = os.environ.get("DFNETS_CUDA_ARCHS", "").strip()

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
    # With the sanitizers, optimising makes a build several times as long.
    optimised = [*flags, "-O0" if sanitize else "-O3", "-ffp-contract=fast", "-fno-math-errno"]

    objects = {"module": (CSRC / "cpu/module.cpp", [*flags, "-O1", *binding_includes()])}
    for name, (size, extra) in INSTRUCTION_SETS.items():
        tables = [f"-DDFNETS_KERNELS=kernels_{name}", f"-DDFNETS_LAYERS=layers_{name}"]
        command = [*optimised, *tables, f"-DDFNETS_VECTOR_BYTES={size}", *extra]
        objects[f"kernels_{name}"] = (CSRC / "cpu/kernels.cpp", command)
        objects[f"layers_{name}"] = (CSRC / "cpu/layers/table.cpp", command)
    for source in sorted(CSRC.glob("cpu/*.cpp")):
        if source.stem not in ("module", "kernels"):
            objects[source.stem] = (source, optimised)
    return objects, [*common, "-shared", *shared]


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    return shutil.which("nvcc", path=f"{home}/bin" if home else None) or shutil.which(
        "/usr/local/cuda/bin/nvcc"
    )


def cuda_commands() -> tuple[dict[str, tuple[Path, list[str]]], list[str]]:
    nvcc = find_nvcc()
    if nvcc is None:
        raise SystemExit("DFNETS_CUDA_ARCHS is set, but there is no nvcc; set CUDA_HOME.")
    listed = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    known = sorted({int(n) for n in re.findall(r"sm_(\d+)\b", listed) if int(n) >= 75})
    asked = [name.replace(".", "") for name in re.findall(r"[^\s,;]+", CUDA_ARCHS)]
    if not set(asked) <= set(map(str, known)):
        raise SystemExit(f"DFNETS_CUDA_ARCHS is {CUDA_ARCHS!r}; use 'off' or some of {known}.")
    chosen = sorted(set(map(int, asked))) or known
    flags = [nvcc, "-std=c++17", "-O3", f"-I{CSRC}", "--threads=2", "-Xfatbin=-compress-all"]
    flags += ["-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra"]
    flags += [f"-gencode=arch=compute_{n},code=sm_{n}" for n in chosen]
    flags += [f"-gencode=arch=compute_{chosen[-1]},code=compute_{chosen[-1]}"]
    host = [*compiler(), "-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", f"-I{CSRC}"]
    host += ["-Wall", "-Wextra", f'-DDFNETS_ARCHITECTURES="{" ".join(map(str, chosen))}"']
    if enabled("DFNETS_WERROR"):  # a kernel that spills registers then fails too
        flags += ["-Werror=all-warnings", "-Xcompiler=-Werror", "-Xptxas=--warn-on-spills"]
        host += ["-Werror"]
    objects = {source.stem: (source, flags) for source in sorted(CSRC.glob("cuda/*.cu"))}
    objects["module"] = (CSRC / "cuda/module.cpp", [*host, *binding_includes()])
    return objects, [nvcc, "-shared", "--cudart=static"]


class NinjaBuild(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        if self.inplace:  # pip gives each editable install a new folder, with nothing to reuse
            self.build_temp = "build/objects"

    def build_extension(self, ext: Extension) -> None:
        objects, link = cuda_commands() if ext.name == "dfnets._cuda" else cpu_commands()
        folder = Path(self.build_temp).resolve() / ext.name
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "build.ninja", "w") as file:
            writer = ninja.Writer(file, width=10_000)
            compiling = (
                f"{'ccache ' if shutil.which('ccache') else ''}$run -MMD -MF $out.d -c $in -o $out"
            )
            writer.rule("compile", compiling, depfile="$out.d", description="compiling $out")
            writer.rule("link", "$run $in -o $out", description="linking")
            for name, (source, command) in objects.items():
                run = ninja.escape(shlex.join(command))
                writer.build(f"{name}.o", "compile", str(source), variables={"run": run})
            inputs, run = [f"{name}.o" for name in objects], ninja.escape(shlex.join(link))
            writer.build("module", "link", inputs, variables={"run": run})
        program = shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
        # So that ccache serves every checkout and every unpacked sdist of the same sources.
        environment = {"CCACHE_BASEDIR": str(CSRC.parent), **os.environ}
        if subprocess.run([program, "-C", str(folder)], env=environment).returncode:
            raise CompileError(f"{ext.name} did not build; the compiler's messages are above.")
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "module", target)


extensions = [Extension("dfnets._cpu", [])]
if CUDA_ARCHS != "off" and (CUDA_ARCHS or find_nvcc()):
    # An nvcc that happens to be there, but does not suit the compiler, must not stop an install.
    required = bool(CUDA_ARCHS) or enabled("DFNETS_WERROR")
    extensions.append(Extension("dfnets._cuda", [], optional=not required))

setup(ext_modules=extensions, cmdclass={"build_ext": NinjaBuild})
