"""Tikhonov denoising, (I + 5 Laplacian)^-1 x, of 64 signals to a relative error of 1e-5."""

import numpy as np
import pygsp
import scipy.sparse
import scipy.sparse.linalg
import torch

import dfnets
from benchmarks.common import describe_machine, load_operator, print_header, print_row, race
from dfnets.filters import first_order_filter

SMOOTHING, TOLERANCE, SIGNALS = 5.0, 1e-5, 64
TIKHONOV = first_order_filter(SMOOTHING / (1 + SMOOTHING))


def system_of(operator: dfnets.GraphOperator) -> scipy.sparse.csr_array:
    identity = scipy.sparse.eye_array(operator.num_nodes)
    matrix = scipy.sparse.csr_array((1 + SMOOTHING) * identity + SMOOTHING * operator.to_scipy())
    return scipy.sparse.csr_array(
        (matrix.data, matrix.indices.astype("i4"), matrix.indptr.astype("i4"))
    )


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def compare(name: str) -> list[object]:
    """The others get the loosest setting that reaches the error, found with the answer in hand."""
    operator = load_operator(name)
    x = torch.randn(operator.num_nodes, SIGNALS, generator=torch.Generator().manual_seed(0))
    exact = TIKHONOV.solve(operator, x.double(), 1e-10).signal.numpy()
    system, columns = system_of(operator).astype("f4"), np.ascontiguousarray(x.numpy().T)

    def by_scipy(tolerance: float, count: int = SIGNALS) -> np.ndarray:
        return np.stack(
            [scipy.sparse.linalg.cg(system, b, rtol=tolerance)[0] for b in columns[:count]], 1
        )

    # PyGSP would build another Laplacian from an adjacency matrix with self-loops.
    graph = pygsp.graphs.Graph(scipy.sparse.csr_matrix(system.shape))
    graph.L = scipy.sparse.csr_matrix(
        operator.to_scipy() + scipy.sparse.eye_array(operator.num_nodes)
    )
    graph._lmax = 2.0
    kernel = pygsp.filters.Filter(graph, lambda f: 1 / (1 + SMOOTHING * f))

    def by_pygsp(order: int, count: int = SIGNALS) -> np.ndarray:
        return kernel.filter(x.numpy()[:, :count], method="chebyshev", order=order)

    def loosest(solve, settings):
        return next(s for s in settings if relative_error(solve(s, 4), exact[:, :4]) < TOLERANCE)

    tolerance, order = (
        loosest(by_scipy, 2e-5 * 0.7 ** np.arange(9)),
        loosest(by_pygsp, range(15, 40)),
    )
    contenders = {
        "default": lambda: TIKHONOV.solve(operator, x, TOLERANCE).signal.numpy(),
        "cg": lambda: TIKHONOV.solve(operator, x, TOLERANCE, method="cg").signal.numpy(),
        "scipy": lambda: by_scipy(tolerance),
        "pygsp": lambda: by_pygsp(order),
    }
    for label in ("default", "cg"):
        if relative_error(contenders[label](), exact) > TOLERANCE:
            raise SystemExit(f"{label} missed the tolerance")
    times = race(contenders, 0)
    return [name, *times.values(), min(times["scipy"], times["pygsp"]) / times["default"]]


def main() -> None:
    print(describe_machine(), f"scipy {scipy.__version__}, PyGSP {pygsp.__version__}\n")
    operator = load_operator("cora")
    x = torch.randn(operator.num_nodes, 8, dtype=torch.float64)
    direct = scipy.sparse.linalg.spsolve(system_of(operator).tocsc(), x.numpy())
    for method in ("recursion", "cg", "chebyshev"):
        found = TIKHONOV.solve(operator, x, 1e-8, method=method)
        error = relative_error(found.signal.numpy(), direct)
        print(f"Cora, 1e-8, {method}: {found.products} products, {error:.1e} from spsolve")
    print()
    print_header("graph", "default, s", "cg, s", "scipy's CG, s", "PyGSP, s", "speed-up")
    for name in ("nell", "mdual"):
        print_row(compare(name))


if __name__ == "__main__":
    main()
