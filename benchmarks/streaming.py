"""Products to smooth each hour of the Molene temperatures, started warm and started cold."""

import itertools

import numpy as np
import scipy.spatial
import torch

import dfnets
from benchmarks.common import print_header, print_row
from dfnets.data import data_root
from dfnets.filters import StreamingFilter, first_order_filter

NEIGHBOURS = 4


def main() -> None:
    with np.load(data_root() / "signals" / "molene.npz") as data:
        # Less the overall mean, since in kelvin any hour is within 1% of any other.
        hours, places = (
            torch.from_numpy(data["temperature"] - data["temperature"].mean()).T,
            data["xyz"],
        )
    nearest = scipy.spatial.KDTree(places).query(places, NEIGHBOURS + 1)[1][:, 1:]
    pairs = np.stack([np.arange(len(places)).repeat(NEIGHBOURS), nearest.ravel()])
    edges, filter = np.unique(np.sort(pairs, 0), axis=1), first_order_filter()
    print_header("edges down each hour", "method", "tolerance", "cold", "warm")
    for down, method, tolerance in itertools.product(
        (0, 0.05), ("recursion", "cg"), (1e-1, 1e-2, 1e-4)
    ):
        rng, products = np.random.default_rng(0), []
        stream = StreamingFilter(filter, dfnets.laplacian(edges))
        for x in hours:
            if down:
                up = rng.random(edges.shape[1]) >= down
                stream.operator = dfnets.laplacian(edges[:, up], num_nodes=len(places))
            cold = filter.solve(stream.operator, x, tolerance, method=method)
            products.append(
                [cold.products, stream.update(x, tolerance=tolerance, method=method).products]
            )
        print_row([f"{down:.0%}", method, tolerance, *np.mean(products, 0).tolist()])


if __name__ == "__main__":
    main()
