"""The votes of the nearest rows, for many points and many weightings of the rows at once."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.batching import chained, varying_as
from jaxobc.compiler.branching import anywhere
from jaxobc.compiler.fusion import materialize, stored, stored_transposed
from jaxobc.numerics.linalg.dense import matmul_with_ones


def square_distances(X: Array, used: Array, points: Array, scale: Array) -> Array:
    """(row, point), in units of 1 / scale, for points as (D, point). Those of a row that is not used are infinite."""

    def add(total: Array, column: Array, coordinates: Array) -> Array:
        offsets = (column[:, None] - coordinates[None]) * scale
        return total + offsets * offsets

    start = jnp.broadcast_to(jnp.where(used, 0, jnp.inf).astype(X.dtype)[:, None], (len(X), points.shape[1]))
    return chained(add, start, X.T, stored(points))


def _first_nearest(distances: Array) -> Array:
    def compare(least: tuple[Array, Array], own: Array, row: Array) -> tuple[Array, Array]:
        is_nearer = own < least[0]
        return jax.lax.select(is_nearer, own, least[0]), jnp.where(is_nearer, row, least[1])

    start = distances[0], jnp.zeros(distances.shape[1], jnp.int32)
    return chained(compare, start, distances, jnp.arange(len(distances), dtype=jnp.int32))[1]


def votes(distances: Array, weights: Array, y: Array, classes: int, wanted: Array) -> Array:
    """Each class's votes, (class, point, weighting). Rows vote from the nearest on, and equally near ones in order.

    The votes mean nothing unless the rows at finite distances can give as many as are wanted.

    Args:
        distances: (row, point).
        weights: The most votes of each row, (weighting, row).
        wanted: How many votes to gather, (weighting, point).
    """
    rows = jnp.arange(len(y), dtype=jnp.int32)[:, None]
    by_row, wanted = (each.T if len(each) == 1 else stored_transposed(each).T for each in (weights, wanted))
    labels = jnp.arange(classes + 1, dtype=y.dtype)[:, None]

    def vote(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """The nearest row is found a step ahead, or XLA would find it again for each use."""
        step, distances, nearest, counts = state
        own, label = (
            each.at[nearest].get(mode="promise_in_bounds", wrap_negative_indices=False) for each in (by_row, y)
        )
        cast = materialize(jnp.where(own < counts[-1], own, counts[-1]))
        # A vote is added to its class's count, and taken from a last one of the votes that are still wanted.
        signs = jnp.where(labels == classes, -1, (labels == label[None]).astype(cast.dtype))
        distances = jnp.where(rows == nearest[None], jnp.inf, distances)
        return step + 1, distances, _first_nearest(distances), counts + signs[..., None] * cast[None]

    def goes_on(state: tuple[Array, ...]) -> Array:
        return (state[0] < len(y)) & anywhere(matmul_with_ones(state[-1][-1].ravel()) > 0)

    start = distances, _first_nearest(distances), jnp.pad(wanted[None], ((classes, 0), (0, 0), (0, 0)))
    start = varying_as(start, (distances, weights, y, wanted))
    return jax.lax.while_loop(goes_on, vote, (jnp.int32(0), *start))[-1][:-1]
