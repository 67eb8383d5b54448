import numpy as np
import openpyxl
import pandas as pd
import pytest

from dfnets.io import write_table

FORMULAS = ["=1+1", "+a", "-1+2", "@x", "\t=a", " =a", "'=a"]
TEXTS = [*FORMULAS, "007", "-5", "#N/A", "plain"]
FRAME = pd.DataFrame({"id": TEXTS, "=sum": np.float32([np.nan, *range(len(TEXTS) - 1)])})


def test_the_guard_marks_formulas_and_counts_them(tmp_path):
    path = tmp_path / "out.csv"
    assert write_table(path, FRAME) == len(FORMULAS) + 1
    found = pd.read_csv(path, dtype=str, na_filter=False)
    assert list(found) == ["id", "'=sum"]
    assert list(found.id) == [f"'{text}" if text in FORMULAS else text for text in TEXTS]
    assert write_table(path, FRAME, header=False) == len(FORMULAS)
    assert write_table(path, FRAME, verbatim=True) == 0
    assert write_table(tmp_path / "out.parquet", FRAME) == 0


def test_a_workbook_stores_text_as_text(tmp_path):
    path = tmp_path / "out.xlsx"
    assert write_table(path, FRAME) == 0
    ids, sums = openpyxl.load_workbook(path).active.columns
    assert [(cell.value, cell.data_type) for cell in ids] == [(t, "s") for t in ["id", *TEXTS]]
    assert [cell.value for cell in sums] == ["=sum", None, *range(len(TEXTS) - 1)]


@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame({"id": ["a\x01"]}), pd.DataFrame(["a" * 2**15]), pd.DataFrame(np.zeros(2**20))],
)
def test_what_a_workbook_cannot_hold_is_refused(frame, tmp_path):
    with pytest.raises(ValueError, match=r"out\.xlsx.*write a \.csv"):
        write_table(tmp_path / "out.xlsx", frame)
    assert list(tmp_path.iterdir()) == []
