"""Input checks that raise on concrete values and yield a flag on traced ones.

Concrete input is checked in NumPy, in float64, before anything is compiled or cast. Traced input cannot
raise, so each check returns whether it passed, and the caller marks a failure with NaN.
"""

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.frames import gaps_as_nan
from jaxobc.base.poison import poison
from jaxobc.base.types import Data, T, is_float, is_key

MAX_ELEMENTS = 2**30
"""The most numbers that one array made on the user's behalf may hold."""

_DOUBLE = np.dtype(np.float64)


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


def points(name: str, value: Data) -> Any:
    """As `numbers`, but integers of 32 bits or more stay, since a float may not hold them."""
    if is_traced(value):
        array: Any = jnp.asarray(value)
        if array.dtype.kind == "c":
            raise ValueError(f"{name} must hold real numbers, not complex ones.")
        is_short_float = array.dtype.itemsize < 4 and jnp.issubdtype(array.dtype, jnp.floating)
        return array if array.dtype.itemsize >= 4 else array.astype(np.float32 if is_short_float else float)
    if value is None:
        raise ValueError(f"{name} is required.")
    try:
        array = np.asarray(gaps_as_nan(value))
        if array.dtype.kind in "cSUMm" or (array.dtype == object and any(isinstance(v, str) for v in array.flat)):
            raise TypeError("it holds text, dates or complex numbers")
        return array if array.dtype.kind in "iuf" and array.dtype.itemsize in (4, 8) else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}.") from None


def numbers(name: str, value: Data) -> Any:
    """A traced float array, or a concrete NumPy one, in the precision that it came in and at least float32."""
    array = points(name, value)
    return array if array.dtype.kind == "f" else array.astype(float)


def rounding(values: Any, used: Any, dtype: np.dtype) -> tuple[Any, Any]:
    """For the `used` entries of each column: how far a cast moves them against each other, and their range."""
    xp = namespace(values, used)
    is_integer = values.dtype.kind in "iu"
    values = values if xp is np else jax.lax.stop_gradient(jnp.asarray(values))
    first = used & (used.cumsum(0) == 1)  # not by a gather, which a user's mesh would have to be told how to shard
    values = xp.where(used, values, xp.where(first, values, 0).sum(0, values.dtype, keepdims=True))
    low = values.min(0, keepdims=True)
    exact = (values - low).astype(f"u{values.dtype.itemsize}").astype(float) if is_integer else values - low
    moved = (values.astype(dtype) - low.astype(dtype)).astype(exact.dtype) - exact
    return xp.ptp(moved, axis=0) / 2, exact.max(0)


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
    """A number as text for a message. A traced one, as under ``grad``, cannot be read."""
    return "(traced)" if is_traced(value) else f"{float(value):.7g}"


def is_finite_in(array: Any, dtype: np.dtype) -> Any:
    if array.dtype.kind != "f":
        return array == array
    return abs(array) <= float(min(np.finfo(dtype).max, np.finfo(array.dtype).max))


def finite(name: str, array: Any, dtype: np.dtype) -> Any:
    """Require every entry to be finite, and to stay so in `dtype`."""
    return require(
        is_finite_in(array, dtype), lambda *at: f"{name} must be finite in {dtype}, but {entry(name, array, at)}."
    )


def non_negative(name: str, array: Any, dtype: np.dtype) -> Any:
    """Require every entry to be finite and at least zero."""
    return finite(name, array, dtype) & require(
        array >= 0, lambda *at: f"{name} must not be negative, but {entry(name, array, at)}."
    )


def _indexed(name: str, at: tuple[int, ...]) -> str:
    return f"{name}{list(map(int, at))}" if at else name


def entry(name: str, array: Any, at: tuple[int, ...]) -> str:
    """The words for a message that say what one entry of an array is."""
    value = shown(array[at])
    return f"{_indexed(name, at)} is {value}{' (NaN, masked or missing)' * (value == 'nan')}"


def cast(array: Any, dtype: np.dtype, ok: Any = True) -> Array:
    """The array on the device; all NaN, in its gradient too, if a traced check failed."""
    if not is_traced(array):
        array = np.array(array, dtype)  # a copy, since JAX may share the memory of an array that is later changed
    return poison(jnp.asarray(array, dtype), ok)


