"""A GPU or the simulated device, for the tests in each folder's test_on_device.py."""

import contextlib
import importlib
import warnings
from unittest import mock

import torch


class SecondDevice:
    def __init__(self, is_simulated):
        self._simulation = is_simulated and importlib.import_module("tests.simulated_device")
        self.device = self._simulation.DEVICE if is_simulated else torch.device("cuda", 0)
        self.fit_option = (
            '--trainer.strategy={"class_path": "tests.simulated_device.Strategy"}'
            if is_simulated
            else "--trainer.accelerator=gpu"
        )

    def capture(self, call):
        """Returns the tensors that a call gives in a CUDA graph, and a function that replays it."""
        if not self._simulation:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                return call(), graph.replay
        flags = dict.fromkeys(["is_initialized", "is_current_stream_capturing"], lambda: True)

        def captured():
            with mock.patch.multiple(torch.cuda, **flags), self.waits() as waits:
                found = call()
            assert waits == [], "a capture must not wait"
            return found

        def replay():
            for result, new in zip(results, captured(), strict=True):
                result.detach().copy_(new.detach())

        return (results := captured()), replay

    @contextlib.contextmanager
    def waits(self):
        """Gives a list that, after the block, has each place where the host waited."""
        found = []
        if self._simulation:
            start = len(self._simulation.waits)
            yield found
            found += self._simulation.waits[start:]
            return
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield found
            finally:
                torch.cuda.set_sync_debug_mode("default")
        found += [
            f"{w.filename}:{w.lineno}" for w in caught if "called a synchroniz" in str(w.message)
        ]
