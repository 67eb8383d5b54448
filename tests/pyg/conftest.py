import pytest

from dfnets._native import modules


@pytest.fixture
def kernel_calls(monkeypatch):
    """The names of the sparse kernels that have run."""
    calls = []
    for name, own in list(vars(modules["cpu"]).items()):
        if name.startswith(("spmm", "attention", "feedback_filter", "unsorted")):
            monkeypatch.setattr(
                modules["cpu"], name, lambda *a, name=name, own=own: calls.append(name) or own(*a)
            )
    return calls
