"""The way from bytes, or from a table in memory, to a `Table`."""

import csv
import datetime
import io
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dfnets.io import (
    TEXT,
    Inputs,
    Plan,
    ReadContext,
    date_format,
    is_gap,
    parse_dates,
    plan_edges,
    write_table,
)
from dfnets.io._table_formats import Sheet, read_table
from dfnets.io._values import plain_truths


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(given, **options):
    if isinstance(given, str | bytes):
        Path("file").write_bytes(given.encode() if isinstance(given, str) else given)
        given = "file"
    return ReadContext().open(given, "nodes", **options)


def read_graph(given):
    files = Inputs(Plan(), given)
    return files.graph(plan_edges(files, Plan()))


def table(given, **options):
    return read_table(opened(given, **options), {"id"}, Sheet(None, "node_sheet", ()))


def rows(found):
    return [found.row(row) for row in range(len(found))]


def columns(found):
    return {name: cells.to_pylist() for name, cells in zip(found.names, found.columns, strict=True)}


@pytest.mark.parametrize(
    ("text", "separator", "first"),
    [
        ("1::20::4::978300760\n2::21::5::978300761\n", "::", ["1", "20", "4", "978300760"]),
        ("1::20::2024-01-05 09:00\n2::21::2024-01-06 09:00", "::", ["1", "20", "2024-01-05 09:00"]),
        ("1::Up, Up (1995)::A|B\n2::Heat (1995)::C\n", "::", ["1", "Up, Up (1995)", "A|B"]),
        ("# ratings\nid::item\nu1::i2\n", "::", ["u1", "i2"]),
        ("std::map std::set\nstd::set std::list\n", " ", ["std::map", "std::set"]),
        ("Gene::1\tDrug::2\nGene::3\tDrug::2\n", "\t", ["Gene::1", "Drug::2"]),
        ("fe80::1,fe80::2\n", ",", ["fe80::1", "fe80::2"]),
    ],
)
def test_a_table_tells_its_separator_and_reads_the_same_with_it(text, separator, first):
    found = table(text)
    assert (found.separator, found.row(0)) == (separator, first)
    assert rows(table(text, separator=separator)) == rows(found)


@pytest.mark.parametrize("separator", [",", "\t", ":", "::", "^", "]", "||", "§", "\x01", " -> "])
def test_a_stated_separator_decides(separator):
    cells = [["a;b", f"c{separator}d"], ["e;f", "g\nh"], ["i;j", ""]]
    text = f'a;b{separator}"c{separator}d"\ne;f{separator}"g\nh"\ni;j{separator}\n'
    found = table(text, separator=separator)
    assert (rows(found), found.separator, list(found.records)) == (cells, separator, [1, 2, 4])


def test_separators_have_names_and_limits():
    assert table("a,b\tc\n", separator="tab").row(0) == ["a,b", "c"]
    assert table("a,b  c\n", separator="space").row(0) == ["a,b", "c"]
    with pytest.raises(ValueError, match="cannot be the separator of file"):
        table("a,b\n", separator="")
    with pytest.raises(ValueError, match=r"line 2: .* control character"):
        table("1::2\n3::\x01\n")


@pytest.mark.parametrize("start", ["", '<?xml version="1.0"?>\n'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_graphml_after_long_comments(start, encoding):
    graph = '<graph><node id="a"/><node id="b"/><edge source="b" target="a"/></graph>'
    text = start + "<!-- a licence -->\n" * 1000 + f"<graphml>{graph}</graphml>"
    assert read_graph(opened(text.encode(encoding)).path).pairs.tolist() == [[1], [0]]
    with pytest.raises(ValueError, match="root <gexf>, but not GraphML"):
        read_graph(opened(text.replace("graphml", "gexf").encode(encoding)).path)


@pytest.mark.parametrize(
    "form",
    [
        "2024-01-25 09:00:{} UTC",
        "2024-01-25T09:00:{}GMT",
        "2024-01-25 10:00:{} +0100 UTC",
        "2024-01-25T10:00:{}+01:00[Europe/Paris]",
        "25/01/2024 09:00:{}",
        "01/25/2024 09:00:{} UTC",
    ],
)
def test_times_with_a_zone_and_with_fractions_on_some_rows(form):
    seconds = ["00", "01.5", "02", "03.250000"]
    found = table(pd.DataFrame({"time": [form.format(second) for second in seconds]}))
    times = parse_dates(found, 0, date_format(found.columns[0])[0]).values
    assert (times - 1706173200).tolist() == pytest.approx([0, 1.5, 2, 3.25], abs=1e-6)


def test_the_gaps_of_databases():
    cells = pa.array(["<null>", "(null)", "[NULL]", "\\N", "nullify"], TEXT)
    assert is_gap(cells).tolist() == [True, True, True, True, False]


def test_booleans_compare_equal_from_every_format():
    frame = pd.DataFrame({"id": ["a", "b", "c"], "paid": [True, False, None]})
    frame.to_excel("book.xlsx", index=False)
    text, upper = frame.to_csv(index=False), "id,paid\na,TRUE\nb,FALSE\nc,\n"
    for given in (frame, frame.to_parquet(), Path("book.xlsx"), text, upper):
        assert plain_truths(table(given).columns[1]).to_pylist() == ["true", "false", ""]


@pytest.mark.parametrize(
    "content", ["id\ncafé\n".encode("utf-8-sig") + b"caf\xe9\n", "id\n".encode("utf-16") + b"a"]
)
def test_the_byte_order_mark_decides(content):
    with pytest.raises(ValueError, match="file has the byte-order mark of utf-"):
        table(content)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("nodedef>name,label\n1,a\n2,b\nedgedef>node1,node2\n1,2\n", "GDF"),
        ("p sp 3 2\na 1 2 5\na 2 3 5\n", "DIMACS"),
        ("#save.py\n# GMT Fri Jan  5 09:00:00 2024\n# \n0 1 2\n1 2 0\n", "an adjacency list"),
        ("| source | target |\n|---|---|\n| 1 | 2 |\n", "a Markdown table"),
    ],
)
def test_text_that_would_pass_for_an_edge_list_is_refused(text, name):
    with pytest.raises(ValueError, match=f"file is {name}"):
        read_graph(opened(text).path)


