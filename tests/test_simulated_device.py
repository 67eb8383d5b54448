from pathlib import Path

from tests.processes import started

TESTS = Path(__file__).parent


def test_the_product_works_on_a_simulated_device():
    files = sorted(TESTS.glob("*/test_on_device.py"))
    with started("-m", "pytest", "-q", "--simulate-device", *files, cwd=TESTS.parent) as process:
        said = process.communicate(timeout=900)[0]
    assert process.returncode == 0, said
