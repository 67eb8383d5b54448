import numpy as np
from scipy.sparse import csr_array


def tastes(users=150, items=120, each=9, groups=6, seed=0):
    """Each user has a few items, most of them from one group, with counts that mean nothing."""
    random = np.random.default_rng(seed)
    user = np.arange(users).repeat(each)
    group = np.where(random.random(len(user)) < 0.9, user, random.integers(99, size=len(user)))
    item = random.integers(items // groups, size=len(user)) * groups + group % groups
    return csr_array((random.integers(1, 9, len(user)).astype(float), (user, item)), (users, items))


def dense_scores(matrix, filter, rows=None, bipartite=True):
    """The formula in `ItemFilter`'s docstring, in float64, with -inf for what a user has."""
    weigh = {"ones": np.sign, "log": np.log1p, "linear": np.array}[filter.weighting]
    w, rows = (weigh(each.toarray()) for each in (matrix, matrix if rows is None else rows))
    w, rows = w / (unit := w[w > 0].mean()), rows / unit
    of_users, of_items = w.sum(1).clip(1e-6), w.sum(0).clip(1e-6)
    hop = w * of_items**-filter.item_exponent
    if bipartite:
        hop = (w.T * of_users**-filter.user_exponent) @ hop
    hop /= abs(np.linalg.eigvals(hop)).max()
    series = sum(c * np.linalg.matrix_power(hop, j) for j, c in enumerate(filter.coefficients, 1))
    return np.where(rows > 0, -np.inf, rows @ series.T * of_items**filter.popularity_exponent)
