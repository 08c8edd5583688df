"""How much memory there is, and how many cores."""

import contextlib
import functools
import math
import os
from pathlib import Path
from typing import Any

from jaxobc.base import cgroups


@functools.cache
def host_memory() -> float:
    """The bytes of memory that the machine, or this process's job or container, has."""
    limits = [cgroups.memory_limit()]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits)


def usable_cores() -> int:
    """The cores that this process may run on, or its CPU quota rounded up if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cgroups.cpu_quota()))


def spare_maps() -> float:
    """How many more memory maps Linux allows this process. Compiled code takes some, and XLA aborts without them."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/sys/vm/max_map_count").read_text()) - Path("/proc/self/maps").read_bytes().count(b"\n")
    return math.inf


def device_memory(devices: tuple[Any, ...]) -> float:
    """The bytes that each of these devices can count on. CPU devices share the host's."""
    return min((device.memory_stats() or {}).get("bytes_limit", host_memory() / len(devices)) for device in devices)
