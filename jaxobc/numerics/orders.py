"""Ranks and tallies of whole numbers. A few are compared in pairs, since a CPU sorts and scatters one at a time."""

import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.batching import chained
from jaxobc.compiler.fusion import stored
from jaxobc.compiler.layout import compares_pairs


def ranks_by(first: Array, second: Array) -> Array:
    """Each entry's place in the order of `first`, then of `second`, and then of the entries."""
    places = jnp.arange(len(first), dtype=jnp.int32)
    if not compares_pairs(len(first)):
        return jnp.zeros_like(places).at[jnp.lexsort((second, first))].set(places)

    def count(ranks: Array, own_first: Array, own_second: Array, place: Array) -> Array:
        is_ahead = jnp.where(own_second == second, place < places, own_second < second)
        return ranks + jnp.where(own_first == first, is_ahead, own_first < first).astype(ranks.dtype)

    return stored(chained(count, jnp.zeros_like(places), first, stored(second), places))


def occurrences(wanted: Array, values: Array) -> Array:
    """How often each wanted number, from 0 to one less than their count, is among the values."""
    if not compares_pairs(len(wanted)):
        return jnp.zeros_like(wanted).at[values].add(1, mode="drop")[wanted]

    def count(counts: Array, value: Array) -> Array:
        return counts + (wanted == value).astype(counts.dtype)

    return stored(chained(count, jnp.zeros_like(wanted), stored(values)))
