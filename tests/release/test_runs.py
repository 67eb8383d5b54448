"""What the release stored of each kind of run opens, and gives the results that it gave then."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from dfnets.cli import main
from dfnets.experiments import Ledger, Run
from tests.release.runs import RESUMED, TUNE

SAMPLES = Path(__file__).parents[1] / "samples"
KINDS = sorted(path.name for path in (SAMPLES / "runs-5").iterdir())


@pytest.fixture
def copy_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda sample: shutil.copytree(SAMPLES / sample, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_predicts_and_scores_as_it_did(kind, copy_here):
    copy_here(f"runs-5/{kind}")
    assert main(["predict", "--ckpt_path=run/best.ckpt", "--labels", "--output=now.csv"]) == 0
    now, then = pd.read_csv("now.csv"), pd.read_csv("predictions.csv")
    pd.testing.assert_frame_equal(now, then, atol=1e-4, rtol=1e-4)
    scores = Run(None, {"ckpt_path": "run/best.ckpt"}, "test").execute().metrics
    recorded = json.loads(Path("run/metrics.json").read_text())
    assert scores["test_loss"] == pytest.approx(recorded["test_loss"], rel=1e-3)


@pytest.mark.parametrize("kind", RESUMED)
def test_a_run_resumes(kind, copy_here):
    copy_here(f"runs-5/{kind}")
    before = pd.read_csv("run/metrics.csv")
    options = "--config=run/config.yaml", "--ckpt_path=run/last.ckpt", "--trainer.max_epochs=6"
    assert main(["fit", *options]) == 0
    after = pd.read_csv("run/metrics.csv")
    assert len(after) == 6
    pd.testing.assert_frame_equal(after[before.columns][:4], before)


def test_a_study_and_its_results_go_on(copy_here):
    copy_here("study-2")
    shutil.copy(SAMPLES / "search-1.yaml", "search.yaml")
    trials = json.loads(Path("study/study.json").read_text())["trials"]
    results = Ledger("study/results.csv").results()
    assert (len(trials), len(results)) == (2, 4)
    assert main([*TUNE, "--trials=3"]) == 0
    assert json.loads(Path("study/study.json").read_text())["trials"][:2] == trials
    now = Ledger("study/results.csv").results()
    assert len(now) == 6
    assert {key: now[key] for key in results} == results
