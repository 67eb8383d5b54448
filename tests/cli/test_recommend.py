from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from dfnets import Recommender, io
from dfnets.cli import main
from dfnets.recommend import ItemFilter
from dfnets.recommend._choosing import hold_out
from tests.cli.test_plans import advice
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
    assert "Test on 1 user: Recall@20 0.5000" in capsys.readouterr().out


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
        ("from to\nann bob\nbob ann\nann cy\n", False, None, None),
        ("source,target\nann,tea\nbob,jam\nann,pie\n", True, None, None),
        (
            "userId,movieId,rating,timestamp\n1,2,4.5,7\n2,1,1,9\n1,3,2,8\n",
            True,
            [4.5, 0, 0],
            "021",
        ),
        ("1,2,50,964982703\n2,1,1,964981247\n1,3,2,964982224\n", True, [50, 1, 2], "120"),
        ("user,item,seen\n1,2,2021-03-01\n2,1,2020-01-01\n1,3,2020-02-01\n", True, None, "120"),
    ],
)
def test_what_a_file_is_read_as(text, bipartite, weights, times):
    files = io.Inputs(io.Plan(), write("a.csv", text), command="recommend")
    found = io.read_interactions(files, plan := io.plan_edges(files, io.Plan()))
    assert (plan.bipartite, found.pairs[0].tolist()) == (bipartite, [0, 1, 0])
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


def rated(column, low, high, **more):
    """Two groups of users rate the same 40 films, and each likes its own half."""
    random = np.random.default_rng(0)
    rows = [(u, f) for u in range(80) for f in random.choice(40, 16, replace=False)]
    table = pd.DataFrame(rows, columns=["user_id", "item_id"])
    table[column] = np.where(table.user_id % 2 == table.item_id % 2, high, low)
    table.assign(**more).to_csv("rated.csv", index=False)
    return table


def share_liked(top):
    return (top.user.astype(int) % 2 == top["item"].astype(int) % 2).mean()


@pytest.mark.parametrize(
    ("column", "low", "high", "options"),
    [
        ("rating", 1, 5, []),
        ("rating", 3, 4, ["--data.min_rating=4"]),
        ("stars", -1, 1, []),
        ("rating", 1, 5, ["--data.use_weights=false"]),
        ("weight", -1, 1, []),
        ("clicked", False, True, ["--data.weight_column=clicked"]),
    ],
)
def test_dislikes_are_neither_evidence_nor_hits(column, low, high, options, capsys):
    table = rated(column, low, high)
    unseen = [(u, f) for u in range(80) for f in range(40)]
    unseen = pd.DataFrame(sorted({*unseen} - {*zip(table.user_id, table.item_id, strict=True)}))
    test = unseen[unseen[0] % 2 != unseen[1] % 2].groupby(0).head(1)
    test = test.set_axis(["user_id", "item_id"], axis=1).assign(**{column: low})
    test.iloc[:7, 2] = high
    test.iloc[:, ::-1].to_csv("test.tsv", index=False, sep="\t")
    assert share_liked(recommend("rated.csv", "--top=3", "--test=test.tsv", *options)) > 0.95
    said = capsys.readouterr().out
    assert "--data.min_rating is" in said
    assert "Test on 7 users" in said


@pytest.mark.parametrize(
    ("column", "low", "high", "remedy"),
    [("label", 0, 1, "weight_column"), ("score", 1, 5, "min_rating")],
)
def test_a_column_that_may_hold_dislikes_is_asked_about(column, low, high, remedy, refused):
    rated(column, low, high)
    said = refused("recommend", "--data.edges=rated.csv")
    assert share_liked(recommend("rated.csv", "--top=3", *advice(said, remedy))) > 0.95


def test_every_column_is_accounted_for_and_a_word_among_ratings_is_named(capsys, refused):
    table = rated("rating", 1, 5, timestamp=lambda t: t.index, device="tv", price=2.5)
    recommend("rated.csv")
    said = capsys.readouterr().out
    assert all(part in said for part in ("time: 'timestamp'", "ignored: 'device', 'price'"))
    table.astype({"rating": object}).replace({"rating": {1: "n/a"}})[:40].to_csv(
        "a.csv", index=False
    )
    assert "is not a finite number" in refused("recommend", "--data.edges=a.csv")
    table[["user_id", "item_id"]].to_csv("test.csv", index=False)
    assert "no column 'rating'" in refused("recommend", "--data.edges=rated.csv", "--test=test.csv")


def test_order_lines_with_guests_and_returns(refused, capsys):
    lines = "order_id,sku_code,quantity,order_date,unit_price,customer_id\n"
    lines += "1,A,1,2024-01-01,2.5,5.0\n1,B,2,2024-01-01,3.5,5\n2,A,1,2024-01-02,2.5,6\n"
    lines += "3,C,1,2024-01-03,1.5,\n4,B,-1,2024-01-04,3.5,6\n"
    said = refused("recommend", "--data.edges", write("orders.csv", lines))
    top = recommend("orders.csv", *advice(said, "skip_bad_rows"))
    assert top[["user", "item"]].to_numpy().tolist() == [["6", "B"]]
    assert capsys.readouterr().out.count("1 rows were left out") == 2


@pytest.mark.parametrize("header", ["product_id,buyer_id,rating", "title,user,rating"])
def test_one_usual_name_tells_users_from_items(header):
    top = recommend(write("a.csv", f"{header}\ntea,ann,5\njam,ann,5\ntea,bob,5\n"))
    assert top[["user", "item"]].to_numpy().tolist() == [["bob", "jam"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,item\n", "no interactions"),
        ("title,reader,rating\ntea,ann,5\n", "name the users and then the items"),
        ("ann bob\nbob ann\nann cy\n", "--data.bipartite false"),
        ("1\t2\t5\n2\t2\t1\n1\t3\t2\n", "--data.min_rating 3.5"),
    ],
)
def test_what_a_file_leaves_open_is_asked(text, cause, refused):
    assert cause in refused("recommend", "--data.edges", write("a.csv", text))


def test_ids_match_as_in_fit_and_a_later_file_may_gain_a_header():
    write("a.txt", "ann,caf\u00e9,30\nbob,cafe\u0301,40\nbob,tea,50\n")
    assert recommend("a.txt")[["user", "item"]].to_numpy().tolist() == [["ann", "tea"]]
    new = write("me.csv", "artist,user,plays\ntea,me,9\n")
    assert recommend("a.txt", "--new_users", new)["item"].tolist() == ["caf\u00e9"]


def test_rows_of_one_time_are_held_out_together():
    matrix = scipy.sparse.csr_array(np.ones((3, 10)))
    times = np.r_[[1] * 5 + [2] * 5, [7] * 10, range(10)].astype(float)
    _, held, users = hold_out(matrix, times, True, 0)
    assert held.toarray().tolist() == [[0] * 5 + [1] * 5, [0] * 10, [0] * 8 + [1] * 2]
    assert sorted(users) == [0, 2]
