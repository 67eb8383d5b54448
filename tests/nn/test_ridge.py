import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

import dfnets
from dfnets.nn import FilteredRidge
from tests.support import random_edges


@pytest.mark.parametrize("idf", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("directed", [False, True])
def test_it_is_scikit_learns_ridge_on_the_filtered_rows(idf, sparse, directed):
    x = (torch.rand(300, 12) * (torch.rand(300, 12) < 0.4)).double()
    x[::7] = 0
    operator = dfnets.laplacian(random_edges(300, 900), num_nodes=300, directed=directed)
    nodes, labels = torch.randperm(300)[:150], torch.arange(150) % 3
    model = FilteredRidge(12, 3, steps=3, ridge=0.5, idf=idf).double()
    features = dfnets.SparseFeatures(x.to_sparse()) if sparse else x
    with torch.no_grad():
        model.solve(features, operator, nodes, labels)

    rarity = TfidfTransformer().fit(x[x.any(1)].numpy()).idf_ if idf else 1
    rows = normalize(model.filter.apply(operator, x, 3).numpy() * rarity)
    solved = Ridge(0.5, fit_intercept=False).fit(rows[nodes], np.eye(3)[labels])
    found = normalize(model(features, operator).detach().numpy())
    assert found == pytest.approx(normalize(solved.predict(rows)), abs=1e-6)


@pytest.mark.parametrize(
    ("count", "label", "said"), [(5001, 0, "5,000"), (0, 0, "1 to"), (2, 3, "from 0 to 2")]
)
def test_bad_labels_are_refused(count, label, said):
    nodes = torch.zeros(count).long()
    with pytest.raises(ValueError, match=said):
        FilteredRidge(2, 3).solve(torch.ones(4, 2), random_edges(4, 5), nodes, nodes + label)
