import contextlib
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from dfnets._native import modules
from tests.second_device import SecondDevice

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

REAL_DATA = Path(os.environ["DFNETS_DATA"]).resolve() if os.environ.get("DFNETS_DATA") else None
HAS_GPU = torch.cuda.is_available()
DEVICES = ["cpu", *(["cuda", "cuda-side-stream", "cuda-per-hop"] if HAS_GPU else [])]
# Importing these would hide packages from the whole process, or change its torch.
collect_ignore = ["bare.py", "simulated_device.py", *([] if HAS_GPU else ["gpu/test_launches.py"])]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")
    parser.addoption("--simulate-device", action="store_true", help="as the `second_device`")


def pytest_ignore_collect(collection_path, config):
    """Without a second device, `make native` runs these with a simulated one."""
    has_one = HAS_GPU or config.getoption("--simulate-device")
    return (collection_path.name == "test_on_device.py" and not has_one) or None


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and every worker must collect the same names."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    is_excused = item.get_closest_marker("may_skip")
    if report.skipped and item.config.getoption("--no-skips") and not is_excused:
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _without_the_users_cache(monkeypatch):
    monkeypatch.delenv("DFNETS_CACHE", raising=False)


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    if request.param == "cuda-per-hop":
        monkeypatch.setenv("DFNETS_CUDA_LAUNCH", "per_hop")
    on_side = request.param == "cuda-side-stream"
    with torch.cuda.stream(torch.cuda.Stream()) if on_side else contextlib.nullcontext():
        yield torch.device(request.param.partition("-")[0])


@pytest.fixture
def second_device(request):
    return SecondDevice(is_simulated=request.config.getoption("--simulate-device"))


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def cache_bytes():
    """Sets the cache size that the CPU kernel plans for, for one test."""
    yield modules["cpu"].assume_cache_bytes
    modules["cpu"].assume_cache_bytes(0)


@pytest.fixture
def real_data():
    if REAL_DATA is None or not (REAL_DATA / "cora").is_dir():
        pytest.skip("needs the real datasets; point DFNETS_DATA at them")
    return REAL_DATA


@pytest.fixture
def piped():
    """Puts a few bytes in a pipe, and gives its path, as a shell's `<(...)` does."""
    sources = []

    def fill(content):
        source, sink = os.pipe()
        sources.append(source)
        with open(sink, "wb") as writer:
            writer.write(content)
        return Path(f"/dev/fd/{source}")

    yield fill
    for source in sources:
        os.close(source)
