"""How much memory there is, and how many cores.

Slurm, systemd and containers set their limits through Linux's control groups, on any group from the process's own up to
the root. loky's `cpu_count` reads only the root, and so misses a job's.
"""

import contextlib
import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

PROCESS = Path("/proc/self")


def _text(path: Path) -> str:
    """A file's text, which is empty if the system or the group has no such file."""
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _folders(controller: str) -> Iterator[Path]:
    """The process's groups and those above them, as far as they are mounted, in versions 1 and 2."""
    groups = {}
    for names, group in re.findall(r"^\d+:(.*?):(.*)$", _text(PROCESS / "cgroup"), re.M):
        if not names or controller in names.split(","):
            groups["cgroup" if names else "cgroup2"] = PurePosixPath(group)
    mounts = re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", _text(PROCESS / "mountinfo"), re.M)
    for *paths, kind, options in mounts:
        root, mount = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path) for path in paths)
        is_ours = kind in groups and (kind == "cgroup2" or controller in options.split(","))
        if is_ours and groups[kind].is_relative_to(root):  # a container may mount only its own part of the tree
            own = groups[kind].relative_to(root)
            yield from (Path(mount, each) for each in (own, *own.parents))


def _memory_limit() -> float:
    """In bytes, or infinity."""
    limits = [math.inf]
    for folder in _folders("memory"):
        # Version 1's statistics hold the least limit of the groups above, even of those that are not mounted.
        for name in ("memory.max", "memory.limit_in_bytes", "memory.stat"):
            limits += map(int, re.findall(r"^(?:hierarchical_memory_limit )?(\d+)$", _text(folder / name), re.M))
    return min(limits)


def _cpu_quota() -> float:
    """In cores, or infinity."""
    quotas = [math.inf]
    for folder in _folders("cpu"):
        text = _text(folder / "cpu.max") or _text(folder / "cpu.cfs_quota_us") + _text(folder / "cpu.cfs_period_us")
        if times := re.match(r"(\d+)\s+(\d+)", text):  # no quota is "max" or -1
            quotas.append(int(times[1]) / int(times[2]))
    return min(quotas)


@functools.cache
def host_memory() -> float:
    """The bytes of memory that the machine, or this process's job or container, has."""
    limits = [_memory_limit()]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits)


def usable_cores() -> int:
    """The cores that this process may run on, or its CPU quota rounded up if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, _cpu_quota()))


def spare_maps() -> float:
    """How many more memory maps Linux allows this process. Compiled code takes some, and XLA aborts without them."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/sys/vm/max_map_count").read_text()) - Path("/proc/self/maps").read_bytes().count(b"\n")
    return math.inf


def device_memory(devices: tuple[Any, ...]) -> float:
    """The bytes that each of these devices can count on. CPU devices share the host's."""
    return min((device.memory_stats() or {}).get("bytes_limit", host_memory() / len(devices)) for device in devices)
