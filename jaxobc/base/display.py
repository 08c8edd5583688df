"""Readable text for the library's dataclasses, whatever their leaves hold."""

import dataclasses
import textwrap
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

_WIDTH = 100
_MOST_SHOWN = 64  # numbers of one array


def _concrete(value: Any) -> np.ndarray | None:
    """The numbers in an array, unless they are traced, keys, deleted or held by other processes."""
    if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer):
        readable = not value.is_deleted() and value.is_fully_addressable and isinstance(value.dtype, np.dtype)
        return np.asarray(value) if readable else None
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def _bracketed(opening: str, items: list[str], closing: str) -> str:
    if len(line := f"{opening}{', '.join(items)}{closing}") <= _WIDTH and "\n" not in line:
        return line
    return "\n".join([opening, *(textwrap.indent(f"{item},", "    ") for item in items), closing])


def _numbers(array: np.ndarray) -> str:
    if array.ndim == 0:
        return f"{array:.6g}" if array.dtype.kind == "f" else str(array)
    return _bracketed("[", [*map(_numbers, array)], "]") if array.ndim > 1 else f"[{', '.join(map(_numbers, array))}]"


def text(value: Any) -> str:
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        array = _concrete(value) if value.size <= _MOST_SHOWN else None
        return f"<{value.dtype}{list(value.shape)}>" if array is None else _numbers(array)
    if isinstance(value, Mapping):
        return _bracketed("{", [f"{name!r}: {text(each)}" for name, each in value.items()], "}")
    if type(value) in (tuple, list) and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return _bracketed("[", [*map(text, value)], "]")
    return repr(value)


def fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}


def record(value: Any) -> str:
    """A dataclass's name and its fields that are in use. A method `_shown` may choose the fields."""
    fields = value._shown() if hasattr(value, "_shown") else fields_of(value)
    used = {
        name: each for name, each in fields.items() if not (each is None or (isinstance(each, Mapping) and not each))
    }
    return _bracketed(f"{type(value).__name__}(", [f"{name}={text(each)}" for name, each in used.items()], ")")


def is_readable(tree: Any) -> bool:
    """Whether every leaf is a concrete array that is short enough to show."""
    return all(getattr(x, "size", np.inf) <= _MOST_SHOWN and _concrete(x) is not None for x in jax.tree.leaves(tree))


def decimal_places(value: Any, digits: int) -> int:
    """How many decimal places show so many significant digits of a positive number, once it is rounded."""
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return digits - 1 - exponent


def with_stderr(value: Any, stderr: Any) -> str | None:
    """A number, to the digits that its standard error supports; None unless both are concrete scalars."""
    value = _concrete(value)
    stderr = _concrete(stderr)
    if value is None or stderr is None or value.ndim or stderr.ndim:
        return None
    if not (np.isfinite(value + stderr) and stderr > 0):
        return _numbers(value)
    places = max(0, decimal_places(stderr, 2))
    return f"{value:.{places}f} ± {stderr:.{places}f}" if places < 10 else f"{value:.6g} ± {stderr:.2g}"
