import gzip
import io
import os
import re
import threading
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.data.conftest import EDGES, NODES


def european(text):
    return text.replace(",", ";").replace(".", ",").replace("1200", "1.200")


SAVED = {
    "as it is": lambda text: text,
    "gzip": lambda text: gzip.compress(text.encode()),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows": lambda text: text.replace("\n", "\r\n").encode("cp1252") + b"\x1a",
    "old Mac": lambda text: text.replace("\n", "\r"),
    "decimal commas": european,
    "thousands": lambda text: text.replace("1200", '"1,200"'),
    "minus sign": lambda text: text.replace("-2", "\N{MINUS SIGN}2"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,,\n"),
    "title": lambda text: f"Export of 2026,,\n,,\nMade by,me,\n{text}",
    "comments": lambda text: "sep=,\n# a, b\n" + text.replace("\n", "\n# note\n"),
    "commented header": lambda text: f"# more\n# {text}",
    "capitals": lambda text: text[: text.index("\n")].upper() + text[text.index("\n") :],
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: "".join(
        f'"{line.replace(",", chr(34) + "," + chr(34))}"\n' for line in text.split()
    ),
    "last separator": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "columns reversed": lambda text: "\n".join(
        ",".join(line.split(",")[::-1]) for line in text.split()
    ),
}


def assert_is_the_sample(data):
    assert data.node_ids.tolist() == ["007", "7", "NA", "Zoé", "x"]
    assert data.edge_index.tolist() == [[0, 1, 2], [1, 2, 3]]
    assert data.edge_weight.tolist() == [0.5, 2, 1200]
    assert (data.labels.tolist(), data.class_names) == ([0, 1, 0, 1, -1], ["a", "b"])
    size = np.array([1.5, -2, np.nan, 1200, 4])
    expected = [np.nan_to_num((size - np.nanmean(size)) / np.nanstd(size)), np.isnan(size)]
    expected += [[0, 1, 1, 0, 1], [1, 0, 0, 1, 0]]
    assert np.allclose(sorted(data.features.T.tolist()), sorted(np.array(expected).tolist()))


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(saved, read):
    assert_is_the_sample(read(saved(EDGES), saved(NODES)))


@pytest.mark.parametrize(
    "edges",
    [
        "007,7,0.5\n7,NA,2\nNA,Zoé,1200",
        "# Nodes: 4 Edges: 3\n007\t7\t0.5\n7\tNA\t2\nNA\tZoé\t1200\n",
        "% konect\n  007  7 0.5 1999\n7\tNA 2 2000\n# a b c d e f\n \nNA Zoé 1.2e3 2001\n",
        EDGES.replace("source,target", "citer,cites"),
        ",From,To,kind,Weight\n0,007,7,x,0.5\n1,7,NA,,2\n2,NA,Zoé,y,1200\n",
        unicodedata.normalize("NFD", EDGES),
    ],
)
def test_edge_lists_of_other_shapes(edges, read):
    assert_is_the_sample(read(edges))


@pytest.mark.parametrize(
    ("edges", "pairs"),
    [
        ("follower,followed\nNA,x\nx,Zoé\n", [[2, 4], [4, 3]]),
        ("NA,x\nx,Zoé\n", [[2, 4], [4, 3]]),
        ("NA x\n", [[2], [4]]),
        ("# FromNodeId\tToNodeId\n007\t7\n", [[0], [1]]),
    ],
)
def test_a_first_row_is_an_edge_if_it_names_nodes(edges, pairs, read):
    assert read(edges).edge_index.tolist() == pairs


def test_parquet_keeps_types_and_vectors(read, tmp_path):
    read()
    text = {"keep_default_na": False, "dtype": {"id": str, "source": str, "target": str}}
    pd.read_csv("edges.csv", **text).to_parquet("edges.parquet")
    nodes = pd.read_csv("nodes.csv", na_values=[""], **text)
    nodes.set_index("id").to_parquet("nodes.parquet")
    assert_is_the_sample(read(tmp_path / "edges.parquet", tmp_path / "nodes.parquet"))
    nodes.assign(vector=[[0.5 * i, 1.0 - i] for i in range(5)]).to_parquet("nodes.parquet")
    assert read(EDGES, tmp_path / "nodes.parquet").features.shape == (5, 6)


def test_other_code_pages_can_be_named(read):
    nodes = NODES.replace(",a\n", ",да\n").replace("é", "e").replace("ü", "u").encode("cp1251")
    data = read(EDGES.replace("é", "e"), nodes, encoding="cp1251")
    assert data.class_names == ["b", "да"]


def test_a_row_of_totals_is_no_node(read):
    assert_is_the_sample(read(nodes=NODES + "Total,1203.5,,\n"))


IDS = st.text(st.sampled_from("ab07#%,;|\t \"'é=\n"), min_size=1, max_size=4).filter(
    lambda t: t == t.strip() and not re.match(r"[#%]+\s|%%", t)  # which starts a comment
)


@given(st.lists(IDS, min_size=4, max_size=8, unique=True), st.sampled_from(",;\t"))
@example(["0", ";", "7", "0\n0;"], ";")
def test_ids_come_back_unless_their_lines_look_like_rows(read, ids, separator):
    if any(name[0] in "#%" for name in ids):  # among rows of numbers, #a,#b is a comment too
        ids = ["x", "y", *ids]
    nodes = pd.DataFrame({"id": ids, "topic": ["a", "b"] * 2 + [""] * (len(ids) - 4)})
    edges = pd.DataFrame({"source": ids[:-1], "target": ids[1:]})
    try:
        data = read(*(frame.to_csv(sep=separator, index=False) for frame in (edges, nodes)))
    except ValueError as refusal:
        # 7;"0 and 0;" on two lines are one row, or two rows with stray quotes.
        is_twofold = any("\n" in name and separator in name for name in ids)
        if is_twofold and "a quote opens here" in str(refusal):
            return
        raise
    assert data.node_ids.tolist() == ids
    assert data.edge_index.tolist() == [list(range(len(ids) - 1)), list(range(1, len(ids)))]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": EDGES + "\n7,07,1\n"}, "edges.csv, line 6: the node '07' is unknown"),
        ({"edges": EDGES + "7,1000000000000,1\n"}, "line 5: the node '1000000000000' is unknown"),
        ({"edges": "a,b\n7,NA\n7,q\n"}, "edges.csv, line 3: the node 'q'"),
        ({"edges": EDGES.replace(",2", ",-2")}, "edges.csv, line 3: the weight -2 is negative"),
        ({"edges": EDGES.replace(",2", ",two")}, "edges.csv, line 3: 'two' is not a finite"),
        ({"edges": EDGES.replace(",2", ",")}, "edges.csv, line 3: '' is not a finite"),
        ({"edges": "007,7,heavy\n7,NA,2\n"}, "edges.csv, line 1: 'heavy'"),
        ({"edges": EDGES.replace("7,NA", "7,")}, "edges.csv, line 3: 'target' is empty"),
        ({"edges": EDGES + "7,NA,1,1\n"}, "edges.csv, line 5: more values"),
        ({"edges": EDGES + "7,NA,1\n" * 300 + "7,NA,1,1\n"}, "edges.csv, line 305: more values"),
        ({"edges": "7 NA 1\n007 7\n7 x 1\n"}, "edges.csv, line 2: the number of values"),
        ({"edges": EDGES + '"7,NA,1\n'}, "edges.csv, line 5: a quote is never closed"),
        ({"edges": 'source,target,weight\n7,NA,"1,200"\n'}, "line 2: '1,200' could be read in two"),
        ({"edges": "p,q,r,s\n7,NA,x,007\n"}, "as in --data.source_column"),
        ({"edges": ""}, "edges.csv holds no rows"),
        ({"edges": "source,target\n"}, "no edges"),
        ({"edges": b"PK\x03\x04\x14\0\x08"}, "is binary.*save it as CSV"),
        ({"edges": gzip.compress(EDGES.encode())[:-9]}, "damaged gzip"),
        (
            {"nodes": NODES + "7,1,Bern,a\n"},
            "nodes.csv, line 7: the id '7' is a duplicate of line 3",
        ),
        ({"nodes": NODES + ",1,Bern,a\n"}, "nodes.csv, line 7: the id in 'id' is empty"),
        ({"nodes": NODES.replace("topic", "theme")}, "no column 'topic'.*'city', 'theme'"),
        ({"nodes": NODES.replace("city", "Topic").replace("topic", "TOPIC")}, "2 columns named"),
        ({"nodes": NODES.replace(",b\n", ",a\n")}, "fewer than two classes"),
        ({"nodes": "u,v,topic\n007,7,a\n7,007,b\nNA,Zoé,a\nZoé,NA,b\n"}, "ambiguous.*'u', 'v'"),
        ({"nodes": "u,topic\n1,a\n2,b\n"}, "ambiguous: none of 'u'"),
    ],
)
def test_bad_files_are_named_with_the_line(files, message, read):
    with pytest.raises(ValueError, match=message):
        read(**files)


