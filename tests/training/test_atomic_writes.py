import os
import signal

from dfnets._files import atomic_write, write_text
from tests.processes import ended, forked

KILLED = """
import os, signal, sys
from dfnets._files import atomic_write
with atomic_write(sys.argv[1]):
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    target = tmp_path / "top[1].csv"
    with forked("-c", KILLED, target) as process:
        assert ended(process)[0] == -signal.SIGKILL
    assert {path.suffix for path in tmp_path.iterdir()} == {".partial"}
    write_text(target, "new")
    assert os.listdir(tmp_path) == [target.name]


def test_a_write_under_way_is_left_alone(tmp_path):
    with atomic_write(tmp_path / "top.csv") as file:
        write_text(tmp_path / "top.csv", "quick")
        file.write(b"slow")
    assert (tmp_path / "top.csv").read_text() == "slow"
