import json

import pytest

from dfnets.cli import main
from dfnets.data import GraphDataModule
from dfnets.experiments import Run
from tests.data.files import write_every_dataset


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DFNETS_DEBUG", raising=False)


@pytest.fixture
def fit(tmp_path):
    """Trains the demo briefly, and returns the run's metrics."""

    def run(folder, *options, epochs=6, config="demo"):
        limits = [f"--trainer.max_epochs={epochs}", f"--trainer.default_root_dir={folder}"]
        assert main(["fit", "--config", str(config), *limits, *map(str, options)]) == 0
        return json.loads((tmp_path / folder / "metrics.json").read_text())

    return run


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail, and returns what it said."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        assert status
        return capsys.readouterr().err

    return run


@pytest.fixture
def trainings(monkeypatch):
    """Each run that is carried out."""
    runs, execute = [], Run.execute
    monkeypatch.setattr(Run, "execute", lambda run, **k: runs.append(run) or execute(run, **k))
    return runs


@pytest.fixture
def tiny_data(tmp_path, monkeypatch):
    write_every_dataset(tmp_path / "data")
    monkeypatch.setenv("DFNETS_DATA", str(tmp_path / "data"))


@pytest.fixture
def asked_splits(monkeypatch):
    """The name of each split whose labels are handed out."""
    asked, batch = [], GraphDataModule.batch
    monkeypatch.setattr(
        GraphDataModule, "batch", lambda self, *a: asked.append(a[0]) or batch(self, *a)
    )
    return asked
