"""Files as other tools export them give the right dataset, if need be by a message's advice."""

import io
import re
import warnings
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from dfnets.data import DataRecord, Files
from dfnets.io import Inputs, Plan, plan_edges
from tests.data.test_misreads import EDGES, MATRIX, NODES, ORDER, assert_clean, csv

NAMED = EDGES.map("n{}".format)
NAMED_NODES = NODES.assign(id=NODES.id.map("n{}".format))
AMOUNTS = np.arange(60) % 7 + 1.5
SECONDS = 1_100_000_000 + 977 * np.arange(60)
KINDS = ["pp", "pd"] * 30


def bare(frame, **options):
    return csv(frame, header=False, **options)


def named(frame, *names, **options):
    return csv(frame.set_axis(names, axis=1), **options)


def sif(edges):
    return edges.assign(kind=KINDS)[["source", "kind", "target"]]


def as_r(frame, sep=" ", **options):
    return frame.set_axis(range(1, len(frame) + 1)).to_csv(sep=sep, index_label=False, **options)


def inspected(edges, nodes=None, **options):
    Path("alone.txt").write_text(edges) if isinstance(edges, str) else None
    files = Files(edges if isinstance(edges, Path) else "alone.txt", nodes, **options)
    return files.as_trained(DataRecord(), "inspect").dataset


def assert_has_the_edges(data, weights=None):
    ids = np.array([int(name.removeprefix("n")) for name in data.node_ids])
    assert (len(ids), ids[data.edge_index].T.tolist()) == (30, EDGES.to_numpy().tolist())
    np.testing.assert_equal(data.edge_weight, weights)


UNWEIGHTED = {
    "Neo4j": named(EDGES.assign(t="KNOWS"), ":START_ID", ":END_ID", ":TYPE"),
    "Neo4j with groups": named(EDGES.assign(t="KNOWS"), "a:START_ID(P)", "b:END_ID(P)", ":TYPE"),
    "Neptune": named(EDGES.reset_index().assign(t="k"), "~id", "~from", "~to", "~label"),
    "camel case": named(EDGES.assign(t=SECONDS), "sourceNodeId", "targetNodeId", "time"),
    "reversed": named(EDGES[["target", "source"]], "to_account", "from_account"),
    "Gephi": csv(EDGES.assign(Type="Directed", Id=range(60), start=SECONDS, end=SECONDS + 5)),
    "times first": named(
        EDGES.assign(a=SECONDS, b=SECONDS).iloc[:, [2, 3, 0, 1]],
        "start_time",
        "end_time",
        "payer",
        "payee",
    ),
    "one kind": named(EDGES.assign(y=ORDER[0] + 1990), "user_id", "friend_id", "year"),
    "Cytoscape": csv(
        pd.DataFrame(
            {"SUID": range(60), "interaction": "pp", "name": NAMED.source + " (pp) " + NAMED.target}
        )
    ),
    "SIF with names": bare(sif(NAMED), sep=" "),
    "SNAP with times": bare(EDGES.assign(t=SECONDS), sep=" "),
    "milliseconds": bare(EDGES.assign(t=SECONDS * 1000 + 1)),
    "days": bare(EDGES.assign(t=pd.date_range("2020-01-01", periods=60))),
    "link types": bare(NAMED.assign(k=KINDS)),
    "a value that is a type": csv(EDGES.assign(value=KINDS)),
    "R": as_r(EDGES),
    "R with names": as_r(NAMED, "\t", quoting=2),
    "R's write.csv": NAMED.set_axis(["V1", "V2"], axis=1).to_csv(quoting=2),
    "Spark": named(NAMED, "_c0", "_c1"),
    "pandas": named(NAMED, 0, 1),
    "followers": named(NAMED, "follower", "followed"),
}
WEIGHTED = {
    "STRING": named(NAMED.assign(w=AMOUNTS), "protein1", "protein2", "combined_score", sep=" "),
    "STRING's table": named(
        NAMED.assign(a=NAMED.source, b=NAMED.target, w=AMOUNTS),
        "#node1",
        "node2",
        "node1_id",
        "node2_id",
        "weight",
        sep="\t",
    ),
    "Neo4j": named(EDGES.assign(w=AMOUNTS), ":START_ID", ":END_ID", "weight:float"),
    "money": csv(EDGES.assign(weight=[f"${amount:.2f}" for amount in AMOUNTS])),
    "totals": csv(EDGES.assign(weight=AMOUNTS)) + "Total,,270\n",
    "SNAP with ratings": bare(EDGES.assign(w=AMOUNTS, t=SECONDS)),
    "R": as_r(EDGES.assign(w=AMOUNTS).set_axis(["V1", "V2", "V3"], axis=1)),
}


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize(
    ("edges", "weights"),
    [pytest.param(text, None, id=name) for name, text in UNWEIGHTED.items()]
    + [pytest.param(text, AMOUNTS, id=f"weighted {name}") for name, text in WEIGHTED.items()],
)
def test_edge_lists(edges, weights, has_table, read):
    Path("nodes.csv").write_text(csv(NAMED_NODES if "n29" in edges else NODES))
    with warnings.catch_warnings(action="error"):
        assert_has_the_edges(inspected(edges, "nodes.csv" if has_table else None), weights)


