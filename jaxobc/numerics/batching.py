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


def varying_as(carry: Any, inputs: Any) -> Any:
    """A loop's first carry, unchanged, but typed by ``shard_map`` as varying wherever the loop's inputs do."""
    anchor = sum(leaf.ravel()[:1].sum() for leaf in jax.tree.leaves(jax.lax.stop_gradient(inputs))) > 0
    return jax.tree.map(lambda leaf: jnp.where(anchor, leaf, leaf), carry)
