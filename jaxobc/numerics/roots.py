"""Real roots in a fixed number of steps. Roots come in rising order, padded with infinity."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.batching import varying_as
from jaxobc.numerics.special import is_double


def quadratic_roots(a: Array, b: Array, c: Array) -> Array:
    """Where a x**2 + b x + c changes sign, without cancellation as a tends to 0."""
    size = jax.lax.stop_gradient(jnp.maximum(jnp.maximum(abs(a), abs(b)), abs(c)))
    a, b, c = (term / jnp.where(size > 0, size, 1) for term in (a, b, c))
    discriminant = b * b - 4 * a * c
    crosses = discriminant > 0
    q = -(b + jnp.where(b < 0, -1, 1).astype(b.dtype) * jnp.sqrt(jnp.where(crosses, discriminant, 1))) / 2
    curved = crosses & (a != 0)
    far = jnp.where(curved, q / jnp.where(curved, a, 1), jnp.inf)
    return jnp.sort(jnp.stack([jnp.where(crosses, c / q, jnp.inf), far]))


def monotone_roots(function: Callable[[Array], Array], breaks: Array, reach: float) -> Array:
    """The sign changes within +-reach of an elementwise function that is monotone between sorted `breaks`.

    Bisecting the floats' bit patterns reaches the last place at any scale. The roots carry no derivative.
    """
    integer = jnp.int64 if is_double(breaks) else jnp.int32
    ends = jnp.pad(jnp.clip(jax.lax.stop_gradient(breaks), -reach, reach), 1, constant_values=(-reach, reach))
    positive = function(ends) > 0

    def as_float(rank: Array) -> Array:
        return jnp.sign(rank).astype(ends.dtype) * jax.lax.bitcast_convert_type(abs(rank), ends.dtype)

    def halve(bracket: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        low, high = bracket
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        before = (function(as_float(middle)) > 0) == positive[:-1]
        return (jnp.where(before, middle, low), jnp.where(before, high, middle)), None

    ranks = jnp.sign(ends).astype(integer) * jax.lax.bitcast_convert_type(abs(ends), integer)
    (low, _), _ = jax.lax.scan(halve, varying_as((ranks[:-1], ranks[1:]), positive), length=8 * ends.dtype.itemsize)
    return jnp.sort(jnp.where(positive[:-1] != positive[1:], as_float(low), jnp.inf))


def moving_with(function: Callable[[Array], Array], roots: Array) -> Array:
    """The roots, with the first derivative that the implicit function theorem gives them."""
    found = jnp.isfinite(roots)
    at = jnp.where(found, roots, 0)
    value, slope = jax.jvp(function, (at,), (jnp.ones_like(at),))
    slope = jax.lax.stop_gradient(jnp.where(found & (slope != 0), slope, jnp.inf))
    return roots - (value - jax.lax.stop_gradient(value)) / slope
