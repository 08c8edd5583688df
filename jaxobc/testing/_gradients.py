"""Derivatives against finite differences, in float64, along one random direction in each field."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.functions import is_library_type
from jaxobc.base.types import is_float, map_floats
from jaxobc.testing._laws import for_rows, require, require_no_nan, require_zero_mean

Line = Callable[[float], tuple[np.ndarray, np.ndarray]]
"""A function's values and slopes in each row, after a step in one field."""


def _direction(leaf: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A relative change that keeps zeros, symmetry and sums of 1, any of which the thing may rely on."""
    change = rng.uniform(0.5, 1, leaf.shape) * rng.choice([-1, 1], leaf.shape)
    if leaf.ndim > 1 and leaf.shape[-1] == leaf.shape[-2] and np.allclose(leaf, leaf.mT):
        change = (change + change.mT) / 2
    for axis in range(leaf.ndim):
        if np.allclose(leaf.sum(axis), 1, atol=1e-5) and (leaf >= 0).all():
            return leaf * (change - (leaf * change).sum(axis, keepdims=True))
    return np.where(np.isfinite(leaf), leaf, 0) * change if leaf.any() else change


def _is_refused(function: Callable[..., Any], *arguments: Any) -> bool:
    try:
        jax.eval_shape(function, *arguments)
    except NotImplementedError:
        return True
    return False


def lines_through(function: Callable[..., Array], thing: Any, *rows: Any) -> Iterator[tuple[str, Line]]:
    """``function(thing, *row)`` as each array of floats moves, unless the library refuses its derivative there.

    One program serves all the arrays. x64 must be on.
    """
    pairs, structure = jax.tree.flatten_with_path(map_floats(lambda leaf: jnp.asarray(leaf, float), thing))
    leaves = {jax.tree_util.keystr(path).lstrip("."): leaf for path, leaf in pairs}
    rng = np.random.default_rng(0)
    directions = {
        name: _direction(np.asarray(leaf), rng)
        for name, leaf in leaves.items()
        if is_float(leaf) and not (is_library_type(type(thing)) and not np.any(leaf))  # a built-in 0 may be an edge
    }

    def value_and_slope(motion: tuple[dict[str, Any], dict[str, Any]], *row: Any) -> tuple[Array, Array]:
        def value(steps: dict[str, Array]) -> Array:
            moved = {name: leaves[name] + step * directions[name] for name, step in steps.items()}
            return function(jax.tree.unflatten(structure, (leaves | moved).values()), *row)

        return jax.jvp(value, motion[:1], motion[1:])

    def is_refused(*names: str) -> bool:
        return _is_refused(value_and_slope, (dict.fromkeys(names, 0.0),) * 2, *(each[0] for each in rows))

    def line(name: str, step: float) -> tuple[np.ndarray, np.ndarray]:
        motion = tuple({each: np.float64(size * (each == name)) for each in names} for size in (step, 1))
        return for_rows(value_and_slope, motion, *rows)

    names = [name for name in directions if not is_refused(name)] if is_refused(*directions) else [*directions]
    return ((name, functools.partial(line, name)) for name in names)


def _slopes_and_differences(name: str, line: Line, step: float) -> tuple[np.ndarray, np.ndarray]:
    """A difference is NaN where the step leaves the field's range, which says nothing of the slope."""
    values, slopes = line(0)
    require(not np.isnan(values).all(), f"{name} gives NaN in float64.")
    with np.errstate(invalid="ignore"):
        return slopes, (line(step)[0] - line(-step)[0]) / (2 * step)


def require_gradient(name: str, function: Callable[..., Array], thing: Any, *rows: Any) -> None:
    """Check the gradient of a function that draws nothing. A few rows may lie at a kink."""
    for field, line in lines_through(function, thing, *rows):
        found, expected = _slopes_and_differences(name, line, 1e-6)
        found = found[np.isfinite(expected)]
        expected = expected[np.isfinite(expected)]
        close = abs(found - expected) <= 1e-3 * abs(expected) + 1e-4 * abs(expected).max(initial=0) + 1e-6
        law = f"The gradient of {name} in {field} is not that of finite differences."
        require_no_nan(found, f"{law} It is NaN at some points.")
        require(close.size == 0 or close.mean() > 0.97, f"{law} Is there a stop_gradient or a custom rule?")


def require_gradient_of_draws(function: Callable[..., Array], thing: Any, *rows: Any) -> None:
    """Check the gradient of the mean of a bounded function of draws.

    Single draws need not agree, since the derivative of a gamma draw is not that of its rejection sampler.
    """
    for field, line in lines_through(function, thing, *rows):
        found, expected = _slopes_and_differences("sample", line, 0.02)
        known = np.isfinite(expected).all(1)  # a step may leave the field's range
        if known.mean() > 0.99:
            law = f"The gradient of sample in {field} is not that of the mean of its draws."
            require_zero_mean((found - expected)[known], law, 0.05 * abs(expected[known]).mean(0))
