"""What the columns of real tables become."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer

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


@pytest.mark.parametrize("cells", [ORDER % 3, [f"c{n % 3}" for n in ORDER], ORDER % 3 + ORDER / 99])
def test_a_column_that_gives_the_label_away_gets_a_warning(cells, read):
    with pytest.warns(UserWarning, match="'score' gives the label away"):
        features(read, cells)


@pytest.mark.parametrize("cells", [ORDER, ORDER % 7, ORDER % 3 + ORDER % 2])
def test_an_ordinary_column_gets_none(cells, read):
    with warnings.catch_warnings(action="error"):
        assert features(read, cells)[0].shape == (30, 1)
