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

# Such as "linux-x86_64", "win-amd64" or "macosx-11.0-arm64". _PYTHON_HOST_PLATFORM names another.
SYSTEM, *_, MACHINE = sysconfig.get_platform().split("-")
if MACHINE == "universal2":  # a Python for both kinds of Mac gets a module for the one at hand
    MACHINE = platform.machine()
MACHINE = {"amd64": "x86_64", "arm64": "aarch64"}.get(MACHINE, MACHINE)

# MSVC lacks the vector extensions, so Windows takes the clang of PyPI's ziglang. So does a build
# for macOS on another system.
USES_ZIG = SYSTEM == "win" or (SYSTEM == "macosx" and sys.platform != "darwin")
ZIG_SYSTEMS = {"win": "windows-gnu", "macosx": "macos"}

# name: (register bytes, compiler flags). csrc/cpu/dispatch.cpp chooses among them at run time.
INSTRUCTION_SETS = {"portable": (16, [])}
if MACHINE == "x86_64":
    INSTRUCTION_SETS["avx2"] = (32, ["-mavx2", "-mfma"])
    INSTRUCTION_SETS["avx512"] = (64, ["-mavx512f", "-mavx512vl", "-mfma"])
elif MACHINE == "aarch64":
    INSTRUCTION_SETS["neon"] = (16, [])

Command = list[str]
Objects = dict[str, tuple[Path, Command]]  # the source of each object file, and what compiles it


