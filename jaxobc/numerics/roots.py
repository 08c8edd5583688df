"""Real roots in a fixed number of steps. Roots come in rising order, padded with infinity."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.jaxprs import moving_leaves
from jaxobc.compiler.sealing import sealed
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


def _bisected(is_before: Callable[[Array], Array], low: Array, high: Array, reads: Any) -> tuple[Array, Array]:
    """Neighbouring floats between which an elementwise test turns false. Halving bit patterns suits any scale."""
    integer = jnp.int64 if is_double(low) else jnp.int32

    def as_float(rank: Array) -> Array:
        return jnp.sign(rank).astype(low.dtype) * jax.lax.bitcast_convert_type(abs(rank), low.dtype)

    def halve(bracket: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        left, right = bracket
        middle = (left >> 1) + (right >> 1) + (left & right & 1)
        before = is_before(as_float(middle))
        return (jnp.where(before, middle, left), jnp.where(before, right, middle)), None

    ranks = tuple(jnp.sign(x).astype(integer) * jax.lax.bitcast_convert_type(abs(x), integer) for x in (low, high))
    (left, right), _ = jax.lax.scan(halve, varying_as(ranks, reads), length=8 * low.dtype.itemsize)
    return as_float(left), as_float(right)


def monotone_roots(function: Callable[[Array], Array], breaks: Array, reach: float) -> Array:
    """The sign changes within +-reach of an elementwise function that is monotone between sorted `breaks`.

    The roots are right to the last place, and carry no derivative.
    """
    ends = jnp.pad(jnp.clip(jax.lax.stop_gradient(breaks), -reach, reach), 1, constant_values=(-reach, reach))
    positive = function(ends) > 0
    low, _ = _bisected(lambda x: (function(x) > 0) == positive[:-1], ends[:-1], ends[1:], positive)
    return jnp.sort(jnp.where(positive[:-1] != positive[1:], low, jnp.inf))


def _partial_derivatives(
    function: Callable[[Any, Array], Array], parameters: Any, tangent: Any, t: Array
) -> tuple[Array, Array]:
    """Of an elementwise ``function(parameters, t)``: its change along the parameters' tangent, and its slope in t."""
    leaves, steps, rebuilt = moving_leaves(parameters, tangent)
    change = jax.jvp(lambda moved: function(rebuilt(moved), t), (leaves,), (steps,))[1]
    slope = jax.jvp(functools.partial(function, parameters), (t,), (jnp.ones_like(t),))[1]
    return change, slope


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def falling_root(function: Callable[[Any, Array], Array], parameters: Any, like: Array) -> Array:
    """The floats just before and after a falling ``function(parameters, t)`` stops being positive, (2,).

    A NaN is taken for an overflow far from the root. The derivative is that of the implicit function theorem.
    """

    def is_before(t: Array) -> Array:
        value = function(parameters, t)
        return jnp.where(jnp.isnan(value), t < 0, value > 0)

    reach = jnp.asarray(jnp.finfo(like.dtype).max, like.dtype)
    return jnp.stack(_bisected(is_before, -reach, reach, parameters))


@functools.partial(falling_root.defjvp, symbolic_zeros=True)
def _falling_root_jvp(function: Callable[[Any, Array], Array], primals: Any, tangents: Any) -> tuple[Array, Array]:
    ends = sealed(functools.partial(falling_root, function), *primals)
    change, slope = _partial_derivatives(function, primals[0], tangents[0], ends[1])
    return ends, jnp.broadcast_to(-change / slope, 2)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def moving_with(function: Callable[[Any, Array], Array], parameters: Any, roots: Array) -> Array:
    """Roots of an elementwise ``function(parameters, t)``, with the derivatives of the implicit function theorem."""
    return varying_as(roots, parameters)


@functools.partial(moving_with.defjvp, symbolic_zeros=True)
def _moving_with_jvp(function: Callable[[Any, Array], Array], primals: Any, tangents: Any) -> tuple[Array, Array]:
    roots = sealed(functools.partial(moving_with, function), *primals)
    found = jnp.isfinite(roots)
    change, slope = _partial_derivatives(function, primals[0], tangents[0], jnp.where(found, roots, 0))
    moves = found & (slope != 0)
    return roots, jnp.where(moves, -change / jnp.where(moves, slope, 1), 0)
