"""Squared distances from a point to many centres by matrix products, without the cancellation of an expanded square."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler.batching import in_batches, varying_as
from jaxobc.compiler.branching import anywhere
from jaxobc.numerics import extremes, linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.special import overflow_guard

_TABLE_BATCH = 2**18  # differences held at once


def least_magnitudes(centres: Array, used: Array) -> Array:
    """An origin from which no used centre is further, in any coordinate, than twice its distance from 0."""
    centres = jax.lax.stop_gradient(centres)
    return jnp.take_along_axis(centres, jnp.where(used[:, None], abs(centres), np.inf).argmin(0)[None], 0)[0]


def _less_nearest(gaps: Array, base: Array, weights: Array, nearest: Array) -> tuple[Array, Array]:
    """From distances base + gaps: the weighted ones less that at an index, and that one."""
    here = jnp.arange(len(gaps), dtype=nearest.dtype) == nearest
    weight, gap = (jnp.where(here, each, 0).sum() for each in (weights, gaps))
    return (weights * gaps - weight * gap) + (weights - weight) * base, weight * (base + gap)


def _nearest(gaps: Array, base: Array, weights: Array, used: Array) -> Array:
    return jnp.maximum(extremes.argmin(jnp.where(used, weights * gaps + (weights - weights.min()) * base, np.inf)), 0)


def _along(centres: Array, point: Array) -> Array:
    return dense.einsum("d,kd->k", point, centres)


def _about_nearest(point: Array, centres: Array, weights: Array, used: Array) -> tuple[Array, Array, Array]:
    """As `_gaps`, for any point. One product finds about the nearest centre, and a second starts there."""
    reach = jnp.maximum(jnp.sqrt(weights.max()), 1)
    shrink = overflow_guard(abs(centres).sum(1).max() * reach)
    scale = jnp.minimum(shrink, overflow_guard(abs(point).sum() * reach))
    point = point * scale
    centres = centres * shrink
    rest = scale / shrink
    rough = rest * (rest * linalg.square_norm(centres) - 2 * _along(centres, point))
    near = _nearest(rough, linalg.square_norm(point), weights, used)
    table = in_batches(lambda one: linalg.square_norm(centres - one[None]), centres, -(-_TABLE_BATCH // centres.size))
    offset = point - rest * centres[near]
    along = _along(centres, offset)
    return rest * (rest * table[near] - 2 * (along - along[near])), linalg.square_norm(offset), scale


@jax.custom_jvp
def _gaps(point: Array, centres: Array, weights: Array, used: Array) -> tuple[Array, Array, Array]:
    """Squared distances as gaps and a base, whose error is that of rounding the arguments, and the s that scales them.

    The expanded square is that good unless it overflows, or the point is much closer to its centre than the origin is.
    """
    squares = linalg.square_norm(centres)
    base = linalg.square_norm(point)
    gaps = squares - 2 * _along(centres, point)
    here = jnp.arange(len(gaps), dtype=jnp.int32) == _nearest(gaps, base, weights, used)
    square, gap = (jnp.where(here, each, 0).sum() for each in (squares, gaps))
    size = jnp.sqrt((base + squares.max()) * jnp.maximum(weights.max(), 1))
    is_sound = (square <= 4 * (base + gap)) & (overflow_guard(size) == 1)
    quick = gaps - gap, base + gap, jnp.ones_like(base)

    def mended() -> tuple[Array, Array, Array]:
        return jax.tree.map(
            functools.partial(jnp.where, is_sound), quick, _about_nearest(point, centres, weights, used)
        )

    return jax.lax.cond(anywhere(~is_sound), mended, lambda: varying_as(quick, (weights, used)))


@_gaps.defjvp
def _gaps_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    """Only base + gaps has a meaning, so the two may share out its change as the expanded square does."""
    point, centres, *_ = primals
    step, moves, *_ = tangents
    values = _gaps(*primals)
    gaps = (centres * moves).sum(1) - _along(moves, point) - _along(centres, step)
    base = (point * step).sum()
    scale = values[2]
    return values, (2 * scale * (scale * gaps), 2 * scale * (scale * base), jnp.zeros_like(scale))


def distance_gaps(point: Array, centres: Array, weights: Array, used: Array) -> tuple[Array, Array, Array]:
    """Each weighted squared distance less the least of those used, that least, and the s whose square scales both."""
    gaps, base, scale = _gaps(point, centres, weights, used)
    return *_less_nearest(gaps, base, weights, _nearest(gaps, base, weights, used)), jax.lax.stop_gradient(scale)
