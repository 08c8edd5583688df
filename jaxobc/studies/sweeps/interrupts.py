"""Ctrl-C and SIGTERM, held back until a sweep has saved."""

import signal
import threading
from typing import Any, Self


class Interrupts:
    """While `holding`, the first signal is only noted. A second one takes effect at once.

    Attributes:
        pending: The number of the signal that waits, or 0.
    """

    def __init__(self, active: bool) -> None:
        self.holding, self.pending = False, 0
        possible = active and threading.current_thread() is threading.main_thread()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if possible}
        self._handlers: dict[int, Any] = {
            number: each for number, each in handlers.items() if each not in (None, signal.SIG_IGN)
        }

    def _note(self, number: int, frame: Any) -> None:
        at_once, self.pending = self.pending or not self.holding, number
        if at_once:
            self.deliver()

    def deliver(self) -> None:
        """Let the waiting signal do what it would have. If the program's own handler returns, so does this."""
        self.__exit__()
        self.__enter__()

    def __enter__(self) -> Self:
        for number in self._handlers:
            signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: Any) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        number, self.pending = self.pending, 0
        if number:
            signal.raise_signal(number)
