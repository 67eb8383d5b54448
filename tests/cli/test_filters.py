import gzip
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

import dfnets
from dfnets.cli import main
from dfnets.filters import first_order_filter, low_pass
from tests.support import P3

SIGNAL = np.array([[1.5, 0], [0, -2], [4, 0.25]])
MATRIX = scipy.sparse.coo_array(([0.5, 2.0], P3), shape=(3, 3))
FILTER = [
    "filter",
    "--filter=f.json",
    "--graph=graph.csv",
    "--signal=signal.csv",
    "--output=out.npy",
]


@pytest.fixture
def expected():
    first_order_filter().save("f.json")
    Path("graph.csv").write_text("source,target,weight\n0,1,0.5\n1,2,2\n")
    Path("signal.csv").write_text("a,b\n1.5,0\n0,-2\n4,0.25\n")
    limit = first_order_filter().apply(
        dfnets.laplacian(MATRIX), torch.tensor(SIGNAL), tolerance=1e-9
    )
    return pytest.approx(limit.numpy(), abs=1e-5)


def test_design_prints_saves_and_plots(capsys):
    files = ["--output=f.json", "--plot=f.png"]
    assert main(["design", "low_pass", "--cutoff=0.8", "--transition=0.2", *files]) == 0
    designed, printed = dfnets.design_filter(low_pass(0.8, transition=0.2)), capsys.readouterr().out
    assert dfnets.Filter.load("f.json") == designed
    for shown in (
        f"{designed.feedback[0]:.6g}",
        f"{designed.error:.4g}",
        f" {designed.steps_needed()} ",
    ):
        assert shown in printed
    assert matplotlib.image.imread("f.png").std() > 0


def test_design_names_a_setting_that_does_not_apply(refused):
    assert "cutoff" in refused("design", "heat", "--cutoff=1")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("graph.csv", b"# SNAP style\n0\t1\t0.5\n1\t2\t2\n"),
        ("graph.csv", b"from,to,kind,weight\n0,1,road,0.5\n1,2,,2\n"),
        ("graph.csv", b"source,target,value\n0,1,0.5\n1,2,2\n"),
        ("graph.csv", b"#made today\n0,1,0.5\n%and so on\n1,2,2\n"),
        ("graph.csv", b"a,b,strength\n0,1,0.5\n1,2,2\n"),
        ("graph.csv", gzip.compress(b"0 1 0.5\n1  2 2")),
        (
            "graph.csv",
            "My edges\r\n\r\nWeight;Target;Source\r\n0,5;1;0\r\n2;2;1\r\n;;\r\n".encode("utf-16"),
        ),
        ("signal.csv", "\ufefftempérature,b\n1.5,0\n0,-2\n4,0.25\n".encode()),
        ("signal.csv", "température;b\r1,5;0\r0;-2\r4;0,25\r".encode("cp1252")),
        ("signal.csv", b"a,id,b\n4,2,0.25\n1.5,0,0\n0,1,-2\n"),
        ("signal.csv", b",0,1\n0,1.5,0\n1,0,-2\n2,4,0.25\n"),
    ],
)
def test_files_as_people_save_them(name, content, expected):
    Path(name).write_bytes(content)
    assert main(FILTER) == 0
    assert np.load("out.npy") == expected


def test_the_graph_and_the_signal_may_come_from_pipes(expected, piped):
    pipes = [f"--{name}={piped(Path(f'{name}.csv').read_bytes())}" for name in ("graph", "signal")]
    assert main([*FILTER, *pipes]) == 0
    assert np.load("out.npy") == expected


@pytest.mark.parametrize("graph", ["sparse.npz", "listed.npz", "graph.mtx"])
def test_binary_and_matrix_files(graph, expected):
    scipy.sparse.save_npz("sparse.npz", MATRIX.tocsr())
    np.savez("listed.npz", edge_index=P3, edge_weight=MATRIX.data)
    scipy.io.mmwrite("graph.mtx", MATRIX)
    np.save("signal.npy", SIGNAL)
    assert main([*FILTER, f"--graph={graph}", "--signal=signal.npy", "--output=out.csv"]) == 0
    assert np.loadtxt("out.csv", delimiter=",") == expected


@pytest.mark.usefixtures("expected")
def test_column_names_stay_text():
    Path("signal.csv").write_text("id,=SUM(A1)\n0,1\n1,2\n2,3\n")
    assert main([*FILTER, "--output=out.csv", "--steps=0"]) == 0
    assert Path("out.csv").read_text() == "id,'=SUM(A1)\n0,1.0\n1,2.0\n2,3.0\n"


