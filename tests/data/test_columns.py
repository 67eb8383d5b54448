"""What the columns of real tables become."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from dfnets.data import DataRecord, Files
from tests.data.test_misreads import EDGES, NODES, ORDER, csv

AMOUNTS = ORDER * 97.25 - 300
DAYS = pd.Timestamp("2020-01-05") + pd.to_timedelta(ORDER * 17, "D")


def features(read, cells, **options):
    data = read(csv(EDGES), csv(NODES.assign(score=cells)), **options)
    return scipy.sparse.csr_array(data.features).toarray(), data.encoding


@pytest.mark.parametrize(
    "spell",
    [
        "{}%".format,
        "${:,.2f}".format,
        lambda amount: f"-${-amount:,.2f}" if amount < 0 else f"${amount:,.2f}",
        lambda amount: f"(£{-amount:,.2f})" if amount < 0 else f"£{amount:,.2f}",
        lambda amount: f"{amount:,.2f} €".translate(str.maketrans(",.", ".,")),
    ],
)
def test_percentages_and_money_are_numbers(spell, read):
    found, _ = features(read, list(map(spell, AMOUNTS)))
    np.testing.assert_allclose(found, features(read, AMOUNTS)[0], atol=1e-6)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%b %d, %Y"]
)
def test_dates_are_time(form, read):
    found, [part] = features(read, DAYS.strftime(form))
    assert part["kind"] == "time"
    np.testing.assert_allclose(found[:, 0], (ORDER - ORDER.mean()) / ORDER.std(), atol=1e-5)


def test_days_and_months_that_could_be_swapped_are_not_guessed(read):
    with pytest.warns(UserWarning, match="could be swapped"):
        _, parts = features(read, [f"{n % 12 + 1}/{n // 12 + 1}/2020" for n in ORDER])
    assert "time" not in [part["kind"] for part in parts]


def test_free_text_is_tf_idf(read):
    texts = [f"word{n % 4} word{n % 9} and word{n % 9} only{n}" for n in ORDER]
    found, parts = features(read, texts)
    expected = TfidfVectorizer(min_df=2, sublinear_tf=True).fit_transform(texts).toarray()
    assert [part["kind"] for part in parts] == ["text", "neighbours"]
    np.testing.assert_allclose(found[:, : expected.shape[1]], expected, atol=1e-6)


@pytest.mark.parametrize("cells", [ORDER % 6, [f"c{n % 6}" for n in ORDER], ORDER % 3 + ORDER / 99])
def test_a_column_that_gives_the_label_away_gets_a_warning(cells, read):
    with pytest.warns(UserWarning, match="'score' gives the label away"):
        features(read, cells)


@pytest.mark.parametrize("cells", [ORDER, ORDER % 7, ORDER % 3 + ORDER % 2])
def test_an_ordinary_column_gets_none(cells, read):
    with warnings.catch_warnings(action="error"):
        assert features(read, cells)[0].shape == (30, 1)


@pytest.mark.parametrize("form", ["%d %b %Y", "%d %B %Y", "%b %d, %Y", "%Y-%m-%d", "%d/%m/%Y"])
@pytest.mark.parametrize("odd", ["unknown", "9999-12-31", "0001-01-01", "2024-13-45"])
@pytest.mark.parametrize("row", [0, 7])
def test_dates_are_known_by_all_their_cells(form, odd, row, read):
    days = pd.Timestamp("2024-05-12") + pd.to_timedelta(np.arange(30) * 17, "D")
    cells = list(days.strftime(form))
    cells[row] = odd
    data = read(csv(EDGES), csv(NODES.assign(score=cells)))
    expected = np.where(np.arange(30) == row, np.nan, np.arange(30))
    expected = np.nan_to_num((expected - np.nanmean(expected)) / np.nanstd(expected))
    np.testing.assert_allclose(data.features.T, [expected, np.arange(30) == row], atol=1e-5)
    assert any(repr(odd) in note for note in data.notes)


@pytest.mark.parametrize("spell", [lambda a: f"({-a})", lambda a: f"{-a}-"])
def test_accountants_negatives(spell, read):
    found, _ = features(read, [spell(amount) if amount < 0 else amount for amount in AMOUNTS])
    np.testing.assert_allclose(found, features(read, AMOUNTS)[0], atol=1e-6)


def test_a_column_that_cannot_be_used_is_left_out_by_name(read):
    with pytest.warns(UserWarning, match="'score' is not used as numbers.*line"):
        _, parts = features(read, [f"{n}.5 €" if n % 3 else f"${n}.5" for n in ORDER])
    assert [part["kind"] for part in parts] == ["neighbours"]
    assert features(read, ["1", "2", "3+"] * 10)[1][0]["values"] == ["1", "2", "3+"]


def predicted(read, trained, new):
    read(csv(EDGES), csv(NODES.assign(score=trained)))
    schema = (
        Files("edges.csv", "nodes.csv", label_column="topic", graph_columns=False)
        .data_record()
        .schema
    )
    NODES.assign(score=new).to_csv("new.csv", index=False)
    data = Files("edges.csv", "new.csv").as_trained(DataRecord(schema=schema), "predict")
    return data.dataset.features


def spelled(form, factor=1):
    return [form.format(factor * (n + 20.5)) for n in ORDER]


@pytest.mark.parametrize(
    ("then", "now"), [("{}%", "{}"), ("{}", "{}%"), ("${}", "¥{}"), ("{} €", "{}%")]
)
def test_new_data_in_another_unit_is_refused(then, now, read):
    with pytest.raises(ValueError, match=r"new\.csv: 'score' is in .*, but the model was trained"):
        predicted(read, spelled(then), spelled(now))


@pytest.mark.parametrize(
    ("then", "now", "factor"), [("{}%", "{}", 0.01), ("${}", "{} USD", 1), ("${}", "{}", 1)]
)
def test_the_same_values_may_be_spelled_otherwise(then, now, factor, read):
    with warnings.catch_warnings(action="error"):
        found = predicted(read, spelled(then), spelled(now, factor))
    np.testing.assert_allclose(found, features(read, spelled(then))[0], atol=1e-5)


@pytest.mark.parametrize("new", [spelled("{}", 150), spelled("{}", 0.01), ORDER + 120])
def test_new_data_far_outside_the_trained_range_gets_a_warning(new, read):
    with pytest.warns(UserWarning, match="'score' is far outside the range"):
        predicted(read, spelled("{}"), new)


def test_so_does_a_matrix_of_features(read):
    np.save("x.npy", matrix := np.stack([ORDER % 5, ORDER + 20.5], 1))
    read(csv(EDGES), csv(NODES.sort_values("id")))
    files = {"edges": "edges.csv", "nodes": "nodes.csv", "features": "x.npy"}
    schema = Files(**files, label_column="topic").data_record().schema
    np.save("x.npy", matrix * [1, 150])
    with pytest.warns(UserWarning, match=r"x\.npy has values in the columns \[1\] far outside"):
        Files(**files).as_trained(DataRecord(schema=schema), "predict")


def test_new_dates_with_day_and_month_swapped_are_refused(read):
    with pytest.raises(ValueError, match="day and month in another order"):
        predicted(read, DAYS.strftime("%d/%m/%Y"), DAYS.strftime("%m/%d/%Y"))


def test_whole_numbers_with_a_point_are_the_same_class_or_category(read):
    nodes = NODES.assign(topic=[f"{n % 3}{'.0' * (n % 2)}" for n in ORDER])
    assert read(csv(EDGES), csv(nodes)).class_names == ["0", "1", "2"]
    codes = ["1", "2", "x", "y"] * 7 + ["1", "2"]
    new = [f"{code}.0" if code.isdigit() else code for code in codes]
    np.testing.assert_array_equal(predicted(read, codes, new), features(read, codes)[0])
