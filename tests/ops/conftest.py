import pytest


@pytest.fixture(autouse=True)
def _shared_between_threads(threads):
    threads(2)
