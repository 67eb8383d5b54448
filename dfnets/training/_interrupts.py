"""Ctrl-C and SIGTERM, which end a command with 128 plus the signal's number at every stage."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pytorch_lightning.utilities.exceptions import SIGTERMException


class DeferredInterrupts:
    """Puts off Ctrl-C and SIGTERM to the end of an epoch, where a run can be saved whole."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    def defer(self) -> None:
        if _may_set_handlers():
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


@contextmanager
def interruptible(advise: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Lets an interrupt leave a `Trainer` as what it is, after calling `advise`.

    Lightning would exit with status 1 on Ctrl-C and ignore it from then on, and with 0 on SIGTERM.
    """
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except KeyboardInterrupt:
        advise()
        raise
    except SIGTERMException:
        advise()
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as exit:
        if not isinstance(exit.__context__, KeyboardInterrupt):
            raise
        if handler is not None and _may_set_handlers():
            signal.signal(signal.SIGINT, handler)
        advise()
        raise KeyboardInterrupt from None


def _may_set_handlers() -> bool:
    return threading.current_thread() is threading.main_thread()
