"""Labelled samples from a population."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, Shaped

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.frames import in_label_order
from jaxobc.base.poison import poison
from jaxobc.base.types import Data
from jaxobc.compiler.batching import at_each_point
from jaxobc.compiler.calls import jit
from jaxobc.numerics.derivatives import no_derivative_of_choice
from jaxobc.numerics.random import counts as counting
from jaxobc.numerics.random.noise import Uniform, fill, repeated, seed_of
from jaxobc.populations.exposed import if_exposed
from jaxobc.protocols import Population

MAX_POINTS = 2**24
"""The largest sample: float32 counts are exact up to here."""

Size = int | tuple[int, ...]


def as_size(name: str, size: int | Sequence[int], classes: int) -> Size:
    """A checked total, or a checked count for each class."""
    if np.ndim(size) == 0:
        return checks.whole_number(name, size, 0, MAX_POINTS)
    counts = tuple(
        checks.whole_number(name, count, 0, MAX_POINTS) for count in np.asarray(in_label_order(size)).tolist()
    )
    if len(counts) != classes:
        raise ValueError(f"{name} gives {len(counts)} class counts, {counts}, but there are {classes} classes.")
    checks.whole_number(f"The total of {name}", sum(counts), 0, MAX_POINTS)
    return counts


def total_of(size: Size) -> int:
    return size if isinstance(size, int) else sum(size)


def sample_noise(population: Population, rows: int) -> dict[str, Any]:
    """The noise behind a sample of this many rows."""
    return repeated({"label": Uniform(), "point": population.declared_noise()}, rows)


def stratified_labels(counts: Array, rows: int) -> Array:
    """Sorted labels with the given counts. Rows past their total get the last class."""
    ends = jnp.cumsum(counts)[:-1].astype(jnp.int32)
    return jnp.sum(jnp.arange(rows, dtype=jnp.int32)[:, None] >= ends[None], axis=1, dtype=jnp.int32)


def draw_points(population: Population, counts: Array | None, noise: dict[str, Any]) -> tuple[Array, Array]:
    """Points and labels, with these class counts or else random labels. NaN or -1 marks a bad population."""
    c = population.c
    if counts is None:
        c = no_derivative_of_choice(c)
        y = jax.vmap(counting.category, (None, 0))(c, noise["label"])
    else:
        y = stratified_labels(counts, len(noise["label"]))
    X = at_each_point(lambda row: population.sample_from(*row), (y, noise["point"]), population)
    ok = jnp.isfinite(c).all()
    X = poison(X, ok) if population.space.bins is None else jnp.where(ok, X, -1)
    return X, jnp.where(ok, y, -1)


@jit(2)
def _draw_sample(key: Array, population: Population, size: Size) -> tuple[Array, Array]:
    noise = fill({"sample": sample_noise(population, total_of(size))}, seed_of(key), population.dtype)
    return draw_points(population, None if isinstance(size, int) else jnp.array(size), noise["sample"])


def draw_sample(
    key: Array, population: Population, size: int | Sequence[int], *, exposure: Data = None
) -> tuple[Shaped[Array, "n ..."], Int[Array, " n"]]:
    """Draw a sample of labelled points from a population.

    It returns ``X, y``. X is (n, D), or (n,) for bins, and y is (n,).

    Args:
        key: A JAX random key.
        population: The population to draw from.
        size: A total, for random labels; or a count for each class, for rows sorted by class.
        exposure: For counts, the size factor of every row, a scalar.

    Raises:
        ValueError: If the sizes do not suit the classes, or the sample would not fit in memory.

    Examples:
        >>> population = obc.gaussian_population(mean=[[0], [2]], cov=1)
        >>> X, y = obc.draw_sample(jax.random.key(0), population, (2, 3))
        >>> X.shape, y.tolist()
        ((5, 1), [0, 0, 1, 1, 1])
    """
    population = if_exposed(expect("population", population, Population), exposure)
    size = as_size("size", size, population.classes)
    checks.fits("The sample", (total_of(size), *population.space.shape), "Draw it in parts.")
    return checks.explained(_draw_sample(checks.random_key(key), population, size), population)