ASKED = {
    "numbered edges": named(EDGES.reset_index(), "edge_id", "person", "knows"),
    "unknown names": named(EDGES.assign(k=KINDS), "who", "whom", "how"),
    "SIF": bare(sif(EDGES), sep="\t"),
    "contacts": bare(EDGES.assign(t=SECONDS)[["t", "source", "target"]], sep="\t"),
}


@pytest.mark.parametrize("edges", ASKED.values(), ids=ASKED)
def test_other_ends_are_those_with_the_nodes_ids_or_else_asked_for(edges, read):
    assert_has_the_edges(read(edges, csv(NODES)))
    with pytest.raises(ValueError, match="name them, as in") as refusal:
        inspected(edges)
    advice = dict(re.findall(r"--data\.(\w+) (\w+)", str(refusal.value)))
    assert_has_the_edges(inspected(edges, **advice, bipartite=False))


@pytest.mark.parametrize("first", [1990, 20200101])
def test_a_third_column_that_could_be_dates_is_asked_about(first, read):
    edges = bare(EDGES.assign(t=(values := first + np.arange(60) % 28)))
    with pytest.raises(ValueError, match=r"--data\.weight_column 3 or --data\.time_column 3"):
        inspected(edges)
    assert_has_the_edges(inspected(edges, time_column=3))
    assert_has_the_edges(inspected(edges, weight_column=3), values)
    assert_has_the_edges(inspected(csv(EDGES.assign(value=values))), values)


@pytest.mark.parametrize(
    "rows",
    [
        [("1", "3", "1")],
        [("a", "b", "2"), ("d", "e", "2")],
        [(str(n % 5 + 1), str(100 + n), str(n % 4 + 1)) for n in range(60)],
        [(str(n % 20), str(100 + n % 25), str(n % 19 + 1)) for n in range(60)],
        [(f"u{n % 9}", str(n % 20), str(n % 19 + 1)) for n in range(60)],
    ],
)
def test_weights_that_coincide_with_ids_stay_weights(rows, read):
    for width in (2, 3):
        data = inspected("".join(",".join(row[:width]) + "\n" for row in rows))
        assert data.node_ids[data.edge_index].T.tolist() == [list(row[:2]) for row in rows]


def test_the_ends_are_the_columns_that_hold_the_ids(read):
    edges = NAMED.assign(note="x", year=2020, sum=AMOUNTS).iloc[:, [2, 3, 0, 4, 1]]
    assert_has_the_edges(read(named(edges, *"pqrst"), csv(NAMED_NODES)))
    assert_has_the_edges(read(bare(edges), csv(NAMED_NODES)))
    both = pd.concat([EDGES + 500, NAMED], axis=1)
    header = "source_key", "target_key", "source_name", "target_name"
    assert_has_the_edges(read(named(both, *header), csv(NAMED_NODES)))


