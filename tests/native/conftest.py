import pytest

from tests.native.runner import CSRC, HERE, build, running


@pytest.fixture(scope="session", params=["address,undefined", "thread"])
def gpu(request, tmp_path_factory):
    """Gives a function that starts the CUDA sources on host threads, as a GPU of some size."""
    flags = [f"-fsanitize={request.param}", "-fno-sanitize-recover=all", "-g1", "-pthread"]
    flags += ["-DRUN_CUDA", f"-I{HERE / 'shim'}", "-Wno-unknown-pragmas"]
    units = [[source] for source in CSRC.glob("cuda/*.cu")]
    program = build(tmp_path_factory.mktemp("shim"), "g++", flags, units)

    def start(threads=64, processors=3, cooperative=1):
        sizes = {"SHIM_THREADS": threads, "SHIM_PROCESSORS": processors}
        return running([program], SHIM_COOPERATIVE=cooperative, **sizes)

    return start