@pytest.mark.usefixtures("expected")
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("graph.csv", "0,1\n1,1000000000000\n", "line 2: there is no node '1000000000000'"),
        ("graph.csv", "0,1.5\n", "line 1: there is no node '1.5'"),
        ("graph.csv", "0,1,1\n1,2,-3\n", "line 2: the weight -3 is negative"),
        ("graph.csv", "a,b\nb,c\n", "unless it has a column named id"),
        ("graph.csv", "0,one\n1,2\n", "line 1: there is no node 'one'"),
        ("signal.csv", "nan\n2\n3\n4\n", "line 1: 'nan' is not a finite number"),
        ("signal.csv", "1;1,234\n2;0\n3;0\n", "could be read in two ways"),
        ("signal.csv", "x\n1,5\n2,5\n3,5\n", "use decimal points"),
        ("signal.csv", "1,2\n3\n4,5\n", "line 2: '' is not a finite number"),
        ("signal.csv", "", "no rows"),
        ("signal.csv", "a,b\n,0\n0,1\n1,1\n2,1\n", "line 2: ''"),
        ("signal.csv", "id,a,b\n0,1,\n1,2,\n2,3,\n", "as 'b' needs"),
        ("signal.csv", "1\n#N/A\n2\n3\n", "line 2: '#N/A'"),
    ],
)
def test_bad_files_are_named(name, content, message, refused):
    Path(name).write_text(content)
    said = refused(*FILTER)
    assert name in said
    assert message in said
    assert not Path("out.npy").exists()


@pytest.mark.usefixtures("expected")
def test_an_input_is_never_overwritten(refused):
    assert "would overwrite" in refused(*FILTER, "--output=signal.csv")


def test_named_nodes_and_gaps_are_read_as_fit_reads_them(capsys, refused):
    Path("graph.csv").write_text("from,to,weight\nBrest,007,1\n007,Lorient,3\nLorient,Vannes,1\n")
    Path("signal.csv").write_text("station;heat\nLorient;5,0\n007;NA\nBrest;1\n")
    files = ["filter", "--graph=graph.csv", "--signal=signal.csv", "--output=out.csv"]
    first_order_filter().save("f.json")
    assert "line 3: 'NA'" in (said := refused(*files, "--filter=f.json"))
    assert "--fill" in said
    assert main([*files, "--fill"]) == 0
    assert "Filled 2 gaps" in capsys.readouterr().out
    rows = dict(line.split(",") for line in Path("out.csv").read_text().split()[1:])
    filled = {"Lorient": 5, "007": 4, "Brest": 1, "Vannes": 5}
    assert {name: float(value) for name, value in rows.items()} == pytest.approx(filled, abs=1e-4)


def test_a_part_with_no_known_value_is_named(refused):
    Path("graph.csv").write_text("from,to\nBrest,Vannes\nBastia,Corte\n")
    Path("signal.csv").write_text("id,heat\nBrest,1\nVannes,\nCorte,\n")
    said = refused("filter", "--fill", *FILTER[2:])
    assert "the node 'Corte' is in a part of the graph with no known value" in said


def test_guarded_ids_are_counted_and_can_be_had_as_they_are(capsys):
    Path("graph.csv").write_text("from,to\n@a,@b\n")
    Path("signal.csv").write_text("id,heat\n@a,1\n@b,\n")
    command = ["filter", "--fill", *FILTER[2:], "--output=out.csv"]
    assert main(command) == 0
    assert "2 cells got a leading apostrophe" in capsys.readouterr().out
    assert main([*command, "--verbatim"]) == 0
    assert [line[:3] for line in Path("out.csv").read_text().split()] == ["id,", "@a,", "@b,"]


def test_a_column_that_numbers_the_nodes_is_no_signal(refused):
    Path("graph.csv").write_text("0,1\n1,2\n2,3\n")
    Path("signal.csv").write_text("station,heat\n3,6\n0,0\n2,\n1,2\n")
    command = ["filter", "--fill", *FILTER[2:]]
    assert "'station' numbers the nodes" in refused(*command)
    assert main([*command, "--data.id_column=station"]) == 0
    assert np.load("out.npy").ravel() == pytest.approx([0, 2, 4, 6], abs=1e-4)
    Path("graph.csv").write_text("10,11\n11,12\n12,13\n")
    Path("signal.csv").write_text("station,heat\n13,6\n10,0\n12,\n11,2\n")
    assert main(command) == 0
    assert np.load("out.npy").ravel() == pytest.approx([6, 0, 4, 2], abs=1e-4)