@pytest.mark.parametrize(
    "nodes",
    [
        bare(NODES[["id", "topic"]], sep=" "),
        bare(NAMED_NODES[["id", "topic"]], sep="\t"),
        named(
            NODES.assign(score='say "hi", ok'), "id", "y", "bio", doublequote=False, escapechar="\\"
        ),
        named(NAMED_NODES, "personId:ID(P)", ":LABEL", "score:float"),
        named(NAMED_NODES.assign(i=ORDER + 900), "name", "class", "score", "id"),
        as_r(NODES.rename(columns={"topic": "y"}), quoting=2),
        csv(NODES.rename(columns={"topic": "y"})).replace("\n", "\nno.,,kg\n", 1),
    ],
)
def test_node_tables(nodes, read):
    data = read(csv(NAMED if "n29" in nodes else EDGES), nodes, label_column=None)
    assert_has_the_edges(data)
    assert [data.class_names[label] for label in data.labels] == list(NODES.topic)


def test_the_ids_that_r_writes_as_powers_of_ten(read):
    data = read(
        "source,target\n1e+05,2e+05\n100001,1e+05\n", "id,topic\n100000,a\n100001,a\n200000,b\n"
    )
    assert data.edge_index.tolist() == [[0, 1], [2, 0]]
    assert inspected("1e+05,2\n3,100000\n").num_nodes == 3


@pytest.mark.parametrize("lost", ["#REF!", "1.23457E+11", "1.23456789012345e+17"])
def test_an_id_that_a_spreadsheet_destroyed_is_no_node(lost, read):
    with pytest.raises(ValueError, match=r"line 3: 'target' is .* which a spreadsheet put"):
        inspected(f"source,target\na,b\nb,{lost}\nc,{lost}\n")


def test_a_gap_among_numbered_nodes_is_no_node(read):
    with pytest.raises(ValueError, match="line 62: 'source' is 'NA' among numbers"):
        inspected(csv(EDGES) + "NA,3\n")


def test_the_header_that_pandas_gives_unnamed_columns(read):
    assert_clean(read(csv(EDGES), named(NODES, 0, 1, 2), label_column="1"))


@pytest.mark.parametrize("header", ["user,item", "user_id,item_id", "Customer,Product"])
@pytest.mark.parametrize("row", ["u{},i{}", "user{},item{}", "customer_{},SKU-{}", "C{}0,B{}0"])
def test_a_header_above_ids_that_are_numbered_words(header, row, read):
    rows = [row.format(*pair) for pair in [(1, 2), (3, 4), (3, 5), (6, 4)]]
    ids = set(",".join(rows).split(","))
    for lines in ([header, *rows], rows):
        assert set(inspected("\n".join(lines)).node_ids) == ids


def test_short_text_is_not_decoded_by_guessing(read):
    assert inspected("é,è\nà,ç\n").node_ids.tolist() == ["é", "à", "è", "ç"]


@pytest.mark.parametrize("form", ["parquet", "csv", "bare.csv"])
def test_a_folder_of_parts(form, read):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for number, part in enumerate([EDGES[:25], EDGES[:0], EDGES[25:]]):
        path = Path(f"parts/part-{number:05}.{form}")
        content = (csv if form == "csv" else bare)(part).encode()
        path.write_bytes(part.to_parquet(index=False) if form == "parquet" else content)
    assert_clean(read(Path("parts"), csv(NODES)))


def workbook(hidden=(), **sheets):
    with pd.ExcelWriter("book.xlsx") as book:
        for title, frame in sheets.items():
            frame.to_excel(book, sheet_name=title, index=False)
        for title in hidden:
            book.sheets[title].sheet_state = "hidden"
    return Path("book.xlsx")


@pytest.mark.parametrize("ends", [["source", "target"], ["payer", "payee"]])
def test_sheets_are_known_by_their_headers(ends, read):
    notes, payments = pd.DataFrame({"Read me": ["Made in May"]}), EDGES.set_axis(ends, axis=1)
    book = workbook(["Old"], Notes=notes, Old=payments[:9], Customers=NODES, Payments=payments)
    assert_clean(read(book, book))


def test_a_spreadsheets_errors_are_gaps(read):
    nodes = NODES.assign(city=["Bern", "Chur", "#N/A"] * 10).astype(object)
    nodes.loc[:1, "topic"], nodes.loc[2, "score"] = ["#REF!", "#VALUE!"], "#DIV/0!"
    data = read(csv(EDGES), workbook(Sheet=nodes))
    assert (data.labelled.sum(), data.class_names) == (28, ["arts", "news", "sport"])
    assert any("2 labels such as '#REF!'" in note for note in data.notes)
    assert (data.encoding[0]["marks_gaps"], data.encoding[1]["values"]) == (True, ["Bern", "Chur"])


GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="t" {} attr.name="topic"><default>news</default></key>
<key id="r" for="node" attr.name="rate" attr.type="double"/><key id="p" for="node" attr.name="p"/>
<key id="w" for="edge" attr.name="weight" attr.type="double"><default>2</default></key>
<graph edgedefault="directed"><edge id="e" source="a" target="b"><data key="w">3</data></edge>
<node id="a"><data key="r">1.001</data><data key="p">0,5</data><port name="n"/></node>
<node id="b"><data key="t">art</data><data key="r">1.003</data><data key="p">1,5</data></node>
<node id="c"/><edge id="e" source="b" target="c" directed="false"/></graph></graphml>"""


@pytest.mark.parametrize("domain", ['for="all"', 'for="node"', ""])
def test_graphml_follows_its_specification(domain, read):
    data = read(GRAPHML.format(domain), None, label_column="topic", directed=True)
    assert [data.class_names[label] for label in data.labels] == ["news", "art", "news"]
    assert data.edge_index.tolist() == [[0, 1, 2], [1, 2, 1]]
    assert data.edge_weight.tolist() == [3, 2, 2]
    assert [part["shift"] for part in data.encoding] == pytest.approx([1.002, 1])


def test_the_drawing_of_yed_gives_columns(read):
    shape = '<y:Geometry x="{0}"/><y:NodeLabel>L{1}<y:Model><y:Smart/></y:Model></y:NodeLabel>'
    node = f'<node id="n{{0}}"><data key="d"><y:ShapeNode>{shape}</y:ShapeNode></data></node>'
    nodes = "".join(node.format(number, number % 2) for number in range(4))
    text = f'<graphml xmlns:y="y"><key id="d" yfiles.type="nodegraphics"/><graph>{nodes}'
    data = read(f'{text}<edge source="n0" target="n1"/></graph></graphml>'.encode("utf-16"), None)
    assert (data.class_names, data.encoding[0]["name"]) == (["L0", "L1"], "x")


def test_what_graphml_holds_beside_one_graph_is_refused(read):
    for more, cause in (("<hyperedge/>", "hyperedge"), ("</graph><graph>", "second graph")):
        with pytest.raises(ValueError, match=f"line 8: a {cause}"):
            inspected(GRAPHML.format("").replace('<node id="c"/>', f'<node id="c"/>{more}'))


@pytest.mark.parametrize(
    ("field", "value", "weight"),
    [
        ("real", "2.5D+02", 250),
        ("REAL", "2.5e1 ", 25),
        ("real", "2,5", None),
        ("real", "2.5 7", None),
        ("real", "0x10", None),
        ("integer", "2.5", None),
        ("integer", "2e1", None),
        ("pattern", "2.5", None),
    ],
)
def test_matrix_market_values_are_read_whole(field, value, weight, read):
    text = f"%%MatrixMarket matrix coordinate {field} general\n% D\n3 3 2\n2 1 1\n3 2 {value}"
    if weight is None:
        with pytest.raises(ValueError, match="line 5 is no entry"):
            inspected(text)
    else:
        assert inspected(text).edge_weight.tolist() == [1, weight]


@pytest.mark.parametrize("decimal", [None, ","])
@pytest.mark.parametrize("kind", [float, np.float32, Decimal, "xlsx"])
def test_a_stored_number_is_not_read_again_as_text(kind, decimal, read):
    rates = [(float if kind == "xlsx" else kind)(f"1.{n:02}1") for n in ORDER]
    nodes = NODES.assign(score=rates, price=[f"{n},5" for n in ORDER])
    file = workbook(Sheet=nodes) if kind == "xlsx" else nodes.to_parquet()
    parts = read(csv(EDGES), file, decimal=decimal).encoding
    assert [part["shift"] for part in parts] == pytest.approx([1.146, 15])


def test_parquets_lists_and_records(read):
    columns = {
        "vector": [[n % 5, n % 2] for n in ORDER],
        "tags": [[n % 4, 7][: 1 + n % 2] for n in ORDER],
        "record": [{"a": n} for n in ORDER],
        "blob": [b"\xff"] * 30,
        "ragged": [[0.5] * (n % 3) for n in ORDER],
    }
    file = NODES.assign(**columns).to_parquet()
    data = read(csv(EDGES), file)
    kinds = {part["name"]: part["kind"] for part in data.encoding}
    assert kinds == {
        "score": "number",
        "vector[0]": "number",
        "vector[1]": "number",
        "tags": "text",
    }
    assert data.encoding[-1]["words"] == ["0", "1", "2", "3", "7"]
    assert sum("is left out" in note for note in data.notes) == 3
    assert len(read(csv(EDGES), file, ignore_columns=list(columns)).encoding) == 1


def test_text_that_repeats_counts_in_full_toward_the_limit(read, monkeypatch):
    monkeypatch.setattr("dfnets.io._source.most_bytes", lambda: 200_000)
    long, files = "x" * 10_000, []
    for cell, options in (
        (long, {}),
        ([long], {}),
        ({"a": long}, {}),
        (long, {"use_dictionary": False, "column_encoding": {"score": "DELTA_BYTE_ARRAY"}}),
    ):
        table = pa.Table.from_pandas(NODES.assign(score=[cell] * 30))
        pq.write_table(table, file := io.BytesIO(), **options)
        files.append(file.getvalue())
    with zipfile.ZipFile("long.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
        book.writestr("xl/sharedStrings.xml", f"<sst><si><t>{long}</t></si></sst>")
        book.writestr("xl/worksheets/sheet1.xml", 30 * '<c t="s"><v>0</v></c>')
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", 30 * long)
    graphml = GRAPHML.format("").replace("news", 10 * long).encode()
    for edges in (
        *files,
        Path("long.xlsx"),
        file.getvalue(),
        graphml,
        "a," * 999 + "a" + "\nb,c" * 99,
    ):
        with pytest.raises(ValueError, match="expands to more than"):
            read(edges, None)


USERS = "user_id,item_id\n1,1\n1,2\n2,2\n2,3\n"


@pytest.mark.parametrize(
    "header",
    [
        "user_id,item_id",
        "userId,movieId",
        "user,item",
        "gene_id,pathway_id",
        ":START_ID(User),:END_ID(Movie)",
    ],
)
def test_two_kinds_of_node_are_not_merged_unasked(header, read):
    edges = USERS.replace("user_id,item_id", header)
    if header == "gene_id,pathway_id":
        with pytest.raises(ValueError, match=r"two kinds.*'1'; set --data.bipartite true"):
            inspected(edges)
    else:
        assert inspected(edges).node_ids[2].endswith(":1")
    data = inspected(edges, bipartite=True)
    assert (data.num_nodes, data.edge_index.tolist()) == (5, [[0, 0, 1, 1], [2, 3, 3, 4]])
    assert inspected(edges, bipartite=False).num_nodes == 3
    assert inspected(edges.replace("\n1", "\n7").replace("\n2", "\n8")).num_nodes == 5


@pytest.mark.parametrize(
    "header",
    ["user_id,friend_id", "paper_id,cited_paper_id", "id1,id2", "a,b", "from_city,to_city"],
)
def test_two_roles_are_one_kind(header, read):
    assert inspected(USERS.replace("user_id,item_id", header)).num_nodes == 3


@pytest.mark.parametrize("header", ["buyer,seller", "student,course"])
def test_other_names_above_shared_numbers_need_a_table_of_both_ends(header, read):
    with pytest.raises(ValueError, match=r"--data\.bipartite true"):
        inspected(edges := USERS.replace("user_id,item_id", header))
    with pytest.raises(ValueError, match=r"--data\.bipartite true"):
        read(edges, "id,topic\n1,a\n2,b\n")
    assert read(edges, "id,topic\n1,a\n2,b\n3,a\n").num_nodes == 3


@pytest.mark.parametrize(
    ("nodes", "ids"),
    [
        ("id,topic\n1,a\n2,b\n", ["1", "2", "item_id:1", "item_id:2", "item_id:3"]),
        ("item_id,topic\n1,a\n2,b\n3,a\n", ["1", "2", "3", "user_id:1", "user_id:2"]),
    ],
)
def test_a_node_table_describes_one_of_two_kinds(nodes, ids, read):
    Path("nodes.csv").write_text(nodes)
    assert inspected(USERS, "nodes.csv", bipartite=True).node_ids.tolist() == ids


def test_the_edges_keep_their_other_columns(tmp_path):
    (path := tmp_path / "likes.csv").write_text("user,item,value,when\n1,1,-2,2020-01-05\n1,1,3,\n")
    files = Inputs(options := Plan(graph_columns=True), path)
    graph = files.graph(plan_edges(files, options))
    assert (graph.sides, graph.pairs.tolist()) == ((1, ("user", "item")), [[0, 0], [1, 1]])
    assert graph.weights.tolist() == [-2, 3]
    assert (graph.edges.names, graph.edges.row(0)) == (["value", "when"], ["-2", "2020-01-05"])


def test_files_that_state_two_sides(read):
    assert inspected("% bip unweighted\n1 1\n1 2\n").num_nodes == 3
    scipy.io.mmwrite("wide.mtx", MATRIX[:10])
    with pytest.raises(ValueError, match=r"set --data\.bipartite true"):
        inspected(Path("wide.mtx"))
    data = inspected(Path("wide.mtx"), bipartite=True)
    assert data.node_ids[data.edge_index[:, 0]].tolist() == ["row:1", "column:4"]


def test_an_earlier_run_reads_its_edges_as_it_did(read):
    """The first two releases took any third column for the weight, and kept no plan."""
    Path("edges.csv").write_text(UNWEIGHTED["SNAP with times"])
    Path("nodes.csv").write_text(csv(NODES))
    files = Files("edges.csv", "nodes.csv", label_column="topic", graph_columns=False)
    assert files.dataset.edge_weight is None
    part = {"kind": "number", "name": "score", "shift": 0.0, "scale": 1.0, "marks_gaps": False}
    record = DataRecord(schema=files.data_record().schema | {"encoding": [part]})
    earlier = Files("edges.csv", "nodes.csv").as_trained(record, "predict")
    assert earlier.dataset.edge_weight.tolist() == SECONDS.tolist()


SHUFFLED = NODES.rename(columns={"id": "user"}).assign(rank=ORDER[::-1])
STAR = "".join(f"{n // 10} pp {n}\n" for n in range(3, 30))
# What is read, what the message says, and the options that it advises.
ADVICE = [
    (
        {"edges": named(EDGES.assign(a=EDGES.source, b=EDGES.target), *"pqrs")},
        "--data.source_column",
        {"source_column": "p", "target_column": 2},
    ),
    (
        {"edges": bare(EDGES), "source_column": "from"},
        "no header, so .* 'column 1'",
        {"source_column": "column 1"},
    ),
    ({"edges": csv(EDGES.assign(w=1, value=2))}, "--data.weight_column", {"weight_column": "w"}),
    (
        {"edges": csv(EDGES.assign(weight=[1, None] * 30))},
        "line 3: ''.*--data.use_weights false",
        {"use_weights": False},
    ),
    ({"edges": bare(EDGES.assign(w=-1))}, "--data.use_weights false", {"use_weights": False}),
    ({"edges": csv(EDGES.assign(weight="1,000"))}, "--data.decimal", {"decimal": ","}),
    (
        {"edges": csv(EDGES).encode("utf-16-le"), "nodes": csv(NODES).encode("utf-16-le")},
        "--data.encoding utf-16-le",
        {"encoding": "utf-16-le"},
    ),
    (
        {"nodes": csv(NODES.assign(score="Ѓ")).encode("cp1251")},
        "--data.encoding",
        {"encoding": "cp1251"},
    ),
    ({"nodes": csv(SHUFFLED)}, "'user', 'rank'.*--data.id_column", {"id_column": "user"}),
    (
        {"nodes": csv(NODES), "label_column": None},
        "--data.label_column, one of",
        {"label_column": "topic"},
    ),
    (
        {"nodes": bare(NODES), "label_column": None},
        "--data.label_column, one of 'column 1'",
        {"label_column": 2},
    ),
    (
        {"nodes": named(NODES, "id", "topic", "topic")},
        "give label_column its place, such as 2",
        {"label_column": 2},
    ),
]


@pytest.mark.parametrize(("files", "message", "advice"), ADVICE)
def test_following_the_advice_gives_the_right_graph(files, message, advice, read):
    files = {"edges": csv(EDGES), "nodes": csv(NODES)} | files
    with pytest.raises(ValueError, match=message):
        read(**files)
    assert_clean(data := read(**files | advice))
    assert data.edge_weight is None


def test_the_advice_on_lists_without_a_header(read):
    with pytest.raises(ValueError, match=r"may be SIF.*source_column 1 --data.target_column 3"):
        inspected(STAR)
    assert inspected(STAR, source_column=1, target_column=3).num_nodes == 30
    Path("star.sif").write_text(STAR)
    assert inspected(Path("star.sif")).num_nodes == 30
    with pytest.raises(ValueError, match="SIF with several targets"):
        inspected(bare(sif(EDGES), sep="\t") + "0\tpp\t1\t2\n")
    with pytest.raises(ValueError, match=r"only numbers the rows.*column 2 --data.target_column 3"):
        inspected(EDGES.to_csv(header=False))
    assert_has_the_edges(inspected(EDGES.to_csv(header=False), source_column=2, target_column=3))
    times = UNWEIGHTED["SNAP with times"]
    assert "  time: 'column 3'" in inspected(times).notes
    assert_has_the_edges(inspected(times, weight_column=3), SECONDS)


def test_the_advice_on_headers(read):
    with pytest.raises(ValueError, match=r"--data\.edge_header true"):
        inspected(text := named(NAMED, "wer", "wen"))
    assert_has_the_edges(inspected(text, edge_header=True))
    with pytest.raises(ValueError, match=r"--data\.edge_header"):
        inspected(text := "a,b,w\n" + bare(NAMED.assign(w=1)) + "a,n1,1\n")
    assert inspected(text, edge_header=True).num_nodes == 31


def test_the_advice_on_sheets(read):
    book = workbook(May=EDGES[:9], June=EDGES, People=NODES)
    with pytest.raises(ValueError, match=r"'May', 'June'.*--data\.edge_sheet"):
        read(book, book)
    with pytest.raises(ValueError, match=r"no sheet 'July'.*'May', 'June'"):
        read(book, book, edge_sheet="July")
    assert_clean(read(book, book, edge_sheet="june", node_sheet="People"))


def test_the_advice_on_rows_out_of_order(read):
    nodes = csv(NODES.sort_values("id").drop(columns="id").assign(rank=[f"r{n}" for n in ORDER]))
    with pytest.raises(ValueError, match=r"--data\.ignore_columns"):
        read(csv(EDGES), nodes)
    assert_clean(read(csv(EDGES), nodes, ignore_columns="rank"))


def test_the_advice_on_ends_that_join_few_nodes(read):
    edges = EDGES.set_axis(["p", "q"], axis=1).assign(source=0, target=1)
    with pytest.raises(ValueError, match=r"mostly repeat.*--data\.source_column"):
        read(csv(edges), csv(NODES))
    assert_clean(read(csv(edges), csv(NODES), source_column="p", target_column="q"))


def test_the_advice_on_unknown_nodes(read):
    with pytest.raises(ValueError, match=r"--data\.add_unknown_nodes true"):
        read(csv(EDGES), csv(NODES[:20]))
    assert_has_the_edges(read(csv(EDGES), csv(NODES[:20]), add_unknown_nodes=True))


def test_the_advice_on_labels_and_leaks(read):
    nodes = csv(NODES.assign(topic=["0.5", "1.5", "2.5", "low", "high"] * 6))
    with pytest.raises(ValueError, match=r"--data\.task multiclass"):
        read(csv(EDGES), nodes)
    assert read(csv(EDGES), nodes, task="multiclass").num_classes == 5
    nodes = csv(NODES.assign(code=ORDER % 3))
    with pytest.raises(ValueError, match=r"'code' gives the label away.*--data\.ignore_columns"):
        read(csv(EDGES), nodes)
    with warnings.catch_warnings(action="error"):
        assert read(csv(EDGES), nodes, ignore_columns="code").features.shape == (30, 1)


def test_one_pipe_may_hold_both_tables(read, piped):
    pipe = piped(workbook(Nodes=NODES, Edges=EDGES).read_bytes())
    assert_clean(read(pipe, pipe))
