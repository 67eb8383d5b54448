"""`dfnets recommend` on Gowalla and Last.fm: its accuracy, its speed and its memory.

Its speed is the table `recommending`. As a program it scores the command, or else ALS, which needs
`pip install implicit`. Both read the test pairs.
"""

import argparse
import tempfile
import time

import numpy as np
import scipy.sparse
import torch

from benchmarks.common import (
    Measurement,
    Options,
    Rows,
    measure_alone,
    print_header,
    print_row,
    race,
    require_agreement,
    torch_csr,
)
from dfnets import Recommender, io
from dfnets.data import data_root
from dfnets.recommend import ItemFilter
from dfnets.recommend._choosing import hold_out
from dfnets.recommend._scoring import largest_singular_value, quality

FILES = {"gowalla": ("train.npz", "test.npz"), "lastfm_plays": ("train.txt", "test.txt")}
TOP = 20
# The imports are timed too, and the scoring of all users has a clock of its own.
WHOLE_COMMAND = """
import sys, time, dfnets.cli
inner, clocks = dfnets.Recommender.recommend, []
def timed(*arguments, **options):
    start = time.perf_counter()
    found = inner(*arguments, **options)
    clocks.append(time.perf_counter() - start)
    return found
dfnets.Recommender.recommend, sys.argv[1:] = timed, {arguments}
try:
    dfnets.cli.program()
except SystemExit as exit:
    assert not exit.code
result = clocks[0]
"""


def read(name: str) -> list[scipy.sparse.csr_array]:
    """The training and the test pairs, numbered as the command numbers them."""
    train_path, test_path = (data_root() / name / file for file in FILES[name])
    files = io.Inputs(io.Plan(), train_path, command="recommend")
    plan = io.plan_edges(files, io.Plan())
    train = io.read_interactions(files, plan)
    test = io.read_later_interactions(test_path, plan, files.context)
    users = io.places_of(test.users, train.users)[test.pairs[0]]
    items = io.places_of(test.items, train.items)
    items = np.where(items < 0, len(train.items) + np.arange(len(items)), items)[test.pairs[1]]
    weights = np.ones(train.pairs.shape[1]) if train.weights is None else train.weights
    shape, known = (len(train.users), len(train.items)), users >= 0
    wanted = np.ones(known.sum()), (users[known], items[known])
    return [
        scipy.sparse.csr_array((weights.astype(float), tuple(train.pairs.astype("i4"))), shape),
        scipy.sparse.csr_array(wanted, (shape[0], shape[1] + len(test.items))),
    ]


def command(name: str, folder: str) -> tuple[float, Measurement]:
    """Runs the whole command, which leaves its filter in the folder. Returns its seconds too."""
    train, test = (str(data_root() / name / file) for file in FILES[name])
    arguments = ["recommend", "--data.edges", train, "--test", test]
    arguments += ["--output", f"{folder}/top.csv", "--save_filter", f"{folder}/filter.json"]
    code = WHOLE_COMMAND.format(arguments=arguments) + "sys.stdout = sys.__stdout__"
    start = time.perf_counter()
    run = measure_alone("import sys; sys.stdout = sys.stderr", code)
    return time.perf_counter() - start, run


def speed(_: Options) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        seconds, run = command("gowalla", folder)
        times = scoring("gowalla", ItemFilter.load(f"{folder}/filter.json"))
    row = {"whole command, s": seconds, "scoring in it, s": run.result, "peak, MiB": run.peak}
    yield row | {
        f"torch, {shape}": min(t for name, t in times.items() if shape in name) / times["dfnets"]
        for shape in ("rectangular", "square")
    }


