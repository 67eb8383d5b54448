"""Data frames as people have them: filtered, shuffled, and of every type that pandas has."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

from dfnets import io
from dfnets.data import Files
from tests.data.test_sources import rows, table

COUNT = 30
NUMBERS = np.arange(COUNT)
EDGES = pd.DataFrame({"source": np.r_[NUMBERS, NUMBERS], "target": np.r_[NUMBERS + 1, NUMBERS + 4]})
EDGES %= COUNT
NODES = pd.DataFrame({"age": 20.5 + NUMBERS * 7 % 11, "y": [*"abc"] * 10})
ORDER = np.random.default_rng(0).permutation(COUNT)
FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(COUNT, 3)))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(edges=EDGES, nodes=NODES, **options):
    return Files(edges, nodes, **{"label_column": "y", "graph_columns": False, **options})


def later(first, second):
    return second.as_trained(first.data_record(), "predict").dataset


def features_by_id(dataset):
    return dict(zip(dataset.node_ids, dataset.features.tolist(), strict=True))


def as_csv(frame, **options):
    frame.to_csv("table.csv", **options)
    return "table.csv"


def test_the_index_of_filtered_edges_is_not_their_weight():
    data = files(EDGES.set_axis([0, 1], axis=1)[3:]).dataset
    assert (data.plan["weight_column"], data.edge_weight) == (None, None)


def test_the_index_of_later_edges_is_neither_an_end_nor_the_weight():
    edges = EDGES.assign(weight=2.5).set_axis([0, 1, 2], axis=1)
    first = files(as_csv(edges, header=False, index=False))
    found = later(first, files(edges[3:]))
    np.testing.assert_array_equal(found.edge_index, first.dataset.edge_index[:, 3:])
    with pytest.raises(ValueError, match="no column 'column 3', which the plan needs"):
        later(first, files(edges[[0, 1]][3:]))


def test_ids_that_equal_the_index_are_no_feature():
    plan = files(nodes=NODES.assign(account=NUMBERS).iloc[ORDER]).dataset.plan
    assert plan["id_column"] == "account"
    assert io.features_among(plan["node_columns"]) == {"age": "number"}


INDEXED = {
    "counting": lambda: NODES,
    "shuffled": lambda: NODES.iloc[ORDER],
    "csv": lambda: as_csv(NODES.iloc[ORDER]),
}
INDEXED_LATER = {
    **INDEXED,
    "no label": lambda: NODES[["age"]].iloc[ORDER],
    "a new column": lambda: NODES.assign(z=0.5),
}


@pytest.mark.parametrize("then", INDEXED)
@pytest.mark.parametrize("now", INDEXED_LATER)
def test_an_index_holds_the_ids_in_any_form(then, now):
    first = files(nodes=INDEXED[then]())
    expected = features_by_id(first.dataset)
    assert features_by_id(later(first, files(nodes=INDEXED_LATER[now]()))) == expected


def test_filtered_nodes_keep_their_numbers():
    first, kept = files(), EDGES[EDGES.isin(range(1, COUNT - 2)).all(axis=1)]
    found = features_by_id(later(first, files(kept, NODES[1:])))
    assert found.items() < features_by_id(first.dataset).items()


def test_a_column_in_the_place_of_the_index_is_not_taken_for_it():
    first = files(nodes=NODES.iloc[ORDER])
    with pytest.raises(ValueError, match="'rank' numbers the nodes, but not in the order"):
        later(first, files(nodes=NODES.assign(rank=ORDER)))


@pytest.mark.parametrize("more", [["z"], []])
def test_columns_of_one_name_must_keep_their_places(more):
    nodes = NODES.assign(id=NUMBERS, z=NUMBERS % 4)
    nodes = nodes[["id", "age", "y", "age", *more]].iloc[ORDER]
    first = files(nodes=nodes)
    assert features_by_id(later(first, files(nodes=nodes[::-1]))) == features_by_id(first.dataset)
    with pytest.raises(ValueError, match="knows 'column 4' by its place"):
        later(first, files(nodes=nodes.drop(columns="y")))


def test_an_index_that_is_no_ids_is_named():
    nodes = NODES.assign(id=NUMBERS).set_axis(NUMBERS + 5)
    with pytest.raises(ValueError, match="'30' is unknown; it is from the unnamed index"):
        _ = files(nodes=nodes, features=FEATURES.set_axis(nodes.index)).dataset


@pytest.mark.parametrize(
    ("edges", "form"),
    [
        (pd.DataFrame(EDGES.to_numpy().T), "an edge_index"),
        (EDGES.T, "an edge_index"),
        (pd.DataFrame(np.eye(COUNT, k=1)), "an adjacency matrix"),
        (pd.DataFrame(np.eye(COUNT, k=1), ORDER, ORDER), "an adjacency matrix"),
    ],
)
def test_a_frame_that_is_no_edge_list_is_refused(edges, form):
    with pytest.raises(ValueError, match=f"seems to be {form}"):
        _ = files(edges).dataset


def test_dummies_are_features():
    dummies = pd.get_dummies(NUMBERS % 4)
    found, expected = (files(features=each).dataset for each in (dummies, dummies.astype(int)))
    np.testing.assert_array_equal(found.features, expected.features)


def test_a_feature_is_ignored_by_its_number_unless_that_is_a_place_too():
    features = FEATURES.set_axis([1, 7, 8], axis=1)
    assert files(features=features, ignore_columns=7).num_features == 3
    with pytest.raises(ValueError, match="1 in ignore_columns could be a place"):
        _ = files(features=features, ignore_columns=1).dataset


def test_columns_are_named_as_pandas_and_numpy_list_them():
    nodes = NODES.assign(size=NUMBERS % 4, other=NUMBERS % 5)
    for names in (nodes.columns[[0, 2]], np.array(["age", "size"])):
        data = files(nodes=nodes, label_column=np.int64(2), feature_columns=names).dataset
        assert list(data.plan["node_columns"]) == ["age", "size"]
    with pytest.raises(TypeError, match="label_column cannot be a Series"):
        _ = files(label_column=NODES.y).dataset


WORDS = pa.array(["a", None, "b"])
LISTS = [[1, 2], None, [3, 4]]
LAYOUTS = {
    "empty chunk": (pa.chunked_array([WORDS[:1], pa.array([], pa.string()), WORDS[1:]]), WORDS),
    "coded views": (pa.DictionaryArray.from_arrays([0, 1, 2], WORDS.cast(pa.string_view())), WORDS),
    "runs": (pc.run_end_encode(WORDS), WORDS),
    "list views": (pa.array(LISTS, pa.list_view(pa.int8())), pa.array(LISTS)),
    "sliced": (pa.array([[9, 9], *LISTS], pa.list_(pa.int8(), 2))[1:], pa.array(LISTS)),
}


@pytest.mark.parametrize(("values", "plain"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_of_arrow_reads_alike(values, plain):
    expected = rows(table(pa.table({"x": plain})))
    assert rows(table(pa.table({"x": values}))) == expected
    assert rows(table(pa.table({"x": values})[:0])) == []


def test_a_frame_may_hold_views():
    views = pd.arrays.ArrowExtensionArray(WORDS.cast(pa.string_view()))
    assert rows(table(pd.DataFrame({"x": views}))) == [["a"], [""], ["b"]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([torch.tensor([1.0, 2.5]), None], [["", "1", "2.5"], ["", "", ""]]),
        ([torch.tensor(1.5), torch.tensor(2)], [["1.5"], ["2"]]),
        ([np.float32([1.5]), np.float64([2.5])], [["", "1.5"], ["", "2.5"]]),
        ([frozenset("a"), frozenset("b")], [["a"], ["b"]]),
        ([["a", None, "b"], ["c"]], [["a||b"], ["c"]]),
        (
            [datetime.date(2024, 1, 5), datetime.datetime(2024, 1, 5, 9)],
            [["2024-01-05"], ["2024-01-05 09:00:00"]],
        ),
    ],
)
def test_objects_in_cells_keep_their_values(cells, expected):
    assert rows(table(pd.DataFrame({"x": pd.Series(cells, dtype=object)}))) == expected


def test_lists_of_booleans_are_several_labels():
    wanted = np.stack([NUMBERS % 2 == 0, NUMBERS % 3 == 0], 1)
    data = files(nodes=NODES.assign(y=list(wanted))).dataset
    np.testing.assert_array_equal(data.labels, wanted)


def test_periods_and_intervals_read_as_in_a_csv():
    months = pd.PeriodIndex(["2024-01", None], freq="M")
    frame = pd.DataFrame({"month": months, "band": pd.interval_range(0, 2)})
    for given in (frame, frame.astype("category"), pa.table(frame), frame.to_parquet()):
        assert rows(table(given)) == [["2024-01", "(0, 1]"], ["", "(1, 2]"]]


def test_a_duration_in_another_unit_is_refused():
    first, second = (
        files(nodes=NODES.assign(stay=pd.to_timedelta(NUMBERS % 7, "D").as_unit(unit)))
        for unit in ("us", "s")
    )
    with pytest.raises(ValueError, match=r"'stay' is in seconds, but .* trained on microseconds"):
        later(first, second)


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ([b"\xff", b"\xfe"], "'source' holds binary, which cannot be read"),
        (pd.Series(["a\udcff", "b"], dtype=object), "in 'source' is not valid Unicode"),
        ([2.0**60, 1.0], "which lost digits as a float"),
    ],
)
def test_ids_that_cannot_be_read_get_their_cause(sources, cause):
    with pytest.raises(ValueError, match=cause):
        _ = files(pd.DataFrame({"source": sources, "target": [1, 2]}), None).dataset


def test_a_new_node_in_a_settled_graph_gets_no_advice_about_two_sets():
    edges = pd.concat([EDGES, pd.DataFrame({"source": [COUNT], "target": [0]})], ignore_index=True)
    with pytest.raises(ValueError, match=r"nodes\. Add it there, or set --data.add_unknown_nodes"):
        later(files(), files(edges))