def test_the_id_column_is_the_one_that_the_edges_use(read):
    assert_is_the_sample(read(nodes=NODES.replace("id,", "person,")))


def test_unknown_nodes_can_be_added(read):
    data = read(EDGES + "new,7,1\n", add_unknown_nodes=True)
    assert (data.node_ids[-1], data.labels[-1], data.edge_index[:, -1].tolist()) == (
        "new",
        -1,
        [5, 1],
    )


def test_names_ids_and_constants_are_no_features(read):
    rows = [f"{i},n{i},{900 + i},x,0{i % 5},{i % 3},{'ab'[i % 2]}" for i in range(30)]
    nodes = "id,name,user_id,same,zip,level,topic\n" + "\n".join(rows)

    def used(**options):
        return {part["name"]: part["kind"] for part in read("0 1", nodes, **options).encoding}

    assert used() == {"zip": "category", "level": "number"}
    assert used(ignore_columns=["ZIP"], categorical_columns=["level"]) == {"level": "category"}
    assert used(feature_columns=["user_id"]) == {"user_id": "number"}
    with pytest.raises(ValueError, match="cannot be a feature"):
        used(feature_columns=["topic"])


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_long_files_are_mapped_and_read_in_parts(saved, read, monkeypatch):
    monkeypatch.setattr("dfnets.io._delimited._PART_BYTES", 200)
    monkeypatch.setattr("dfnets.io._source._MAPPED_FROM", 200)
    edges = EDGES + EDGES.partition("\n")[2] * 80
    data = read(saved(edges))
    assert data.edge_index.tolist() == [[0, 1, 2] * 81, [1, 2, 3] * 81]
    assert data.edge_weight.tolist() == [0.5, 2, 1200] * 81
    with pytest.raises(ValueError, match="line 448: the weight -1"):
        read(edges + "\n" * 201 + '"\n7",x,1\n7,x,-1\n')


