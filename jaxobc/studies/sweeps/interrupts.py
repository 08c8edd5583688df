"""Ctrl-C and SIGTERM, held back until a sweep has saved."""

import ctypes
import inspect
import signal
import sys
import threading
from typing import Any, Self


def _sigaction(number: int, new: Any = None) -> Any:
    """Swap the system's record of a signal's handler, which `signal.getsignal` does not see if C code set it.

    The record is kept whole and unread. ``PyOS_setsig`` would drop its mask and flags, and without ``SA_SIGINFO`` a
    handler that needs it reads garbage.
    """
    old = ctypes.create_string_buffer(512)  # more than any system's struct sigaction
    if sys.platform != "win32":
        ctypes.CDLL(None).sigaction(number, new, old)
    return old


class Interrupts:
    """While `holding`, the first signal is only noted. A second one takes effect at once.

    A signal takes effect in two steps. A handler that C code installed gets it first, such as that of
    ``jax.distributed``, which only notes SIGTERM. If that returns, Python's handler is called, and if that returns too
    the sweep goes on. If Python has no handler, ``SystemExit(128 + signal)`` is raised. Both handlers are back in place
    after the sweep.

    Attributes:
        pending: The number of the signal that waits, or 0.
    """

    def __init__(self, active: bool) -> None:
        self.holding = False
        self.pending = 0
        self._hurried = False
        possible = active and threading.current_thread() is threading.main_thread()
        self._numbers = (signal.SIGINT, signal.SIGTERM) if possible else ()
        self._handlers: dict[int, tuple[Any, Any]] = {}

    def _note(self, number: int, frame: Any) -> None:
        self._hurried = bool(self.pending) or not self.holding
        self.pending = number
        if self._hurried:
            self.deliver()

    def deliver(self) -> None:
        """Let the waiting signal take effect. If the program's own handler returns, so does this."""
        self.__exit__()
        self.__enter__()

    def __enter__(self) -> Self:
        self._hurried = False
        for number in self._numbers:
            handler = signal.getsignal(number)
            if handler not in (None, signal.SIG_IGN):
                self._handlers[number] = handler, _sigaction(number)
                signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: Any) -> None:
        handlers = self._handlers
        self._handlers = {}
        for each, both in handlers.items():
            _install(each, *both)
        number = self.pending
        self.pending = 0
        if number in handlers:
            _take_effect(number, *handlers[number], self._hurried)
        elif number:
            signal.raise_signal(number)


def _install(number: int, handler: Any, action: Any) -> None:
    signal.signal(number, handler)
    _sigaction(number, action)


def _take_effect(number: int, handler: Any, action: Any, hurried: bool) -> None:
    _install(number, lambda *_: None, action)  # the action may lead to Python's handler, which must not run twice
    signal.raise_signal(number)
    _install(number, handler, action)
    if callable(handler):
        handler(number, inspect.currentframe())
        return
    if hurried:  # at an orderly exit, JAX would wait for the other processes
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    raise SystemExit(128 + number)
