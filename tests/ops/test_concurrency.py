import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

from dfnets import feedback_filter, laplacian
from dfnets._native import _own_cores, modules
from tests.processes import run

NODES = 3000


def filtered(operator, width):
    x = torch.randn(NODES, width, generator=torch.Generator().manual_seed(width)).requires_grad_()
    y = feedback_filter(operator, x, [0.5, 0.1], [0.3, 0.2], steps=4, backend="native")
    return torch.stack([y.detach(), *torch.autograd.grad(y.square().sum(), x)])


def graph():
    return laplacian(torch.randint(NODES, (2, 5 * NODES)), num_nodes=NODES)


@pytest.mark.parametrize(("torchs", "asked", "size"), [(1, 1, 1), (3, 3, 3), (4, 2, 2), (2, 5, 2)])
def test_kernels_get_as_many_of_torchs_threads_as_they_ask_for(threads, torchs, asked, size):
    threads(torchs)
    assert modules["cpu"].team_size(asked) == size


@pytest.mark.parametrize(
    ("system", "policy", "cores"),
    [("linux", "", 3), ("darwin", "active", 8), ("linux", "passive", 0), ("win32", "PASSIVE ", 0)],
)
def test_waiting_threads_keep_only_the_cores_that_openmps_would(monkeypatch, system, policy, cores):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(os, "cpu_count", lambda: 8)
        patch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 5}, raising=False)
        patch.setenv("OMP_WAIT_POLICY", policy)
        assert _own_cores() == cores


def test_threads_can_share_an_operator():
    operator, widths = graph(), [1, 7, 16, 40] * 12
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda width: filtered(operator, width), widths))
    torch.testing.assert_close(results, [filtered(operator, width) for width in widths])


def test_loader_workers_can_filter_after_their_parent_has():
    operator, widths = graph(), [3, 16, 33]
    signals = [torch.randn(NODES, width) for width in widths]

    def forward(x):  # once a GPU exists, torch refuses backward in a forked process
        return feedback_filter(operator, x, [0.5, 0.1], [0.3, 0.2], steps=4, backend="native")

    expected = [forward(x) for x in signals]
    loader = DataLoader(
        signals,
        None,
        num_workers=2,
        collate_fn=forward,
        timeout=120,
        multiprocessing_context="fork",
    )
    torch.testing.assert_close(list(loader), expected)


def test_other_threads_run_during_a_call(monkeypatch):
    native, inside, seen = modules["cpu"].feedback_filter, threading.Event(), []

    def marked(*arguments):
        inside.set()
        native(*arguments)
        inside.clear()

    monkeypatch.setattr(modules["cpu"], "feedback_filter", marked)
    operator, x, interval = graph(), torch.ones(NODES, 64), sys.getswitchinterval()
    other = threading.Thread(target=lambda: seen.append(inside.wait() and inside.is_set()))
    sys.setswitchinterval(1000)  # so the GIL changes hands only where it is released
    try:
        other.start()
        feedback_filter(operator, x, [0.5], [0.5], steps=3000)
        other.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == [True]


CALLS = """
import gc, resource, sys, torch, dfnets
gc.disable()
operator = dfnets.laplacian([[0, 1], [1, 2]])
x, psi, phi = (torch.rand(*shape, requires_grad=True) for shape in ((3, 4), (1,), (2,)))
def footprint(calls):
    for _ in range(calls // 2):  # forward and backward are a call each
        y = dfnets.feedback_filter(operator, x, psi, phi, steps=2)
        torch.autograd.grad(y.sum(), (x, psi, phi))
    pages = int(open("/proc/self/statm").read().split()[1])
    return pages * resource.getpagesize(), sys.getallocatedblocks(), sys.getrefcount(x)
warm = footprint(20_000)  # Python's free lists take thousands of calls to fill
print(*(after - before for before, after in zip(warm, footprint(100_000))))
"""


def test_nothing_leaks_over_100_000_calls():
    status, said = run("-c", CALLS)
    assert status == 0, said
    resident, objects, references = map(int, said.split())
    assert (resident < 2**20, objects < 1000, references) == (True, True, 0), said


FORKS = """
import os, signal, threading, torch, dfnets
from dfnets._lazy import cached_property
from dfnets.graph import remember
torch.set_num_threads(2)
layer, edges = dfnets.nn.FeedbackConv(4, 2), torch.tensor([[0, 1], [1, 2]])
operator, x = dfnets.laplacian(torch.randint(500, (2, 5000)), num_nodes=500), torch.ones(500, 16)
filtered = lambda: dfnets.feedback_filter(operator, x, [0.5], [0.5], steps=20)
expected = filtered()  # which starts torch's threads
assert dfnets._cpu.team_size(2) == 2
inside, may_go_on = threading.Event(), threading.Event()
class Slow:
    @cached_property
    def value(self):
        return remember(layer, "slow", self.make, edges.clone())
first, second = Slow(), Slow()
first.make, second.make = lambda: (inside.set(), may_go_on.wait()), lambda: 1
other = threading.Thread(target=lambda: first.value)
other.start()
inside.wait()
if (child := os.fork()) == 0:
    signal.alarm(60)
    layer(torch.ones(3, 4), edges)
    os._exit(0 if second.value == 1 and filtered().allclose(expected) else 1)
may_go_on.set()
raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_a_forked_child_runs_whatever_other_threads_were_doing():
    status, said = run("-c", FORKS)
    assert status == 0, said
