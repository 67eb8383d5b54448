import copy

import numpy as np
import psutil
import pytest
import torch

import dfnets.data._prepared
from dfnets.data import Arrays, PowerLaw
from dfnets.nn import PrefilteredNet
from dfnets.training._feedings import filtered_features

CPU = torch.device("cpu")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DFNETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def matrix(data=None):
    return (data or PowerLaw(200, 900)).batch("train").operator.to_scipy().toarray()


def test_a_prepared_graph_is_mapped_and_not_built_again(folder, monkeypatch):
    first = matrix()
    monkeypatch.setattr(dfnets.data._prepared, "laplacian", lambda *_, **__: pytest.fail("built"))
    data = PowerLaw(200, 900)
    assert (matrix(data) == first).all()
    with open("/proc/self/maps") as maps:
        assert str(folder) in maps.read()


def test_any_change_to_the_graph_gets_an_entry_of_its_own(folder):
    graph = {"graph": [[0, 1], [1, 2]], "features": np.eye(4), "labels": [0, 1, 0, 1]}
    changes = [{}, {"graph": [[0, 1], [1, 3]]}, {"edge_weight": [1, 2]}, {"self_loops": False}]
    assert len({matrix(Arrays(**graph | change)).tobytes() for change in changes}) == 4


@pytest.mark.parametrize(
    "spoil", [lambda b: b[:-500], lambda b: b"", lambda b: b[:9000] + b"oops" + b[9004:]]
)
def test_a_damaged_entry_is_made_again(spoil, folder):
    first = matrix()
    [path] = folder.glob("*.pt")
    whole = path.read_bytes()
    path.write_bytes(spoil(whole))
    with pytest.warns(UserWarning, match="damaged"):
        assert (matrix() == first).all()
    assert path.stat().st_size == len(whole)


def test_without_a_cache_a_graph_is_kept_in_memory_but_filtered_features_are_not(folder):
    folder.touch()
    with pytest.warns(UserWarning, match="Going on without it"):
        assert matrix().any()
    with pytest.raises(OSError, match="set DFNETS_CACHE"):
        filtered_features(PowerLaw(200, 900).prepared_graph(), PrefilteredNet(16, [4], 8), CPU)


def test_features_filtered_in_blocks_on_disk_give_the_whole_models_outputs(folder, monkeypatch):
    monkeypatch.setattr("dfnets.training._feedings._BLOCK_BYTES", 1)
    data = PowerLaw(200, 900, features=40)
    batch = data.batch("val")
    for steps in (2, 3):
        network = PrefilteredNet(40, [8], 8, steps=steps).eval()
        expected = network(batch.features, batch.operator, nodes=batch.nodes)
        torch.testing.assert_close(
            filtered_features(data.prepared_graph(), network, CPU).outputs(network, batch.nodes),
            expected,
        )
    assert len(list(folder.glob("features*.pt"))) == 6


def test_the_generated_graph_has_its_homophily_and_power_law():
    data = PowerLaw(50_000, 500_000, classes=4, homophily=0.6).dataset
    first, second = data.labels[data.edge_index]
    assert np.mean(first == second) == pytest.approx(0.6 + 0.4 / 4, abs=0.01)
    degrees = np.bincount(data.edge_index.ravel())
    assert 1 + 1 / np.log(degrees[degrees >= 50] / 49.5).mean() == pytest.approx(2.5, abs=0.1)
    assert (
        PowerLaw(50_000, 500_000, classes=4, homophily=0.6).dataset.edge_index == data.edge_index
    ).all()


def test_a_graph_beyond_the_memory_is_not_generated():
    with pytest.raises(MemoryError, match="GiB"):
        PowerLaw(100, 10**15).read()


def test_the_generated_split_is_blind_to_degrees():
    data = PowerLaw().dataset
    degrees = np.bincount(data.edge_index.ravel())
    assert np.ptp([np.median(degrees[part]) for part in data.split]) <= 1


def test_a_large_edge_list_leaves_memory_once_the_operator_is_built(folder, monkeypatch):
    expected = PowerLaw(2000, 90_000).dataset.edge_index
    monkeypatch.setattr(dfnets.data._prepared, "_LEAST_BYTES", 1000)
    data = PowerLaw(2000, 90_000)
    data.batch("train")
    maps = psutil.Process().memory_maps()
    [edges] = [m for m in maps if m.path.startswith(str(folder)) and not m.path.endswith(".pt")]
    assert (edges.size >= expected.nbytes, edges.rss) == (True, 0)
    assert np.array_equal(data.dataset.edge_index, expected)
    assert np.array_equal(copy.deepcopy(data.dataset).edge_index, expected)
