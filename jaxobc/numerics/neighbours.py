"""The votes of the nearest rows, for many points and many weightings of the rows at once."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.batching import chained, varying_as
from jaxobc.compiler.branching import anywhere
from jaxobc.compiler.fusion import materialize, stored, stored_transposed
from jaxobc.numerics.linalg.dense import matmul_with_ones


def square_distances(X: Array, points: Array, scale: Array) -> Array:
    """(row, point), in units of 1 / scale, for points as (D, point)."""

    def add(total: Array, column: Array, coordinates: Array) -> Array:
        offsets = (column[:, None] - coordinates[None]) * scale
        return total + offsets * offsets

    return chained(add, jnp.zeros((len(X), points.shape[1]), X.dtype), X.T, stored(points))


def _first_nearest(distances: Array) -> Array:
    def compare(least: tuple[Array, Array], own: Array, row: Array) -> tuple[Array, Array]:
        return jnp.minimum(least[0], own), jnp.where(own < least[0], row, least[1])

    start = distances[0], jnp.zeros(distances.shape[1], jnp.int32)
    return chained(compare, start, distances, jnp.arange(len(distances), dtype=jnp.int32))[1]


def votes(distances: Array, weights: Array, y: Array, classes: int, wanted: Array) -> Array:
    """Each class's votes, (class, point, weighting). Rows vote from the nearest on, and equally near ones in order.

    Args:
        distances: (row, point), not negative.
        weights: The most votes of each row, (weighting, row).
        wanted: How many votes to gather, (weighting, point).
    """
    rows = jnp.arange(len(y), dtype=jnp.int32)[:, None]
    by_row, wanted = (stored_transposed(each).T for each in (weights, wanted))
    # A vote is added to its class's count and taken from a last one, which holds the votes still wanted.
    shares = jnp.vstack([jax.nn.one_hot(y, classes, dtype=weights.dtype).T, -jnp.ones_like(weights[:1])])
    bits = jax.lax.bitcast_convert_type(distances, f"i{distances.dtype.itemsize}")  # they order as the distances do

    def vote(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """The nearest row is found a step ahead, or XLA would find it again for each use."""
        step, bits, nearest, counts = state
        own = materialize(by_row.at[nearest].get(mode="promise_in_bounds"))
        cast = materialize(jnp.where(own < counts[-1], own, counts[-1]))
        counts += materialize(shares.at[:, nearest].get(mode="promise_in_bounds"))[..., None] * cast[None]
        bits = jnp.where(rows == nearest[None], jnp.iinfo(bits.dtype).max, bits)
        return step + 1, bits, _first_nearest(bits), counts

    def goes_on(state: tuple[Array, ...]) -> Array:
        return (state[0] < len(y)) & anywhere(matmul_with_ones(state[-1][-1].ravel()) > 0)

    start = bits, _first_nearest(bits), jnp.pad(wanted[None], ((classes, 0), (0, 0), (0, 0)))
    return jax.lax.while_loop(goes_on, vote, (jnp.int32(0), *varying_as(start, (bits, weights, y, wanted))))[-1][:-1]
