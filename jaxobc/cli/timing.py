"""How long a sweep took to compile, and to run."""

import dataclasses
import importlib
import time
from collections.abc import Callable
from typing import Any

import jax

from jaxobc.base.types import T
from jaxobc.studies.sweeps.runner import COMPILED


@dataclasses.dataclass(frozen=True)
class Seconds:
    compiling: float
    running: float


def timed(run: Callable[[], T]) -> tuple[T, Seconds]:
    """The running starts when the last program is compiled or loaded.

    A short run beforehand would not do: the programs depend on the number of trials.
    """
    importlib.import_module("xarray")  # or else labelling the results would take a second of the running time
    times = [time.perf_counter()]

    def note(event: str, **_: Any) -> None:
        if event == COMPILED:
            times.append(time.perf_counter())

    jax.monitoring.register_event_listener(note)
    try:
        result = run()
    finally:
        jax.monitoring.unregister_event_listener(note)
    return result, Seconds(compiling=times[-1] - times[0], running=time.perf_counter() - times[-1])
