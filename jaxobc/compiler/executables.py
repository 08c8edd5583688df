"""A program's machine code: loaded from disk, or else compiled with the effort that its work repays."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from jaxobc.base.memory import spare_maps, usable_cores
from jaxobc.compiler import disk
from jaxobc.compiler.loading import has_own_cache, loaded, serialized, strip_locations
from jaxobc.compiler.names import name_of_program
from jaxobc.compiler.programs import without_collection

_MOST_COMPILERS = 8  # each may take a gigabyte
_MEASURED = 8  # programs compiled before the memory maps that all of them need are estimated

Tracing = Callable[[], tuple[Any, dict[str, Any]]]
"""Gives a traced ``jit``, and XLA's options for it."""


class Executable:
    """It is prepared in the thread whose settings it is for, and may be compiled and `run` in any."""

    def __init__(self, title: str, identity: Hashable, trace: Tracing, devices: Sequence[Any]) -> None:
        """`identity` says all that bears on the trace and the options."""
        self.title = title
        self.trace: Any = trace
        self.run: Any = None
        self._name = name_of_program((identity, tuple(devices)))
        self._devices = devices

    def _hold(self, compiled: Any) -> None:
        self.run = compiled
        self.trace = None  # which may refer to the arrays of its first call

    def prepare(self) -> Callable[[], None] | None:
        """Load it; or else lower it, and give the function that compiles it."""
        if (trace := self.trace) is None:  # another thread has compiled it
            return None
        if self._name and (stored := disk.read(self._name)):
            with contextlib.suppress(Exception):
                self._hold(loaded(stored, self._devices))
                return None
        with without_collection():
            traced, options = trace()
            lowered = traced.lower()
        strip_locations(lowered)
        may_be_loaded = has_own_cache()

        def finish() -> None:
            self._hold(lowered.compile(options or None))
            if self._name and not may_be_loaded:
                with contextlib.suppress(Exception):
                    disk.write(self._name, serialized(self.run))

        return finish

    def ready(self) -> Callable[..., Any]:
        if finish := self.prepare():
            finish()
        return self.run


class TooManyPrograms(Exception):
    """They need more memory maps than Linux allows."""


def compile_side_by_side(executables: list[Executable], report: Callable[[str], None]) -> None:
    """Compile some while the next is traced. `report` is told what is under way."""
    spare = spare_maps()
    compilers = min(usable_cores(), _MOST_COMPILERS)
    running: dict[Future[None], Executable] = {}

    def wait_for(most: int, started: int) -> None:
        while len(running) > most:
            report(f"{started} of {len(executables)}: {', '.join(each.title for each in running.values())}")
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                del running[future]

    with ThreadPoolExecutor(compilers) as pool:
        for place, each in enumerate(executables):
            done = place - len(running)
            if done >= _MEASURED and (spare - spare_maps()) / done * len(executables) > spare:
                raise TooManyPrograms
            report(f"{place + 1} of {len(executables)}: {each.title}")
            if finish := each.prepare():
                wait_for(compilers - 1, place)
                running[pool.submit(finish)] = each
        wait_for(0, len(executables))
