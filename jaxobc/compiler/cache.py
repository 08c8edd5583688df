"""The bounded caches of traced and compiled programs."""

import collections
import gc
import threading
from collections.abc import Callable, Hashable
from typing import Any

from jaxobc.base.memory import spare_maps
from jaxobc.base.types import T
from jaxobc.compiler import shortcuts


class Cache:
    """The `size` values that were used last. Compiled code takes memory maps, of which Linux allows about 65,000."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._lock = threading.Lock()
        self._values: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if not shortcuts.is_on("caches"):
            return make()
        with self._lock:
            value = self._values.pop(key, None)
        if value is None:
            _make_room()
            value = make()
        with self._lock:
            self._values[key] = value
        self.keep(self.size)
        return value

    def keep(self, count: int) -> None:
        """Drop all but so many of the latest."""
        with self._lock:
            while len(self._values) > count:
                self._values.popitem(last=False)

    def halve(self) -> None:
        self.keep(len(self._values) // 2)


CALLS = Cache(256)
"""Calls on concrete arguments, each of which holds compiled code."""

TRACES = Cache(256)
"""Calls under a transformation. Those inside ``jit`` compile nothing, so they are kept from displacing the others."""

STUDIES = Cache(32)
"""Simulations and steps of tuning, which are the largest programs."""

STAGES = Cache(256)
"""The programs of sweeps."""

_LEAST_SPARE = 16_384


def _make_room() -> None:
    """A program takes from ten to a thousand memory maps, so no count of programs is both safe and roomy."""
    if spare_maps() < _LEAST_SPARE:
        for cache in (CALLS, TRACES, STUDIES, STAGES):
            cache.halve()
        gc.collect()