def als(name: str, options: argparse.Namespace) -> None:
    """Climbs from the middle of a grid, one setting at a time, on the command's held-out pairs."""
    from implicit.cpu.als import AlternatingLeastSquares

    train, test = read(name)
    kept, wanted, users = hold_out(train, None, True, seed=0)
    grid = {"alpha": [3, 10, 30, 100, 300], "regularization": [1, 10, 30, 100, 300]}
    grid["weighting"] = ["log", "ones"] if train.data.max() > 1 else ["ones"]
    grid["factors"] = [32, 64, 128, 256] if options.factors is None else [options.factors]

    def found(matrix: scipy.sparse.csr_array, users: np.ndarray, setting: dict) -> np.ndarray:
        matrix = scipy.sparse.csr_matrix(matrix, dtype=np.float32, copy=True)
        setting = dict(setting)
        matrix.data = (np.log1p if setting.pop("weighting") == "log" else np.sign)(matrix.data)
        matrix.data /= matrix.data.mean()
        model = AlternatingLeastSquares(**setting, random_state=0, num_threads=options.threads)
        model.fit(matrix, show_progress=False)
        return model.recommend(users, matrix[users], N=TOP)[0].astype(np.int64)

    tried: dict[tuple, float] = {}

    def merit(setting: dict) -> float:
        if (key := tuple(setting.values())) not in tried:
            tried[key] = quality(found(kept, users, setting), wanted[users]).recall
            print_row([*key, f"{tried[key]:.4f}"])
        return tried[key]

    print_header(*grid, "Validation Recall@20")
    best = {key: values[(len(values) - 1) // 2] for key, values in grid.items()}
    for key, values in grid.items():
        for step in (1, -1):
            while 0 <= (place := values.index(best[key]) + step) < len(values):
                if merit(best) >= merit(moved := best | {key: values[place]}):
                    break
                best = moved
    if options.final_factors:  # a wider model is tried once, since it is slow
        best = max(best, best | {"factors": options.final_factors}, key=merit)
    print(best, "on the test pairs:", quality(found(train, np.arange(train.shape[0]), best), test))


def scoring(name: str, filter: ItemFilter) -> dict[str, float]:
    """Times the same filter and top items in torch's CSR products, with int32 indices."""
    matrix = read(name)[0]
    assert filter.weighting == "ones"
    model, ones = Recommender(matrix, filter=filter), matrix.sign()
    of_users, of_items = (ones.sum(axis).clip(1e-6) for axis in (1, 0))
    scale_in = of_items ** (-filter.item_exponent / 2)
    scaled = (ones * of_users[:, None] ** (-filter.user_exponent / 2) * scale_in).tocsr()
    scaled /= largest_singular_value(scaled)
    scale_out = torch.tensor(of_items**filter.popularity_exponent / scale_in).float()[:, None]
    square = torch_csr(scipy.sparse.block_array([[None, scaled.T], [scaled, None]]))
    rectangular = torch_csr(scaled), torch_csr(scaled.T)
    users = np.random.default_rng(0).choice(matrix.shape[0], 128, replace=False)
    signals = (ones[users] * scale_in).tocsr()

    def in_torch(first: torch.Tensor, second: torch.Tensor, width: int) -> torch.Tensor:
        total, middle, best = *(torch.empty(f.shape[0], width) for f in (second, first)), []
        for start in range(0, len(users), width):
            block = signals[start : start + width].tocoo()
            places = torch.from_numpy(block.col).long(), torch.from_numpy(block.row).long()
            total.zero_()
            for coefficient in reversed(filter.coefficients):
                total[places] += coefficient * torch.from_numpy(block.data).float()
                torch.addmm(middle, first, total, beta=0, out=middle)
                torch.addmm(total, second, middle, beta=0, out=total)
            total[places] = -torch.inf
            best.append((total[: len(scale_out)] * scale_out).T.topk(TOP).values)
        return torch.cat(best)

    contenders = {"dfnets": lambda: torch.from_numpy(model.recommend(users, TOP).scores)}
    for width in (16, 32, 64):
        contenders[f"torch, rectangular, {width}"] = lambda w=width: in_torch(*rectangular, w)
    for width in (16, 32):
        contenders[f"torch, square, {width}"] = lambda w=width: in_torch(square, square, w)
    ours = contenders["dfnets"]()
    for call in contenders.values():
        require_agreement([call()], [ours], 1e-3)
    return race(contenders, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("command", "als"))
    parser.add_argument("data", choices=FILES)
    parser.add_argument("--factors", type=int, help="fixes those of ALS, to shorten its search")
    parser.add_argument("--final_factors", type=int, help="are tried at the best other settings")
    parser.set_defaults(threads=torch.get_num_threads())
    options = parser.parse_args()
    if options.what == "als":
        als(options.data, options)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            command(options.data, scratch)