def test_a_workbooks_escapes_become_characters():
    written = ["a_x000D_", "b_x000D_\nc", "_x005F_x000D_", "_xD83D__xDE00_", "d_x0009_e"]
    meant = ["a", "b c", "_x000D_", "\N{GRINNING FACE}", "d\te"]
    pd.DataFrame({"id": written}).to_excel("plain.xlsx", index=False)
    assert columns(table(Path("plain.xlsx"))) == {"id": meant}

    # Excel keeps all text in one list, which the cells refer to.
    space = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    with zipfile.ZipFile("plain.xlsx") as book:
        files = {name: book.read(name).decode() for name in book.namelist()}
    texts = "".join(f"<si><t>{text}</t></si>" for text in ["id", *written])
    cells = "".join(f'<row><c t="s"><v>{number}</v></c></row>' for number in range(6))
    files["xl/sharedStrings.xml"] = f"<sst {space}>{texts}</sst>"
    sheet = f"<worksheet {space}><sheetData>{cells}</sheetData></worksheet>"
    files["xl/worksheets/sheet1.xml"] = sheet
    entry = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    files["[Content_Types].xml"] = files["[Content_Types].xml"].replace("</Types>", entry)
    with zipfile.ZipFile("shared.xlsx", "w") as book:
        for name, content in files.items():
            book.writestr(name, content)
    assert columns(table(Path("shared.xlsx"))) == {"id": meant}


def test_text_that_looks_like_an_escape_survives_a_workbook():
    ids = ["a\rb", "_x000D_", "first_x0020_name", "_x0041\rb"]
    write_table("out.xlsx", pd.DataFrame({"id": ids}))
    assert columns(table(Path("out.xlsx"))) == {"id": ids}


@pytest.mark.parametrize("verbatim", [False, True])
@pytest.mark.parametrize("dtype", [object, "category", "string", pd.ArrowDtype(pa.string())])
@pytest.mark.parametrize(("name", "cell"), [("id", "a\r=2+2"), ("a\r=1", "b"), ("id", "a\n=2")])
def test_a_cell_does_not_break_its_row(name, cell, dtype, verbatim):
    frame = pd.DataFrame({name: pd.Series([cell], dtype=dtype), "p": np.float32([0.5])})
    write_table("out.csv", frame, verbatim=verbatim)
    with open("out.csv", newline="") as file:
        assert list(csv.reader(file)) == [[name, "p"], [cell, "0.5"]]


def test_the_far_dates_of_spark_do_not_overflow():
    times = pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(2024, 1, 5)])
    pq.write_table(pa.table({"t": times}), file := io.BytesIO(), use_deprecated_int96_timestamps=1)
    assert [cell[:10] for [cell] in rows(table(file.getvalue()))] == ["9999-12-31", "2024-01-05"]


def test_uuids_are_their_usual_text():
    ids = [uuid.UUID(int=2**127 + 1), uuid.UUID(int=0)]
    stored = pa.table({"id": pa.array([*(each.bytes for each in ids), None], pa.uuid())})
    pq.write_table(stored, "ids.parquet", store_schema=False)
    for given in (Path("ids.parquet"), stored, pd.DataFrame({"id": [*ids, None]})):
        assert columns(table(given)) == {"id": [*map(str, ids), ""]}