def test_a_long_row_is_refused_wherever_a_part_starts(read, monkeypatch):
    monkeypatch.setattr("dfnets.io._delimited._PART_BYTES", 100)
    for count in range(220, 236):
        with pytest.raises(ValueError, match=f"line {count + 5}: more values"):
            read(EDGES + "7,NA,1\n" * count + "x,7,NA,1\n")


@pytest.mark.parametrize("odd", ["inf", "1e999", "about 4", "#DIV/0!", "4%"])
def test_an_odd_cell_is_a_gap(odd, read):
    nodes = NODES.replace("Bern", '"B\nern"').replace("NA,,", "NA,3,")
    data = read(nodes=nodes.replace(",4,", f",{odd},"))
    np.testing.assert_array_equal(data.features, read(nodes=nodes.replace(",4,", ",,")).features)
    assert odd[0] == "#" or any(f"{odd!r} in nodes.csv, line 8" in note for note in data.notes)


def test_values_that_look_alike_are_pointed_out(read):
    notes = read(nodes=NODES.replace("x,4,Bern", "x,4,bern.")).notes
    assert "'Bern' and 'bern.' in 'city' count as different" in notes


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_pipes_read_as_files_do(read, piped, pack):
    found, expected = read(piped(pack(EDGES.encode())), piped(pack(NODES.encode()))), read()
    assert list(found.node_ids) == list(expected.node_ids)
    for part in ("edge_index", "features", "labels"):
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part))


def test_a_named_pipe_gives_what_it_holds_at_each_reading(read):
    os.mkfifo(pipe := Path("live.csv"))
    for edges in (EDGES, "\n".join(EDGES.splitlines()[:-1])):
        threading.Thread(target=pipe.write_text, args=[edges], daemon=True).start()
        np.testing.assert_array_equal(read(pipe).edge_index, read(edges).edge_index)


def test_a_pipe_may_hold_any_format_up_to_the_limit(read, piped, monkeypatch):
    edges = pd.read_csv(io.StringIO(EDGES), dtype=str, na_filter=False)
    assert_is_the_sample(read(piped(edges.to_parquet())))
    monkeypatch.setattr("dfnets.io._source.most_bytes", lambda: 10)
    with pytest.raises(ValueError, match="expands to more than"):
        read(piped(EDGES.encode()))