def probabilities(name: str, array: Any, dtype: np.dtype) -> Any:
    """Require the last axis to hold probabilities that sum to one."""
    total = array.sum(-1)
    return non_negative(name, array, dtype) & require(
        abs(total - 1) <= 1e-5,
        lambda *at: f"{_indexed(name, at)} must sum to 1, but sums to {shown(total[at])}. Divide it by its sum.",
    )


def shaped(name: str, array: Any, shape: tuple[int, ...], meaning: str) -> Any:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, {meaning}, but has shape {array.shape}.")
    return array


def in_unit_interval(name: str, array: Any, dtype: np.dtype = _DOUBLE) -> Any:
    """Require numbers to be strictly between 0 and 1, even after a cast to `dtype`."""
    limits = np.finfo(dtype)
    inside = (array > 0) & (array < 1) & (array >= float(limits.tiny)) & (array <= 1 - float(limits.epsneg))
    return require(inside, lambda *at: f"{name} must be strictly between 0 and 1, not {shown(array[at])}.")


def share(name: str, value: Data, dtype: np.dtype = _DOUBLE) -> Any:
    """One number strictly between 0 and 1, as a float. A traced one stays an array, which is NaN if it is outside."""
    number = shaped(name, numbers(name, value), (), "a scalar")
    ok = in_unit_interval(name, number, dtype)
    return poison(number, ok) if is_traced(number) else float(number)


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    """A static integer in a range. A float such as 1e6 will do."""
    if isinstance(value, np.ndarray | Array) and not (value.ndim or is_traced(value) or is_key(value)):
        value = value.item()
    try:
        number = int(value) if isinstance(value, float | np.floating) and value.is_integer() else operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number that is not traced, not {value!r}.") from None
    if isinstance(value, bool) or not least <= number <= most:
        raise ValueError(f"{name} must be from {least:,} to {most:,}, not {value!r}.")
    return number


def one_of(name: str, value: T, choices: Sequence[Any]) -> T:
    """The choice that a value stands for, as a plain Python value."""
    plain: Any = value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value
    if not any(type(plain) is type(choice) and plain == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return plain


def fits(what: str, shape: tuple[int, ...], remedy: str) -> None:
    """Refuse an array past `MAX_ELEMENTS` before it is made."""
    if math.prod(shape) > MAX_ELEMENTS:
        raise ValueError(f"{what} would hold {math.prod(shape):,} numbers; the limit is {MAX_ELEMENTS:,}. {remedy}")


def random_key(key: Any) -> Array:
    """One typed JAX key, from a typed or a raw one."""
    if getattr(key, "dtype", None) == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    if not (is_key(key) and key.ndim == 0):
        raise ValueError(f"key must be one JAX key, such as jax.random.key(0), not {type(key).__name__}.")
    return key


def is_marked(result: Any) -> bool:
    """Whether a result is concrete and holds NaN or the class -1. The integers in a dataclass are not classes."""
    leaves = () if is_traced(result) else jax.tree.leaves(result)
    arrays = (np.asarray(leaf) for leaf in leaves if is_float(leaf) or not dataclasses.is_dataclass(result))
    least = (array.min(initial=0) for array in arrays)  # NaN if any entry is, and without a copy
    return any(each < 0 if each.dtype.kind == "i" else np.isnan(each) for each in least)


def require_no_nan(thing: Any) -> None:
    if any(is_float(leaf) and np.isnan(leaf).any() for leaf in jax.tree.leaves(thing)):
        raise ValueError(
            f"The {type(thing).__name__} holds NaN, which marks bad input or an improper model under jit or "
            "vmap. Repeat the call that made it eagerly, on this one problem, to see the cause."
        )


def explained(result: T, *things: Any) -> T:
    """Return a result, unless it is marked bad: then ask the things that it came from why."""
    if is_marked(result):
        for thing in things:
            thing._explain()
        raise ValueError(
            "The result is NaN. Either points fell outside a bijector's domain, or the numbers are beyond the range or "
            "precision of their float type: then centre and rescale the features, or turn on x64. In a family of your "
            "own, a method may have returned NaN or broken a field's constraint: try jaxobc.testing.check."
        )
    return result


def check_defined(c: Array, parameters: Array) -> None:
    """Raise if a class of probability 0 has the NaN parameters that stand for an improper model."""
    require(
        ~(np.isnan(parameters).all(-1) & (np.asarray(c) == 0)),
        lambda y: (
            f"Class {y} has no density: its model is improper, which is allowed only because its probability "
            "is 0. Give it training points or a proper prior."
        ),
    )
