"""Learning five responses from 50 images on a grid (He et al. 2021), with 11 coefficients.

The polynomials get their exact least-squares optimum; the feedback filter is trained by L-BFGS.
"""

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebinterpolate
from torch import Tensor

import dfnets
from benchmarks.common import print_header, print_row
from dfnets.data import data_root
from dfnets.filters import Filter, LearnableFilter

ORDER, STEPS = 5, 10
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

    products = ORDER + ORDER * STEPS
    terms = torch.stack([filtered([], np.eye(k + 1)[k]).flatten() for k in range(products + 1)], 1)
    basis = torch.linalg.qr(terms).Q
    print("Squared error in the mask, for an image on average.\n")
    print_header(
        "response",
        f"feedback, {products} products",
        "Chebyshev, 10",
        "ratio",
        f"Chebyshev, {products}",
    )
    for name, response in RESPONSES.items():
        degree = 2000 if name == "comb" else 100  # converged far below the errors compared
        wanted = filtered([], chebinterpolate(lambda c, r=response: r(c + 1), degree))
        learned = LearnableFilter(
            Filter([0] * ORDER, [1] + [0] * ORDER, basis="chebyshev")
        ).double()
        optimizer = torch.optim.LBFGS(
            learned.parameters(), max_iter=150, line_search_fn="strong_wolfe"
        )

        def log_error(learned=learned, wanted=wanted) -> Tensor:
            learned.zero_grad()
            loss = (
                (filtered(*learned.coefficients(), STEPS) - wanted).square().sum() / x.shape[1]
            ).log()
            loss.backward()
            return loss.detach()

        optimizer.step(log_error)
        ours, flat = log_error().exp().item(), wanted.flatten()
        equal, longer = (
            (flat - part @ (part.T @ flat)).square().sum().item() / x.shape[1]
            for part in (basis[:, : 2 * ORDER + 1], basis)
        )
        print_row([name, ours, equal, equal / ours, longer])


if __name__ == "__main__":
    main()
