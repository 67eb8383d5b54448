"""Link prediction tells likes from dislikes by the rule of `recommend`."""

import pandas as pd
import pytest

from dfnets import io
from dfnets.cli import main

USERS = pd.DataFrame({"user": [*"aabb"], "item": [*"xyxz"]})
NODES = USERS.set_axis(["source", "target"], axis=1)


def liked(edges, **options):
    asked = io.Plan(**options)
    files = io.Inputs(asked, edges, holds_out_latest=True)
    weights = io.liked_weights(files, io.make_plan(files, asked))
    return None if weights is None else weights.tolist()


def test_low_ratings_and_negative_weights_are_no_links():
    assert liked(USERS.assign(rating=[5, 1, 4, 3])) == [5, 0, 4, 0]
    assert liked(USERS.assign(rating=[5, 1, 4, 3]), use_weights=False) == [1, 0, 1, 0]
    assert liked(NODES.assign(weight=[2, -1, 3, 1])) == [2, 0, 3, 1]
    assert liked(NODES.assign(score=[5, 1, 4, 3])) == [5, 1, 4, 3]


def test_only_a_column_of_signs_is_asked_about():
    assert liked(USERS.assign(price=[5, 0, 4, 3])) is None
    with pytest.raises(ValueError, match="'clicked' could hold ratings or counts"):
        liked(USERS.assign(clicked=[1, 0, 1, 1]))


def test_inspect_reads_as_the_task_of_its_config_will(tmp_path, capsys):
    pairs = [(user, user * step % 41, step) for user in range(1, 40) for step in range(1, 6)]
    pd.DataFrame(pairs, columns=["user", "item", "rating"]).to_csv(tmp_path / "e.csv", index=False)
    assert main(["inspect", "--config=links", f"--data.edges={tmp_path / 'e.csv'}"]) == 0
    said = capsys.readouterr().out
    assert "test edges, at random" in said
    assert "min_rating: 3.5" in said
    assert "for trees" not in said
