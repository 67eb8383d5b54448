"""Heat diffusion, six wavelets and inpainting, to a relative error of 1e-5.

Everyone gets float32 arrays and the combinatorial Laplacian, built beforehand. The others get the
loosest setting that reaches the error, found with the answer in hand; scipy gets a float32 matrix.
dfnets gets only the tolerance. Its banks are made beforehand, as PyGSP's filters are.
"""

import itertools
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pygsp
import scipy.sparse
import scipy.sparse.linalg

import dfnets
from benchmarks.common import Options, Rows, load_operator, race
from dfnets import filters

TOLERANCE = 1e-5
HEAT_SCALE = 10  # PyGSP's default: exp(-10 f / lambda_max)
KNOWN_SHARE = 0.5
Contenders = dict[str, Callable[[], np.ndarray]]


def error_of(found: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(found.reshape(exact.shape) - exact) / np.linalg.norm(exact))


def loosest(run: Callable, settings: Iterable, x: np.ndarray, exact: np.ndarray) -> Callable:
    """The first setting that suffices for the first signal."""
    first = next(s for s in settings if error_of(run(s, x[:, :1]), exact[..., :1]) <= TOLERANCE)
    return partial(run, first, x)


class Problem:
    def __init__(self, name: str) -> None:
        matrix = load_operator(name).to_scipy()
        adjacency = scipy.sparse.csr_matrix(scipy.sparse.triu(matrix, 1) != 0, dtype=np.float64)
        self.graph = pygsp.graphs.Graph(adjacency + adjacency.T)
        self.operator = dfnets.laplacian(self.graph, normalization=None)
        self.highest = self.graph._lmax = self.operator.lambda_max
        self.single = self.graph.L.astype(np.float32)

    def by_pygsp(
        self, responses: Callable, count: int, x: np.ndarray, exact: np.ndarray
    ) -> Callable:
        kernels = [lambda f, k=k: responses(f)[k] for k in range(count)]
        bank = pygsp.filters.Filter(self.graph, kernels)

        def run(order: int, signals: np.ndarray) -> np.ndarray:
            return np.moveaxis(bank.filter(signals, order=order).reshape(*signals.shape, -1), -1, 0)

        return loosest(run, range(4, 400), x, exact)

    def heat(self, x: np.ndarray) -> tuple[np.ndarray, Contenders]:
        time = HEAT_SCALE / self.highest
        exact = scipy.sparse.linalg.expm_multiply(-time * self.graph.L, x.astype(np.float64))
        # The result is smaller than x, of which the tolerance is a share.
        share = TOLERANCE * np.linalg.norm(exact) / np.linalg.norm(x)
        bank = filters.FilterBank([filters.heat(time)], lambda_max=self.operator, tolerance=share)
        return exact, {
            "dfnets": partial(bank.apply, self.operator, x),
            "PyGSP": self.by_pygsp(lambda f: [np.exp(-time * f)], 1, x, exact[None]),
            "scipy": partial(scipy.sparse.linalg.expm_multiply, -np.float32(time) * self.single, x),
        }

    def wavelets(self, x: np.ndarray) -> tuple[np.ndarray, Contenders]:
        precise = filters.wavelet_frame(lambda_max=self.operator, tolerance=1e-10)
        exact = precise.apply(self.operator, x.astype(np.float64))
        frame = filters.wavelet_frame(lambda_max=self.operator, tolerance=TOLERANCE)
        return exact, {
            "dfnets": partial(frame.apply, self.operator, x),
            "PyGSP": self.by_pygsp(precise.response, len(frame), x, exact),
        }

    def inpainting(self, x: np.ndarray) -> tuple[np.ndarray, Contenders]:
        known = np.random.default_rng(1).random(len(x)) < KNOWN_SHARE
        exact = filters.inpaint(self.operator, x.astype(np.float64), known, tolerance=1e-10).signal

        def by_cg(scales: bool, tolerance: float, signals: np.ndarray) -> np.ndarray:
            rows, result = self.single[~known], signals.copy()
            system, forcing = rows[:, ~known], -(rows[:, known] @ signals[known])
            jacobi = scipy.sparse.diags_array(1 / system.diagonal()) if scales else None
            solve = partial(scipy.sparse.linalg.cg, system, rtol=tolerance, M=jacobi)
            result[~known] = np.stack([solve(b)[0] for b in np.ascontiguousarray(forcing.T)], 1)
            return result

        tolerances = 1e-4 * 0.7 ** np.arange(25)
        return exact, {
            "dfnets": lambda: filters.inpaint(self.operator, x, known, tolerance=TOLERANCE).signal,
            "scipy": loosest(partial(by_cg, False), tolerances, x, exact),
            "scipy, preconditioned": loosest(partial(by_cg, True), tolerances, x, exact),
        }


def filtering(options: Options) -> Rows:
    problems = {name: Problem(name) for name in options.graphs or ("pubmed", "mdual")}
    for job, name, count in itertools.product(
        ("heat", "wavelets", "inpainting"), problems, (1, 16)
    ):
        problem = problems[name]
        x = np.random.default_rng(0).standard_normal((problem.graph.N, count), np.float32)
        exact, contenders = getattr(problem, job)(x)
        if not error_of(contenders["dfnets"](), exact) <= TOLERANCE:
            raise SystemExit("dfnets missed the tolerance")
        times = race(dict(contenders), options.seconds)
        own = times.pop("dfnets")
        row = {"job": job, "graph": name, "signals": count, "ms": 1e3 * own}
        yield row | {other: time / own for other, time in times.items()}
