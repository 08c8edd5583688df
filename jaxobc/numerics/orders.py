"""Ranks and tallies of whole numbers. A few are compared in pairs, since a CPU sorts and scatters one at a time."""

import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.batching import chained
from jaxobc.compiler.fusion import stored
from jaxobc.compiler.layout import compares_pairs


def _inverse(permutation: Array) -> Array:
    return jnp.zeros_like(permutation).at[permutation].set(jnp.arange(len(permutation), dtype=permutation.dtype))


def order_and_ranks(first: Array, second: Array) -> tuple[Array, Array]:
    """The entries in the order of `first`, then of `second`, and then of their places; and each one's rank there."""
    places = jnp.arange(len(first), dtype=jnp.int32)
    if not compares_pairs(len(first), ranks=True):
        order = jnp.lexsort((second, first)).astype(jnp.int32)
        return order, _inverse(order)

    def count(ranks: Array, own_first: Array, own_second: Array, place: Array) -> Array:
        is_ahead = jnp.where(own_second == second, place < places, own_second < second)
        return ranks + jnp.where(own_first == first, is_ahead, own_first < first).astype(ranks.dtype)

    ranks = stored(chained(count, jnp.zeros_like(places), first, stored(second), places))
    return _inverse(ranks), ranks


def occurrences(wanted: Array, values: Array) -> Array:
    """How often each wanted number, from 0 to one less than their count, is among the values."""
    if not compares_pairs(len(wanted)):
        return jnp.zeros_like(wanted).at[values].add(1, mode="drop")[wanted]

    def count(counts: Array, value: Array) -> Array:
        return counts + (wanted == value).astype(counts.dtype)

    return stored(chained(count, jnp.zeros_like(wanted), stored(values)))
