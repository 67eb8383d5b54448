from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from dfnets import Recommender, io
from dfnets.cli import main
from dfnets.recommend import ItemFilter
from tests.recommend.tastes import tastes

LIKES = "user,item\nann,tea\nann,=jam\nbob,tea\nbob,=jam\nbob,007\ncy,tea\n"


def recommend(edges, *options):
    assert main(["recommend", "--data.edges", str(edges), "--output=out/top.csv", *options]) == 0
    return pd.read_csv("out/top.csv", dtype={"user": str, "item": str})


def write(name, text):
    Path(name).write_text(text)
    return name


def test_it_writes_what_the_class_finds_and_a_saved_filter_repeats_it(capsys):
    matrix, test = tastes(), tastes(each=2, seed=1)
    scipy.sparse.save_npz("train.npz", matrix)
    scipy.sparse.save_npz("test.npz", test)
    table = recommend("train.npz", "--top=5", "--test=test.npz", "--save_filter=filter.json")
    model, printed = Recommender(matrix, top=5), capsys.readouterr().out
    found = model.recommend(top=5)
    assert ItemFilter.load("filter.json") == model.filter
    assert list(table) == ["user", "item", "rank", "score"]
    assert table["item"].astype(int).tolist() == found.items.ravel().tolist()
    assert table["rank"].tolist() == [1, 2, 3, 4, 5] * 150
    for title, each in ("Validation", model.validation[1]), ("Test", model.evaluate(found, test)):
        assert f"{title} on {each.users} users: Recall@5 {each.recall:.4f}" in printed
    assert recommend("train.npz", "--top=5", "--filter=filter.json").equals(table)
    assert "Validation" not in capsys.readouterr().out


def test_ids_stay_text_and_no_user_gets_an_own_item(capsys):
    rows = recommend(write("likes.csv", LIKES), "--top=99")[["user", "item"]].to_numpy().tolist()
    assert rows == [["ann", "007"], ["cy", "'=jam"], ["cy", "007"]]
    assert "1 cells got a leading apostrophe" in capsys.readouterr().out


def test_some_users_new_users_and_unknown_test_ids(capsys):
    write("likes.csv", LIKES)
    for listed in ("cy\n", "user_id\ncy\ncy\n", "age,user\n5,cy\n"):
        assert (
            recommend("likes.csv", "--users", write("some.csv", listed)).user.tolist() == ["cy"] * 2
        )
    new = write("new.csv", "user,item\ndi,tea\ndi,=jam\ned,unheard of\n")
    rows = recommend("likes.csv", "--new_users", new, "--top=1")[["user", "item"]]
    assert rows.to_numpy().tolist() == [["di", "007"], ["ed", "tea"]]
    recommend("likes.csv", "--test", write("test.csv", "user,item\nann,007\nann,pie\nzed,tea\n"))
    assert "Test on 1 users: Recall@20 0.5000" in capsys.readouterr().out


def test_new_links(capsys):
    edges = write("friends.csv", "source,target\n1,2\n1,3\n2,4\n3,4\n4,5\n")
    table = recommend(edges, "--test", write("test.csv", "source,target\n4,1\n"), "--top=1")
    assert dict(zip(table.user, table.item, strict=True)).items() >= {("1", "4"), ("2", "3")}
    assert "Test on 2 users: Recall@1 1.0000" in capsys.readouterr().out
    new = write("new.csv", "source,target\n1,2\n9,2\n")
    table = recommend(edges, "--new_users", new)
    assert table.groupby("user").item.agg(set).to_dict() == {"1": {*"345"}, "9": {*"1345"}}


@pytest.mark.parametrize(
    ("text", "bipartite", "weights", "times"),
    [
        ("1 2\n2 1\n1 3\n", True, None, None),
        ("user_id,item_id\n1,2\n2,1\n1,3\n", True, None, None),
        ("item_id,user_id\n2,1\n1,2\n3,1\n", True, None, None),
        ("user_id,friend_id\n1,2\n2,1\n1,3\n", False, None, None),
        ("ann bob\nbob ann\nann cy\n", False, None, None),
        ("source,target\nann,tea\nbob,jam\nann,pie\n", True, None, None),
        (
            "userId,movieId,rating,timestamp\n1,2,4.5,7\n2,1,1,9\n1,3,2,8\n",
            True,
            [4.5, 1, 2],
            "021",
        ),
        ("1,2,5,964982703\n2,1,1,964981247\n1,3,2,964982224\n", True, [5, 1, 2], "120"),
        ("user,item,seen\n1,2,2021-03-01\n2,1,2020-01-01\n1,3,2020-02-01\n", True, None, "120"),
    ],
)
def test_what_a_file_is_read_as(text, bipartite, weights, times):
    found = io.read_interactions(io.ReadContext().open(write("a.csv", text)), io.EdgeOptions())
    assert (found.bipartite, found.pairs[0].tolist()) == (bipartite, [0, 1, 0])
    assert np.array_equal(found.weights, weights)
    assert times == (None if found.times is None else "".join(map(str, found.times.argsort())))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--data.edges=empty.csv"], "empty"),
        (["--top=0"], "--top must be at least 1"),
        (["--output=likes.csv"], "would overwrite"),
        (["--save_filter=likes.csv"], "--save_filter would overwrite"),
        (["--output=top.json"], "suffix"),
        (["--users=other.csv"], "line 2: the user 'zed' has no interactions"),
        (["--test=other.csv"], "names no user"),
        (["--new_users=other.csv"], "names no item"),
        (["--filter=likes.csv"], "not a filter"),
        (["--data.time_column=when"], "no column 'when'"),
    ],
)
def test_bad_input_is_refused(options, cause, refused):
    write("empty.csv", "")
    write("other.csv", "user,item\nzed,pie\n")
    assert cause in refused("recommend", "--data.edges", write("likes.csv", LIKES), *options)
    assert Path("likes.csv").read_text() == LIKES
