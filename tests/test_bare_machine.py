"""A machine with a GPU often has little more than torch."""

from pathlib import Path

from tests.data.files import write_planetoid
from tests.processes import run

ROOT = Path(__file__).parents[1]


def test_the_ops_benchmark_needs_no_other_package(tmp_path):
    write_planetoid(tmp_path)
    code = "import tests.bare, benchmarks.__main__; benchmarks.__main__.main()"
    options = "op", "--graphs", "cora", "50", "--widths=4", "--seconds=0"
    status, said = run("-c", code, *options, env={"DFNETS_DATA": str(tmp_path)})
    assert status == 0, said
    assert said.count("backward True") == 6


def test_the_ops_tests_import_no_other_package():
    chosen = "tests/ops", "tests/gpu/test_launches.py", "tests/gpu/test_on_device.py"
    command = "-m", "pytest", "-p", "tests.bare", "--collect-only", "-q", *chosen
    status, said = run(*command, cwd=ROOT, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert status == 0, said
    assert "test_a_full_grid" in said
    assert "one_launch_each" in said