@pytest.mark.parametrize("zips", [["01234", None, "a/b c"], ["007", "7", None], [None] * 3])
def test_a_partitioned_folder_keeps_its_column(zips):
    content = pa.table({"id": ["a", "b", "c"], "zip": pa.array(zips, pa.string())})
    pq.write_to_dataset(content, "year=2024/nodes", partition_cols=["zip"])
    for folder in (Path("year=2024/nodes"), Path("year=2024/nodes").resolve()):
        found = sorted(rows(table(folder)))
        assert found == [[name, code or ""] for name, code in zip("abc", zips, strict=True)]


def test_parts_may_differ_in_their_columns():
    Path("parts").mkdir()
    first = pd.DataFrame({"size": [1], "city": pd.Categorical(["Bern"]), "note": [None]})
    second = pd.DataFrame({"note": ["x"], "size": [2.5], "city": ["Chur"], "new": [7]})
    for number, part in enumerate([first, second]):
        index = pd.RangeIndex(number, number + 1, name="id")
        part.set_index(index).to_parquet(f"parts/part-{number}.parquet")
    assert columns(table(Path("parts"))) == {
        "id": ["0", "1"],
        "size": ["1", "2.5"],
        "city": ["Bern", "Chur"],
        "note": ["", "x"],
        "new": ["", "7"],
    }
    second.assign(size="large").to_parquet("parts/part-2.parquet")
    with pytest.raises(ValueError, match=r"parts that disagree on a column.*size"):
        table(Path("parts"))


FRAME = pd.DataFrame(
    {
        "id": ["007", " 7 ", "NA"],
        "count": pd.array([2**60 + 1, None, 3], "Int64"),
        "rate": np.float32([0.1, np.nan, 2]),
        "paid": pd.array([True, None, False], "boolean"),
        "city": pd.Categorical(["Bern", None, "Bern"], ["Chur", "Bern"]),
        "level": pd.Categorical([3, 1, 3]),
        "joined": pd.to_datetime(["2024-01-05", None, "2024-01-07"], utc=True),
        "vector": list(np.eye(3)),
        "tags": [["a", "b"], [], None],
        "nothing": None,
    }
)
FRAMES = {
    "plain": FRAME,
    "named index": FRAME.set_index("id"),
    "unnamed index": FRAME.set_index("id").rename_axis(None),
    "index and column": FRAME.set_index("id", drop=False),
    "two levels": FRAME.set_index(["id", "city"]),
    "counting index": FRAME.rename_axis("node"),
    "reversed": FRAME[::-1],
    "filtered": FRAME.iloc[[2, 0, 1]],
    "numbered columns": pd.DataFrame(np.eye(2)),
    "no rows": FRAME[["id", "rate"]][:0],
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_a_table_in_memory_reads_as_its_parquet_file(frame):
    before, expected = frame.copy(), table(frame.to_parquet())
    for given in (frame, pa.Table.from_pandas(frame)):
        found = table(given)
        assert (found.names, rows(found)) == (expected.names, rows(expected))
        assert found.lists == expected.lists
        np.testing.assert_equal(found.numbers, expected.numbers)
    pd.testing.assert_frame_equal(frame, before)


def test_a_frame_may_hold_what_parquet_cannot():
    frame = pd.DataFrame(
        {
            "id": [1, "b", None],
            "huge": [2**70, 1, 2],
            "band": pd.cut([1, 5, 99], [0.5, 2.5, 9.5]),
            "sparse": pd.arrays.SparseArray([0, 0, 3]),
        }
    )
    found = table(frame.set_axis(["id", 5, "x", "x"], axis=1))
    assert found.names == ["id", "5", "x", "x"]
    assert rows(found) == [
        ["1", str(2**70), "(0.5, 2.5]", "0"],
        ["b", "1", "(2.5, 9.5]", "0"],
        ["", "2", "", "3"],
    ]


@pytest.mark.parametrize("values", [[datetime.date(2024, 1, 5), 5], [2.5, True]])
def test_a_value_is_not_turned_into_the_type_of_another(values):
    assert columns(table(pd.DataFrame({"x": values}))) == {"x": [*map(str, values)]}


def test_messages_name_the_argument_of_a_table_in_memory():
    edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", None]})
    with pytest.raises(ValueError, match=r"^the table given as edges, row 2: 'target' is empty"):
        read_graph(edges)
    with pytest.raises(ValueError, match="the table given as nodes has no columns"):
        table(pd.DataFrame())
    for other in (np.eye(2), edges.source, {"id": [1]}):
        with pytest.raises(TypeError, match="nodes must be a path, a pandas DataFrame or an Arrow"):
            table(other)
