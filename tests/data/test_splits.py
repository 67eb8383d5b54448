import numpy as np
import pytest

from dfnets.data import Heterophilous, Planetoid


def test_the_authors_nodes(real_data):
    split = Planetoid(root=str(real_data), split="authors").dataset.split
    assert [(part[0], part[-1], len(part)) for part in split] == [
        (0, 139, 140),
        (140, 999, 860),
        (1000, 1999, 1000),
    ]


def test_few_labels_cover_every_class_and_vary_with_the_seed(real_data):
    first, second = (
        Planetoid(root=str(real_data), label_rate=0.005, split_seed=s).dataset for s in (0, 1)
    )
    assert np.bincount(first.labels[first.split.train]).tolist() == [2] * 7
    assert set(first.split.train) != set(second.split.train)


@pytest.mark.parametrize(
    ("name", "nodes", "features", "classes"),
    [
        ("minesweeper", 10_000, 7, 2),
        ("tolokers", 11_758, 10, 2),
        ("chameleon_filtered", 890, 2325, 5),
        ("squirrel_filtered", 2223, 2089, 5),
        ("actor", 7600, 932, 5),
    ],
)
def test_the_heterophilous_graphs(name, nodes, features, classes, real_data):
    first, last = (Heterophilous(name, split, str(real_data)) for split in (0, 9))
    assert (first.dataset.num_nodes, first.num_features, first.num_classes) == (
        nodes,
        features,
        classes,
    )
    assert set(first.dataset.split.test) != set(last.dataset.split.test)
    with pytest.raises(ValueError, match="split must be below 10"):
        Heterophilous(name, 10, str(real_data)).batch("train")
