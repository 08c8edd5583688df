"""How much memory there is."""

import contextlib
import functools
import math
import os
from pathlib import Path
from typing import Any


@functools.cache
def host_memory() -> float:
    """The bytes of memory that the machine, or this process's container, has."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def spare_maps() -> float:
    """How many more memory maps Linux allows this process. Compiled code takes some, and XLA aborts without them."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/sys/vm/max_map_count").read_text()) - Path("/proc/self/maps").read_bytes().count(b"\n")
    return math.inf


def device_memory(devices: tuple[Any, ...]) -> float:
    """The bytes that each of these devices can count on. CPU devices share the host's."""
    return min((device.memory_stats() or {}).get("bytes_limit", host_memory() / len(devices)) for device in devices)
