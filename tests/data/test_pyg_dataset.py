import json

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import CSVLogger
from torch_geometric.data import Data, HeteroData
from torch_geometric.datasets import KarateClub
from torch_geometric.transforms import RandomLinkSplit, ToSparseTensor

from dfnets.cli import main
from dfnets.data import Arrays, GraphDataModule, HeldOutEdges, NodeDataset, PyGDataset, Split
from dfnets.training import NodePredictor

NODES = torch.arange(30)
RING = torch.stack([NODES, NODES.roll(1)])


class Graphs(torch.utils.data.Dataset):
    def __init__(self, *graphs):
        self.graphs = graphs

    def __len__(self):
        return len(self.graphs)

    def __getitem__(self, place):
        return self.graphs[place]


class LikeOgb(Graphs):
    task_type = "multiclass classification"

    def get_idx_split(self):
        return {"train": NODES[:12], "valid": NODES[12:18], "test": NODES[18:27]}


def ring(**more):
    return Data(**{"x": torch.eye(30), "edge_index": RING, "y": NODES % 3} | more)


def parts(data):
    return [part.tolist() for part in data.dataset.split]


def test_masks_give_the_split_and_the_seed_picks_among_several():
    turns = (NODES[:, None] // 3 + torch.arange(2)) % 2 == 0
    early = NODES < 24
    masks = {"train_mask": turns & early[:, None], "val_mask": ~turns & early[:, None]}
    dataset = Graphs(ring(**masks, test_mask=~early))
    first, second = (parts(PyGDataset(dataset, split_seed=seed)) for seed in (0, 1))
    assert first[0][:4] == [0, 1, 2, 6]
    assert first == [second[1], second[0], list(range(24, 30))]
    assert list(map(len, parts(PyGDataset(dataset, use_stored_split=False)))) == [18, 6, 6]


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_ogbs_split_and_column_of_classes(dtype):
    labels = (NODES % 3)[:, None].to(dtype)
    labels[27:] = torch.nan if dtype.is_floating_point else -1
    data = PyGDataset(LikeOgb(ring(y=labels)))
    assert (data.task, data.num_classes) == ("multiclass", 3)
    assert parts(data) == [list(range(12)), list(range(12, 18)), list(range(18, 27))]


@pytest.mark.parametrize("directed", [False, True])
def test_weights_and_a_sparse_adjacency_give_the_same_graph(directed):
    graph = ring(edge_weight=NODES + 1.0)
    listed, sparse = (
        PyGDataset(Graphs(each), directed=directed).prepared_graph().edges()
        for each in (graph, ToSparseTensor(layout=torch.sparse_csr)(graph.clone()))
    )
    torch.testing.assert_close(listed, sparse)
    assert listed[1].max() == 30


def test_a_training_mask_alone_leaves_the_other_nodes_to_validate_and_test():
    dataset = KarateClub()
    train, val, test = parts(PyGDataset(dataset))
    assert train == dataset[0].train_mask.nonzero()[:, 0].tolist()
    assert sorted(train + val + test) == list(range(34))
    assert min(len(val), len(test)) > 10


@pytest.mark.parametrize(
    ("dataset", "said"),
    [
        (Graphs(ring(), ring()), "has 2 graphs"),
        (Graphs(HeteroData()), "to_homogeneous"),
        (Graphs(Data(torch.eye(3))), "no edge_index"),
        (Graphs(ring(y=None)), "labels is missing"),
        (ring(), "give that to Arrays"),
    ],
)
def test_what_is_no_labelled_graph_is_refused(dataset, said):
    with pytest.raises((ValueError, TypeError), match=said):
        PyGDataset(dataset).describe()


def test_a_config_names_the_dataset_and_a_checkpoint_does_not(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    karate = {"class_path": "torch_geometric.datasets.KarateClub"}
    data = {"class_path": "dfnets.data.PyGDataset", "init_args": {"dataset": karate}}
    config = json.dumps({"data": data, "trainer": {"default_root_dir": "run", "max_epochs": 3}})
    assert main(["fit", "--config", config, "--compare=false"]) == 0
    own = "--config=run/config.yaml"
    assert main(["fit", own, "--ckpt_path=run/last.ckpt", "--trainer.max_epochs=20"]) == 0
    for command in ("test", "predict"):
        assert main([command, "--ckpt_path=run/best.ckpt"]) == 1
        assert "add --config run/config.yaml" in capsys.readouterr().err
        assert main([command, own, "--ckpt_path=run/best.ckpt"]) == 0
    is_right = pd.read_csv("predictions.csv").prediction == KarateClub()[0].y.numpy()
    reported = json.loads((tmp_path / "run/metrics.json").read_text())["test_accuracy"]
    assert is_right[PyGDataset(KarateClub()).dataset.split.test].mean() == pytest.approx(reported)
    assert "no label" not in capsys.readouterr().out


@pytest.mark.parametrize("wrap", [lambda x: x.requires_grad_(), torch.Tensor.to_sparse_csr])
def test_a_node_dataset_takes_tensors_and_masks(wrap):
    class Own(GraphDataModule):
        def read(self):
            split = Split(NODES < 10, NODES[10:20], NODES >= 20)
            return NodeDataset(RING, wrap(torch.eye(30)), NODES % 3, 3, split, NODES + 1.0)

    data = Own()
    assert parts(data) == np.arange(30).reshape(3, 10).tolist()
    assert torch.equal(data.batch("val").features.to_dense(), torch.eye(30))
    assert data.data_record().schema["class_names"] == ["0", "1", "2"]
    assert "10 train, 10 val, 10 test" in data.describe()


def test_it_trains_beside_a_logger(tmp_path):
    trainer = Trainer(
        max_epochs=1, accelerator="cpu", enable_checkpointing=False, logger=CSVLogger(tmp_path)
    )
    trainer.fit(NodePredictor(30, 3), PyGDataset(Graphs(ring())))
    assert trainer.current_epoch == 1


def test_nodes_that_a_mask_holds_out_never_train():
    train, val, test = parts(PyGDataset(Graphs(ring(test_mask=NODES >= 20))))
    assert (sorted(train + val), test) == (list(range(20)), list(range(20, 30)))
    graph = ring(train_mask=NODES < 10, valid_mask=NODES >= 20)
    assert parts(PyGDataset(Graphs(graph))) == [list(range(10)), list(range(20, 30)), []]
    several = ring(train_mask=torch.stack([NODES < 10, NODES >= 20], 1))
    train, val, test = parts(PyGDataset(Graphs(several), split_seed=1))
    assert (train, len(val), len(test)) == (list(range(20, 30)), 10, 10)


def test_a_copy_of_the_label_is_refused_until_it_is_trusted():
    dataset = Graphs(ring(x=torch.stack([NODES % 2, NODES % 3], 1).float()))
    with pytest.raises(ValueError, match=r"set trusted_columns to \[1\]"):
        PyGDataset(dataset).describe()
    assert PyGDataset(dataset, trusted_columns=[1]).num_features == 2
    with pytest.raises(ValueError, match=r"set trusted_columns to \[1\]"):
        Arrays(dataset[0]).describe()
    assert Arrays(dataset[0], trusted_columns=[1]).num_features == 2


def test_what_the_graph_holds_besides_is_named():
    assert "ignored: 'edge_attr'" in PyGDataset(Graphs(ring(edge_attr=NODES))).describe()


def test_links_keep_isolated_nodes_and_hold_out_the_latest_edges():
    data = HeldOutEdges(PyGDataset(Graphs(Data(edge_index=RING, time=NODES, num_nodes=40))))
    assert data.dataset.num_nodes == 40
    assert data.link_graph().times[data.edge_split().test].min() == 24
    with pytest.raises(ValueError, match="omit that transform"):
        PyGDataset(KarateClub(transform=RandomLinkSplit()))
