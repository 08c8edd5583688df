"""Input checks that raise on concrete values and yield a flag on traced ones.

Concrete input is checked in NumPy, in float64, before anything is compiled or cast. Traced input cannot
raise, so each check returns whether it passed, and the caller marks a failure with NaN.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.types import Data, T

MAX_ELEMENTS = 2**30
"""The most numbers that one array made on the user's behalf may hold."""


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any array is traced, else NumPy."""
    return jnp if is_traced(arrays) else np


def float_dtype(*values: Data) -> np.dtype:
    """The float type that the inputs ask for. Python numbers and integers ask for none."""
    dtypes = [getattr(leaf, "dtype", None) for leaf in jax.tree.leaves(values) if not getattr(leaf, "weak_type", 0)]
    floats = [dtype for dtype in dtypes if isinstance(dtype, np.dtype) and jnp.issubdtype(dtype, jnp.floating)]
    single = floats and all(dtype.itemsize <= 4 for dtype in floats)
    return np.dtype(np.float32) if single else jnp.result_type(float)


def numbers(name: str, value: Data) -> Any:
    """A traced float array, or a concrete NumPy one in the precision that it came in."""
    if is_traced(value):
        traced = jnp.asarray(value)
        return traced if jnp.issubdtype(traced.dtype, jnp.floating) else traced.astype(float)
    if value is None:
        raise ValueError(f"{name} is required.")
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cSUMm" or (array.dtype == object and any(isinstance(v, str) for v in array.flat)):
            raise TypeError("it holds text, dates or complex numbers")
        return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}.") from None


def require(ok: Any, message: str | Callable[..., str]) -> Any:
    """Raise unless `ok` holds everywhere; if it is traced, return whether it does.

    A callable message is given the index of the first failure.
    """
    if is_traced(ok):
        return jnp.all(ok)
    if not np.all(ok):
        raise ValueError(message if isinstance(message, str) else message(*np.argwhere(~np.asarray(ok))[0]))
    return True


def shown(value: Any) -> str:
    """A number for a message, which under ``grad`` is out of reach."""
    return "(traced)" if is_traced(value) else f"{float(value):.7g}"


def finite(name: str, array: Any, dtype: np.dtype) -> Any:
    """Require every entry to be finite, and to stay so in `dtype`."""
    ok = abs(array) <= np.finfo(dtype).max
    return require(ok, lambda *at: f"{name} must be finite in {dtype}, but {entry(name, array, at)}.")


def non_negative(name: str, array: Any, dtype: np.dtype) -> Any:
    """Require every entry to be finite and at least zero."""
    return finite(name, array, dtype) & require(
        array >= 0, lambda *at: f"{name} must not be negative, but {entry(name, array, at)}."
    )


def entry(name: str, array: Any, at: tuple[int, ...]) -> str:
    return f"{name}{list(map(int, at)) if at else ''} is {shown(array[at])}"


def cast(array: Any, dtype: np.dtype, ok: Any = True) -> Array:
    """The array on the device; all NaN, in its gradient too, if a traced check failed."""
    if not is_traced(array):
        array = np.asarray(array, dtype)
    array = jnp.asarray(array, dtype)
    return array if ok is True else array * jnp.where(ok, 1, np.nan).astype(dtype)


def probabilities(name: str, array: Any, dtype: np.dtype) -> Any:
    """Require the last axis to hold probabilities that sum to one."""
    total = array.sum(-1)
    return non_negative(name, array, dtype) & require(
        abs(total - 1) <= 1e-5,
        lambda *at: (
            f"{name}{list(map(int, at)) if at else ''} must sum to 1, but sums to {shown(total[at])}. "
            "Divide it by its sum."
        ),
    )


def shaped(name: str, array: Any, shape: tuple[int, ...], meaning: str) -> Any:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, {meaning}, but has shape {array.shape}.")
    return array


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    """A static integer in a range. A float such as 1e6 will do."""
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number that is not traced, not {value!r}.") from None
    if isinstance(value, bool) or not least <= number <= most:
        raise ValueError(f"{name} must be from {least:,} to {most:,}, not {value!r}.")
    return number


def one_of(name: str, value: T, choices: Sequence[Any]) -> T:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def fits(what: str, shape: tuple[int, ...], remedy: str) -> None:
    """Refuse an array past `MAX_ELEMENTS` before it is made."""
    if math.prod(shape) > MAX_ELEMENTS:
        raise ValueError(f"{what} would hold {math.prod(shape):,} numbers; the limit is {MAX_ELEMENTS:,}. {remedy}")


def random_key(key: Any) -> Array:
    """One typed JAX key, from a typed or a raw one."""
    if getattr(key, "dtype", None) == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    if not (isinstance(key, Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0):
        raise ValueError(f"key must be one JAX key, such as jax.random.key(0), not {type(key).__name__}.")
    return key


def is_marked(result: Any) -> bool:
    """Whether a result is concrete and holds NaN or the class -1."""
    arrays = () if is_traced(result) else map(np.asarray, jax.tree.leaves(result))
    return any((array < 0 if array.dtype.kind == "i" else np.isnan(array)).any() for array in arrays)


def explained(result: T, *things: Any) -> T:
    """Return a result, unless it is marked bad: then ask the things that it came from why."""
    if is_marked(result):
        for thing in things:
            thing.check()
        raise ValueError(
            "The result is NaN. Either points fell outside a bijector's domain, or the numbers are beyond the range or "
            "precision of their float type: then centre and rescale the features, or turn on x64."
        )
    return result
