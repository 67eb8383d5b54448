"""Learning five responses from 50 images on a grid (He et al. 2021), with 11 coefficients.

The polynomials get their exact least-squares optimum; the feedback filter is trained by L-BFGS,
which stops in local minima, so the best of four attempts counts.
"""

import itertools

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebinterpolate
from torch import Tensor

import dfnets
from benchmarks.common import print_header, print_row
from dfnets.data import data_root
from dfnets.filters import Filter, LearnableFilter

ORDER = 5
ATTEMPTS = list(itertools.product((3, 4), (0, 1)))  # steps and seed
RESPONSES = {
    "low": lambda f: np.exp(-10 * f**2),
    "high": lambda f: 1 - np.exp(-10 * f**2),
    "band": lambda f: np.exp(-10 * (f - 1) ** 2),
    "band-stop": lambda f: 1 - np.exp(-10 * (f - 1) ** 2),
    "comb": lambda f: np.abs(np.sin(np.pi * f)),
}


def main() -> None:
    with np.load(data_root() / "signals" / "grid2d.npz") as data:
        operator = dfnets.laplacian(data["edge_index"], self_loops=False)
        x, mask = torch.from_numpy(data["signals"]), torch.from_numpy(data["mask"])

    def filtered(feedback: object, feedforward: object, steps: int = 1) -> Tensor:
        return dfnets.feedback_filter(
            operator, x, feedback, feedforward, steps=steps, basis="chebyshev"
        )[mask]

    def learn(wanted: Tensor, steps: int, seed: int) -> tuple[float, int]:
        feedback = np.random.default_rng(seed).uniform(-1, 1, ORDER) * 0.9 / ORDER
        learned = LearnableFilter(Filter(feedback, [1] + [0] * ORDER, basis="chebyshev")).double()

        def log_error() -> Tensor:
            learned.zero_grad()
            loss = (filtered(*learned.coefficients(), steps) - wanted).square().sum().log()
            loss.backward()
            return loss.detach()

        options = {"max_iter": 120, "history_size": 15, "line_search_fn": "strong_wolfe"}
        torch.optim.LBFGS(learned.parameters(), **options).step(log_error)
        return log_error().exp().item() / x.shape[1], ORDER + ORDER * steps

    degrees = range(ORDER + ORDER * max(ATTEMPTS)[0] + 1)
    basis = torch.linalg.qr(
        torch.stack([filtered([], np.eye(k + 1)[k]).flatten() for k in degrees], 1)
    ).Q
    print("Squared error in the mask, for an image on average.\n")
    print_header(
        "response",
        "feedback",
        "its products",
        "Chebyshev, 10 products",
        "ratio",
        "Chebyshev, equal products",
    )
    for name, response in RESPONSES.items():
        degree = 2000 if name == "comb" else 100  # converged far below the errors compared
        wanted = filtered([], chebinterpolate(lambda c, r=response: r(c + 1), degree))
        (ours, products), flat = (
            min(learn(wanted, *attempt) for attempt in ATTEMPTS),
            wanted.flatten(),
        )
        as_many, as_long = (
            (flat - part @ (part.T @ flat)).square().sum().item() / x.shape[1]
            for part in (basis[:, : 2 * ORDER + 1], basis[:, : products + 1])
        )
        print_row([name, ours, products, as_many, as_many / ours, as_long])


if __name__ == "__main__":
    main()
