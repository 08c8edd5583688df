"""How long a sweep took to compile, and to run."""

import dataclasses
import importlib
import time
from collections.abc import Callable
from typing import Any

import jax

from jaxobc.base.types import T

_COMPILED = "/jax/core/compile/backend_compile_duration"  # or loaded from the cache


@dataclasses.dataclass(frozen=True)
class Seconds:
    compiling: float
    running: float


def timed(run: Callable[[], T]) -> tuple[T, Seconds]:
    """The running starts when the last program is compiled.

    A short run beforehand would not do: on an accelerator, the program depends on the number of trials.
    """
    importlib.import_module("xarray")  # or else labelling the results would take a second of the running time
    times = [time.perf_counter()]

    def note(event: str, duration_secs: float, **_: Any) -> None:
        if event == _COMPILED:
            times.append(time.perf_counter())

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        result = run()
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    return result, Seconds(compiling=times[-1] - times[0], running=time.perf_counter() - times[-1])
