"""LightGBM as it behaves on a Mac, by mocks. No Mac has run these."""

import builtins
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from dfnets.predict import _trees
from tests.platforms.luggage import FILES, PREDICT, run, write_tables

FIT = ["fit", *FILES, "--trainer.max_epochs=2", "--trainer.default_root_dir=run"]
NO_LIBOMP = "dlopen(lib_lightgbm.dylib): Library not loaded: @rpath/libomp.dylib\n  Reason: tried"
# Asks for four threads in each use, and prints how many have started.
COUNTS_THREADS = """
import sys, types, numpy, psutil
from dfnets.predict import _trees
_trees.sys = types.SimpleNamespace(platform=sys.argv[1])
lightgbm, process = _trees.import_lightgbm(), psutil.Process()
x, before = numpy.random.default_rng(0).normal(size=(5000, 8)), process.num_threads()
options = {"num_threads": 4, "verbosity": -1}
text = lightgbm.train(options, lightgbm.Dataset(x, x[:, 0]), 5).model_to_string()
lightgbm.Booster(model_str=text).predict(x, pred_contrib=True, **options)
lightgbm.LGBMRegressor(n_estimators=5, n_jobs=4, verbosity=-1).fit(x, x[:, 0]).predict(x)
print(process.num_threads() - before)
"""


@pytest.fixture
def lose_libomp(monkeypatch):
    real_import = builtins.__import__

    def failing(name, *arguments, **options):
        if name == "lightgbm":
            raise OSError(NO_LIBOMP)
        return real_import(name, *arguments, **options)

    def lose():
        monkeypatch.setattr(_trees, "sys", SimpleNamespace(platform="darwin"))
        monkeypatch.setattr(builtins, "__import__", failing)

    write_tables()
    return lose


def test_fit_says_how_to_get_libomp_before_it_trains(lose_libomp):
    lose_libomp()
    advice = r"libomp.dylib\); run brew install libomp, or train with --model.trees false"
    with pytest.raises(RuntimeError, match=advice):
        run(*FIT)
    assert not Path("run").exists()


def test_without_trees_the_run_ends_and_the_comparison_says_what_it_lacks(lose_libomp):
    lose_libomp()
    with pytest.warns(UserWarning, match="brew install libomp"):
        run(*FIT, "--model.trees=false")
    run(*PREDICT)


def test_predict_says_how_to_get_libomp(lose_libomp):
    run(*FIT, "--compare=false")
    lose_libomp()
    with pytest.raises(RuntimeError, match="brew install libomp"):
        run(*PREDICT)
    assert not Path("predictions.csv").exists()


@pytest.mark.parametrize(("system", "has_threads"), [("darwin", False), ("linux", True)])
def test_lightgbm_starts_no_thread_on_a_mac(system, has_threads):
    command = [sys.executable, "-c", COUNTS_THREADS, system]
    started = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "4"})
    assert (int(started) > 0) == has_threads
