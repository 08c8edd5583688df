"""The name of a program on disk: a digest of all that it depends on. Only the library's own programs have one."""

import dataclasses
import enum
import functools
import hashlib
import operator
import os
import platform
import re
import sys
import time
import types
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import scipy

from jaxobc.base.functions import is_library_type, looked_up
from jaxobc.compiler import disk, layout, shortcuts, target

PACKAGE = Path(__file__).parent.parent
USERS_CODE = object()
"""Put into a program's identity, this keeps it from having a name, and so keeps it off the disk."""

_IMPORTED = time.time()
_options = operator.itemgetter(*jax.config.values)  # a module that is imported later may add its own
_LITERALS = (type(None), bool, int, float, str, enum.Enum, np.generic, np.dtype, jax.core.ShapedArray)
_CONTAINERS = ("builtins", "collections")


class _Foreign(Exception):
    """Something may be a user's code or data."""


def settings() -> tuple[Any, ...]:
    """All that bears on a trace in this thread, besides its function and arguments."""
    return target.platform(), layout.repeats.value, shortcuts.state(), _options(jax.config.values)


@functools.cache
def _source() -> str | None:
    """A digest of the library's files. None if one has changed since the import, and so may not be what runs."""
    paths = sorted(PACKAGE.rglob("*.py"))
    contents = [(path.relative_to(PACKAGE).as_posix(), path.read_bytes()) for path in paths]
    if not paths or any(_IMPORTED < path.stat().st_ctime <= time.time() for path in paths):
        return None
    return hashlib.sha256(b"\0".join(name.encode() + text for name, text in contents)).hexdigest()


@functools.cache
def _processor() -> list[str]:
    """Code for a CPU uses all its instructions. Only Linux lists them, so elsewhere each machine has its own."""
    listing = Path("/proc/cpuinfo")
    text = listing.read_text() if listing.exists() else ""
    kinds = re.findall(r"^(?:model|model name|flags|Features|CPU part)\s*:.*", text, re.M)
    return [platform.machine(), *sorted(set(kinds) or [platform.node()])]


def _path(code: Any) -> str:
    """What imports a class or function. A closure has no path, and nor has a transformation under a borrowed name."""
    module = code.__module__
    found = looked_up(module, code.__qualname__)
    is_known = module.startswith("jaxobc.") or module in _CONTAINERS
    if not (is_known and code in (found, getattr(found, "uncompiled", None), type(None))):
        raise _Foreign
    return f"{module}.{code.__qualname__}"


def _spelled(value: Any) -> Any:
    match value:
        case _ if isinstance(value, _LITERALS):
            return repr(value)
        case tuple() | list():
            return [_path(type(value)), *map(_spelled, value)]
        case frozenset():
            return sorted(map(_spelled, value))
        case type() | types.FunctionType():
            return _path(value)
        case jax.tree_util.PyTreeDef():
            return _spelled([value.node_data(), value.children()])
        case jax.Device():
            return [value.platform, value.device_kind, value.id, value.client.platform_version]
        case _ if hasattr(value, "type") and value.type is jax.dtypes.prng_key:
            return repr(value)
        case _ if is_library_type(type(value)) and dataclasses.is_dataclass(value):
            return _spelled([type(value), *(getattr(value, each.name) for each in dataclasses.fields(value))])
    raise _Foreign


def name_of_program(identity: Any) -> str | None:
    """None if the cache is off, or if the identity holds anything but the library's code, shapes and options."""
    if not disk.is_on():
        return None
    try:
        source = _source()
        spelled = _spelled(identity)
    except (_Foreign, OSError):
        return None
    versions = [sys.version, *(module.__version__ for module in (jax, jaxlib, np, scipy))]
    environment = [source, versions, _processor(), os.environ.get("XLA_FLAGS")]
    return source and hashlib.sha256(repr([environment, spelled]).encode()).hexdigest()
