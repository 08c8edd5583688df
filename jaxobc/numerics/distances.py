"""Squared distances from a point to many centres by matrix products, without the cancellation of an expanded square."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler.batching import in_batches
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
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


def distance_gaps(point: Array, centres: Array, weights: Array, used: Array) -> tuple[Array, Array, Array]:
    """Each weighted squared distance less the least of those used, that least, and the s whose square scales both.

    One product of the centres with the point finds a centre that is about the nearest, and gives the derivatives. A
    second, with the point's offset from that centre, gives values whose error is that of rounding the arguments.
    """
    reach = jnp.sqrt(weights.max())
    shrink = overflow_guard(abs(centres).sum(1).max() * jnp.maximum(reach, 1))
    scale = jnp.minimum(shrink, overflow_guard(abs(point).sum() * jnp.maximum(reach, 1)))
    point, centres, rest = point * scale, centres * shrink, scale / shrink
    rough = rest * (rest * linalg.square_norm(centres) - 2 * dense.einsum("kd,d->k", centres, point))
    base = linalg.square_norm(point)

    def least(gaps: Array, base: Array) -> Array:
        return jnp.maximum(tx.argmin(jnp.where(used, weights * gaps + (weights - weights.min()) * base, np.inf)), 0)

    point, centres = jax.lax.stop_gradient((point, centres))
    near = least(rough, base)
    table = in_batches(lambda one: linalg.square_norm(centres - one[None]), centres, -(-_TABLE_BATCH // centres.size))
    offset = point - rest * centres[near]
    along = dense.einsum("kd,d->k", centres, offset)
    gaps, distance = rest * (rest * table[near] - 2 * (along - along[near])), linalg.square_norm(offset)

    def moving(value: Array) -> Array:
        return value - jax.lax.stop_gradient(value)

    return *_less_nearest(gaps + moving(rough), distance + moving(base), weights, least(gaps, distance)), scale
