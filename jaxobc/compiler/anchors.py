"""A flag that varies under ``vmap`` and ``shard_map`` wherever some values do, to make others vary with them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.types import is_key


def _first(leaf: Any) -> Array:
    leaf = jnp.asarray(leaf)
    leaf = jax.random.key_data(leaf) if is_key(leaf) else jax.lax.stop_gradient(leaf)
    return leaf[(slice(1),) * leaf.ndim].astype(np.float32).sum()


def anchor_of(*trees: Any) -> Any:
    """The flag, whose value means nothing."""
    return sum(_first(leaf) for leaf in jax.tree.leaves(trees)) > 0


def anchored(anchor: Any, array: Any) -> Array:
    """The array, unchanged, but varying wherever the anchor does. XLA folds the choice away."""
    return jnp.where(anchor, array, array)
