"""The least of some values, and where it is."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.layout import FEW, is_chained

_GROUP = 16


def least(values: Array) -> tuple[Array, Array]:
    """The first index of the least entry of a vector, and that entry. Any NaN gives -1 and NaN."""
    if is_chained(len(values)):
        low, *others = materialize(values)
        index = jnp.int32(0)
        for place, value in enumerate(others, 1):
            index = jax.lax.select(value < low, np.int32(place), index)
            low = jnp.minimum(low, value)
    else:
        index = jnp.argmin(values).astype(jnp.int32)
        low = values.min()
    return jnp.where(jnp.isnan(low), -1, index), low


def argmin(values: Array) -> Array:
    return least(values)[0]


def greatest(values: Array, count: int) -> tuple[Array, Array]:
    """``top_k``, with ties in any order. Of a long vector it looks only in the groups whose maxima are greatest."""
    if len(values) < 4 * _GROUP * count or not is_chained(_GROUP):
        # If they were sliced, XLA would sort it all. On several devices, one barrier for both aborts the compiler.
        best, places = map(jax.lax.optimization_barrier, jax.lax.top_k(values, count))
        return best, places
    table = jnp.pad(materialize(values), (0, -len(values) % _GROUP), constant_values=-jnp.inf).reshape(_GROUP, -1)
    _, groups = greatest(materialize(functools.reduce(jnp.maximum, table)), count)
    places = (jnp.arange(_GROUP, dtype=groups.dtype)[:, None] * table.shape[1] + groups[None]).ravel()
    best, among = greatest(table.ravel()[places], count)
    return best, places[among]


@jax.custom_jvp
def _lesser(a: Array, b: Array) -> Array:
    return jnp.minimum(a, b)


@_lesser.defjvp
def _lesser_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    share = (1 + jnp.sign(jax.lax.stop_gradient(primals[1] - primals[0]))) / 2
    return _lesser(*primals), share * tangents[0] + (1 - share) * tangents[1]


def lowest(values: Array) -> Array:
    """The least of some finite values. JAX's derivative finds it by ==, which fails where XLA computes it twice."""
    return functools.reduce(_lesser, values) if len(values) <= FEW else _lowest_of_many(values)


@jax.custom_jvp
def _lowest_of_many(values: Array) -> Array:
    return values.min()


_lowest_of_many.defjvps(
    lambda change, _, values: jnp.where(jnp.arange(len(values)) == jnp.argmin(values), change, 0).sum()
)
