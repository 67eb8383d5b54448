"""Against a server of the test's own, on the loopback address."""

import hashlib
import os
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from dfnets.data import _planetoid, read_planetoid
from dfnets.data._download import CHECKSUMS
from tests.data.files import write_planetoid


@pytest.fixture
def served(tmp_path, monkeypatch):
    folder = write_planetoid(tmp_path / "remote")
    with tarfile.open(folder / "nell_data.tar.gz", "w:gz") as archive:
        archive.add(write_planetoid(tmp_path / "packed", "nell"), "nell_data")
    for path in folder.iterdir():
        monkeypatch.setitem(CHECKSUMS, path.name, hashlib.sha256(path.read_bytes()).hexdigest())
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(_planetoid, "_CITATION_URL", url)
    monkeypatch.setattr(_planetoid, "_NELL_URL", f"{url}/nell_data.tar.gz")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield folder
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["cora", "nell"])
def test_missing_files_are_downloaded_once(name, served, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DFNETS_DATA", str(tmp_path / "local"))
    assert read_planetoid(name).num_nodes == 6
    assert "100%" in capsys.readouterr().err
    assert read_planetoid(name).num_nodes == 6
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("name", "umask"), [("cora", 0o022), ("cora", 0o077), ("nell", 0o022)])
def test_downloads_follow_the_umask(name, umask, served, tmp_path):
    before = os.umask(umask)
    try:
        read_planetoid(name, tmp_path / "local")
    finally:
        os.umask(before)
    files = list((tmp_path / "local" / name).iterdir())
    assert len(files) == 8
    assert {file.stat().st_mode & 0o777 for file in files} == {0o666 & ~umask}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda path: path.write_text("<html>"), "SHA256"), (lambda path: path.unlink(), "404")],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(spoil, cause, served, tmp_path):
    spoil(served / "ind.cora.x")
    with pytest.raises(
        OSError, match=rf"(?s){cause}.*Put these files in .*local/cora.*cora\.graph"
    ):
        read_planetoid("cora", tmp_path / "local")
    assert list((tmp_path / "local/cora").iterdir()) == []


def test_the_checksums_are_those_of_the_published_files(real_data):
    for name in ("cora", "citeseer", "pubmed"):
        for path in (real_data / name).glob("ind.*"):
            assert hashlib.sha256(path.read_bytes()).hexdigest() == CHECKSUMS[path.name]
