"""Loops and maps that keep their memory bounded and work under ``shard_map``."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def in_batches(function: Callable[[Array], Any], inputs: Array, size: int) -> Any:
    """``vmap`` over at most `size` inputs at a time. Unlike ``lax.map`` it pads, and so compiles one body."""
    batches = -(-len(inputs) // size)
    if batches == 1:
        return jax.vmap(function)(inputs)
    padded = jnp.resize(inputs, (batches, -(-len(inputs) // batches)))
    results = jax.lax.map(jax.vmap(function), padded)
    return jax.tree.map(lambda values: values.reshape(padded.size, *values.shape[2:])[: len(inputs)], results)


def _first(leaf: Any) -> Array:
    leaf = jnp.asarray(leaf)
    leaf = jax.random.key_data(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else jax.lax.stop_gradient(leaf)
    return leaf.ravel()[:1].sum()


def varying_as(carry: Any, inputs: Any) -> Any:
    """A loop's first carry, unchanged, but varying under ``vmap`` and ``shard_map`` wherever the inputs do."""
    anchor = sum(_first(leaf) for leaf in jax.tree.leaves(inputs)) > 0
    return jax.tree.map(lambda leaf: jnp.where(anchor, leaf, leaf), carry)