def enabled(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def cached(command: Command) -> Command:
    return ["ccache", *command] if shutil.which("ccache") else command


def compiler() -> Command:
    if USES_ZIG:
        target = f"{MACHINE}-{ZIG_SYSTEMS[SYSTEM]}"
        return [sys.executable, "-m", "ziglang", "c++", "-target", target]
    return cached(shlex.split(os.environ.get("CXX", "c++")))


def binding_includes(folders: list[str]) -> list[str]:
    return [flag for folder in (pybind11.get_include(), *folders) for flag in ("-isystem", folder)]


def cpu_commands(includes: list[str], libraries: list[str]) -> tuple[Objects, Command]:
    """Returns how to make the objects and how to link them, given the folders of Python's files."""
    common = compiler()
    sanitize = enabled("DFNETS_SANITIZE")
    if sanitize:
        common += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1"]
    flags = [*common, "-std=c++17", "-fPIC", "-fvisibility=hidden", f"-I{CSRC}", "-Wall", "-Wextra"]
    flags += ["-fopenmp-simd"]  # only lets marked loops reorder their sums; it links no OpenMP
    flags += ["-Werror"] if enabled("DFNETS_WERROR") else []
    flags += ["-g0"] if USES_ZIG else []
    # With the sanitizers, optimising makes a build several times as long.
    optimised = [*flags, "-O0" if sanitize else "-O3", "-ffp-contract=fast", "-fno-math-errno"]

    objects = {"module": (CSRC / "cpu/module.cpp", [*flags, "-O1", *binding_includes(includes)])}
    for name, (size, extra) in INSTRUCTION_SETS.items():
        tables = [f"-DDFNETS_KERNELS=kernels_{name}", f"-DDFNETS_LAYERS=layers_{name}"]
        command = [*optimised, *tables, f"-DDFNETS_VECTOR_BYTES={size}", *extra]
        objects[f"kernels_{name}"] = (CSRC / "cpu/kernels.cpp", command)
        objects[f"layers_{name}"] = (CSRC / "cpu/layers/table.cpp", command)
    for source in sorted(CSRC.glob("cpu/*.cpp")):
        if source.stem not in ("module", "kernels"):
            objects[source.stem] = (source, optimised)

    link = [*common, "-shared"]
    link += ["-O2", "-s"] if USES_ZIG else []  # zig compiles its C++ library as it links
    if SYSTEM == "win":
        link += [f"-L{folder}" for folder in libraries]
        link += [f"-lpython{sysconfig.get_config_var('py_version_nodot')}"]
    elif SYSTEM == "macosx":
        link += ["-undefined", "dynamic_lookup"]
    return objects, link


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    return shutil.which("nvcc", path=f"{home}/bin" if home else None) or shutil.which(
        "/usr/local/cuda/bin/nvcc"
    )


def cuda_commands(includes: list[str]) -> tuple[Objects, Command]:
    nvcc = find_nvcc()
    if nvcc is None:
        raise SystemExit("DFNETS_CUDA_ARCHS is set, but there is no nvcc; set CUDA_HOME.")
    listed = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    known = sorted({int(n) for n in re.findall(r"sm_(\d+)\b", listed) if int(n) >= 75})
    asked = [name.replace(".", "") for name in re.findall(r"[^\s,;]+", CUDA_ARCHS)]
    if not set(asked) <= set(map(str, known)):
        raise SystemExit(f"DFNETS_CUDA_ARCHS is {CUDA_ARCHS!r}; use 'off' or some of {known}.")
    chosen = sorted(set(map(int, asked))) or known
    flags = cached([nvcc, "-std=c++17", "-O3", f"-I{CSRC}", "--threads=2"])
    flags += ["-Xfatbin=-compress-all"]
    flags += ["-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra"]
    flags += [f"-gencode=arch=compute_{n},code=sm_{n}" for n in chosen]
    flags += [f"-gencode=arch=compute_{chosen[-1]},code=compute_{chosen[-1]}"]
    host = [*compiler(), "-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", f"-I{CSRC}"]
    host += ["-Wall", "-Wextra", f'-DDFNETS_ARCHITECTURES="{" ".join(map(str, chosen))}"']
    if enabled("DFNETS_WERROR"):  # a kernel that spills registers then fails too
        flags += ["-Werror=all-warnings", "-Xcompiler=-Werror", "-Xptxas=--warn-on-spills"]
        host += ["-Werror"]
    objects = {source.stem: (source, flags) for source in sorted(CSRC.glob("cuda/*.cu"))}
    objects["module"] = (CSRC / "cuda/module.cpp", [*host, *binding_includes(includes)])
    return objects, [nvcc, "-shared", "--cudart=static"]


def write_ninja_file(path: Path, objects: Objects, link: Command) -> None:
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    with open(path, "w", encoding="utf-8") as file:
        writer = ninja.Writer(file, width=10_000)
        compiling = "$run -MMD -MF $out.d -c $in -o $out"
        writer.rule("compile", compiling, depfile="$out.d", description="compiling $out")
        writer.rule("link", "$run $in -o $out", description="linking")
        for name, (source, command) in objects.items():
            run = ninja.escape(join(command))
            writer.build(f"{name}.o", "compile", str(source), variables={"run": run})
        inputs = [f"{name}.o" for name in objects]
        writer.build("module", "link", inputs, variables={"run": ninja.escape(join(link))})


class NinjaBuild(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        if self.inplace:  # pip gives each editable install a new folder, with nothing to reuse
            self.build_temp = "build/objects"

    def build_extension(self, ext: Extension) -> None:
        if ext.name == "dfnets._cuda":
            objects, link = cuda_commands(self.include_dirs)
        else:
            objects, link = cpu_commands(self.include_dirs, self.library_dirs)
        folder = Path(self.build_temp).resolve() / ext.name
        folder.mkdir(parents=True, exist_ok=True)
        write_ninja_file(folder / "build.ninja", objects, link)
        program = shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
        # So that ccache serves every checkout and every unpacked sdist of the same sources.
        environment = {"CCACHE_BASEDIR": str(CSRC.parent), **os.environ}
        if subprocess.run([program, "-C", str(folder)], env=environment).returncode:
            raise CompileError(f"{ext.name} did not build; the compiler's messages are above.")
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "module", target)


extensions = [Extension("dfnets._cpu", [])]
if SYSTEM == "linux" and CUDA_ARCHS != "off" and (CUDA_ARCHS or find_nvcc()):
    # An nvcc that happens to be there, but does not suit the compiler, must not stop an install.
    required = bool(CUDA_ARCHS) or enabled("DFNETS_WERROR")
    extensions.append(Extension("dfnets._cuda", [], optional=not required))

setup(ext_modules=extensions, cmdclass={"build_ext": NinjaBuild})
