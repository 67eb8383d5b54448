"""Puts off Ctrl-C and SIGTERM to the end of an epoch, where a run can be saved whole."""

import signal
import sys
import threading
from typing import Any


class Interrupts:
    def __init__(self) -> None:
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    def defer(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)

    def restore(self) -> None:
        while self._previous:
            number, handler = self._previous.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: Any) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
        print("\nSaving at the end of this epoch. Ctrl-C again stops at once.", file=sys.stderr)
