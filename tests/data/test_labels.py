from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from dfnets.data import Arrays
from dfnets.data._splits import draw_stratified

NAN = np.nan


def table(header, *rows):
    return f"id,{header}\n" + "".join(f"{i},{row}\n" for i, row in enumerate(rows))


@pytest.mark.parametrize(
    ("cells", "task", "names", "labels"),
    [
        (["none", "b", "", "NA", "b"], "multiclass", ["b", "none"], [1, 0, -1, -1, 0]),
        (["10", "9", "NaN", "9"], "multiclass", ["9", "10"], [1, 0, -1, 0]),
        (["1.5", "2", "", "NA"], "regression", ["topic"], [[1.5], [2], [NAN], [NAN]]),
        (["a|b", "b", "", "|"], "multilabel", ["a", "b"], [[1, 1], [0, 1], [NAN, NAN], [0, 0]]),
    ],
)
def test_the_task_follows_from_the_labels(cells, task, names, labels, read):
    data = read("0 1", table("topic", *cells))
    assert (data.task, data.class_names) == (task, names)
    np.testing.assert_array_equal(data.labels, labels)


def test_several_columns_are_several_labels(read):
    data = read("0 1", table("u,v", "1,no", "0,TRUE", ",", "1,1"), label_column=["u", "v"])
    assert (data.task, data.class_names) == ("multilabel", ["u", "v"])
    np.testing.assert_array_equal(data.labels, [[1, 0], [0, 1], [NAN, NAN], [1, 1]])
    with pytest.raises(ValueError, match="line 3: the node has only some of its labels"):
        read("0 1", table("u,v", "1,0", "0,", "1,1"), label_column=["u", "v"])


def test_whole_numbers_that_could_be_amounts_need_the_task(read):
    nodes = table("topic", *range(100, 400, 7))
    with pytest.raises(ValueError, match="classes or amounts"):
        read("0 1", nodes)
    assert read("0 1", nodes, task="regression").labels[1, 0] == 107


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(0, 9))
def test_a_drawn_split_serves_every_class(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    split = draw_stratified(np.arange(len(labels)), labels, (0.6, 0.2, 0.2), seed)
    assert sorted(np.concatenate(split)) == list(range(len(labels)))
    for place, (part, share) in enumerate(zip(split, (0.6, 0.2, 0.2), strict=True)):
        counts = np.bincount(labels[part], minlength=len(sizes))
        assert ((counts > 0) == (np.array(sizes) > place)).all()
        assert (abs(counts - share * np.array(sizes)) < 1).all()


def test_a_split_comes_from_a_column_or_a_file(read):
    parts = ["Train", "train", "validation", "test", "", "test"]
    labels = ["a", "b", "a", "b", "a", ""]
    data = read("0 1", table("topic,split", *map(",".join, zip(labels, parts, strict=True))))
    assert [part.tolist() for part in data.split] == [[0, 1], [2], [3]]
    assert data.encoding[0]["kind"] == "neighbours"  # the split is no feature
    for header in ("id,split\n", ""):
        Path("split.csv").write_text(f"{header}3,train\n2,train\n1,val\n0,test\n")
        split = read("0 1", table("topic", *labels), split_file="split.csv").split
        assert [part.tolist() for part in split] == [[2, 3], [1], [0]]
    with pytest.raises(ValueError, match="line 4: 'tset' is no part"):
        read("0 1", table("topic,split", "a,train", "b,val", "a,tset"))


def test_a_split_without_val_gets_one_from_train(read):
    split = read("0 1", table("topic,split", *["a,train", "b,train"] * 4, "a,test")).split
    assert (len(split.train), len(split.val), split.test.tolist()) == (6, 2, [8])


def test_pyg_data_brings_its_features_labels_and_masks():
    masks = {
        f"{part}_mask": torch.arange(4) == i for i, part in enumerate(["train", "val", "test"])
    }
    x, edges = torch.randn(4, 3), torch.tensor([[0, 1], [1, 2]])
    data = Arrays(Data(x, edges, y=torch.tensor([0, 1, 1, -1]), **masks))
    batch = data.batch("val")
    assert torch.equal(batch.features, x)
    assert (batch.nodes.tolist(), batch.labels.tolist(), data.num_classes) == ([1], [1], 2)


@pytest.mark.parametrize("gap", [None, "", NAN])
def test_gaps_among_names_are_unlabelled(gap):
    assert Arrays([[0], [1]], None, ["a", "b", gap, "a"]).dataset.labels.tolist() == [0, 1, -1, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": [0, 1, 0]}, "labels must be"),
        ({"labels": None}, "labels is missing"),
        ({"features": np.full((4, 1), NAN)}, "not finite"),
        ({"graph": [[0], [7]]}, "only 4 nodes"),
        ({"split": ([0], [0], [1])}, "both train and val"),
        ({"split_shares": (0.5, 0.2, 0.2)}, "add up"),
        ({"labels": [0.5, 1, 0, 1], "task": "multiclass"}, "whole number"),
        ({"labels": [0.5, np.inf, 0, 1]}, "node 1 has a label"),
    ],
)
def test_bad_arrays_are_named(arguments, message):
    good = {"graph": [[0], [1]], "features": np.eye(4), "labels": [0, 1, 0, 1]}
    with pytest.raises(ValueError, match=message):
        Arrays(**good | arguments).describe()


def test_the_description_counts_what_was_merged():
    edges = [[0, 1, 0, 1, 2, 2], [1, 0, 1, 2, 2, 3]]
    text = Arrays(edges, np.eye(5), ["a", "a", "b\x1b", "b\x1b", None]).describe()
    assert "5; 1 isolated, 4 labelled" in text
    assert "3 undirected; 1 listed both ways; 1 duplicates merged, 1 self-loops" in text
    assert r"a (2), b\x1b (2)" in text
    assert "0.667" in text
