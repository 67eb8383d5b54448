import signal

import pytest


@pytest.fixture(autouse=True)
def _in_an_awkward_folder(tmp_path, monkeypatch):
    """Its name has a space, an accent, and a character that Windows-1252 lacks."""
    (tmp_path / "mes données 図").mkdir()
    monkeypatch.chdir(tmp_path / "mes données 図")
    monkeypatch.setenv("DFNETS_DEBUG", "1")


@pytest.fixture
def _with_ctrl_c():
    """A process that a shell starts in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
