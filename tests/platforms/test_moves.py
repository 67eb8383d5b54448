"""Opens what `luggage` packed: on another system if DFNETS_LUGGAGE is set, or else here."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.platforms.luggage import EDGES, FILTER, NODES, PREDICT, RECOMMEND, pack, run

GIVEN = os.environ.get("DFNETS_LUGGAGE")
FOUND_AGAIN = [f"--data.edges={EDGES}", f"--data.nodes={NODES}"]


@pytest.fixture(scope="module")
def luggage(tmp_path_factory):
    if GIVEN:
        return GIVEN
    pack(folder := tmp_path_factory.mktemp("packed") / "luggage")
    return folder


@pytest.fixture(autouse=True)
def _unpacked(luggage, _in_an_awkward_folder):
    shutil.copytree(luggage, ".", dirs_exist_ok=True)


def assert_same_tables(first, second):
    pd.testing.assert_frame_equal(pd.read_csv(first), pd.read_csv(second), atol=1e-4, rtol=1e-4)


def test_a_checkpoint_asks_for_its_files_and_predicts_as_it_did():
    assert json.loads(Path("run/metrics.json").read_bytes())["trees_share"] > 0
    with pytest.raises(FileNotFoundError, match="say where its files are now, with --data"):
        run(*PREDICT, "--output=now.csv")
    run(*PREDICT, *FOUND_AGAIN, "--output=now.csv")
    assert_same_tables("now.csv", "predictions.csv")


def test_a_run_resumes_by_its_own_config():
    before = pd.read_csv("run/metrics.csv")
    run("fit", "--config=run/config.yaml", "--ckpt_path=run/last.ckpt", "--trainer.max_epochs=6")
    after = pd.read_csv("run/metrics.csv")
    assert len(after) == 6
    pd.testing.assert_frame_equal(after[:4], before)


def test_a_plan_trains_again_and_is_written_with_the_same_bytes():
    run("fit", "--config=run/config.yaml", "--trainer.default_root_dir=again")
    assert Path("again/config.yaml").read_bytes() == Path("run/config.yaml").read_bytes()


def test_no_text_file_has_windows_line_ends():
    written = [path for pattern in ("*.csv", "*.json", "*.yaml") for path in Path().rglob(pattern)]
    with_returns = {path for path in written if b"\r" in path.read_bytes()}
    assert len(written) >= 9
    assert with_returns == {EDGES, NODES}


def test_saved_filters_give_what_they_gave():
    run(*FILTER, "--output=now.npy")
    np.testing.assert_allclose(np.load("now.npy"), np.load("filtered.npy"), atol=1e-5)
    run(*RECOMMEND, "--filter=items.json", "--output=now.csv")
    now, then = pd.read_csv("now.csv"), pd.read_csv("top.csv")
    np.testing.assert_allclose(now["score"], then["score"], atol=1e-4)
    assert (now["item"] == then["item"]).mean() > 0.95  # rounding orders the ties


def test_a_pickled_layer_and_operator_give_what_they_gave():
    layer, operator, x, then = torch.load("layer.pt", weights_only=False)
    torch.testing.assert_close(layer(x, operator), then)
