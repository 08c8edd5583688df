"""Mapping in bounded memory."""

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
