"""NaN as the mark of a failed check, in a form that XLA cannot fold away."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.types import T, is_float, map_floats


def poison(array: Any, ok: Any) -> Array:
    """NaN wherever `ok` is false.

    The product makes the gradient NaN too, which ``where`` would make 0. The sum keeps the NaN where the array is a
    converted boolean, since XLA turns a product with one into a choice between the other factor and 0.
    """
    if ok is True:
        return array
    one = jnp.asarray(ok, jnp.result_type(array))  # JAX 0.10 cannot choose between two constants on a mesh
    factor = jnp.where(ok, one, np.nan)
    return array * factor + (factor - 1)


def poison_all(tree: T, ok: Any) -> T:
    """`poison` on every float leaf."""
    return map_floats(lambda leaf: poison(leaf, ok), tree)


def is_unmarked(tree: Any) -> Array:
    """Whether no leaf holds NaN."""
    return ~jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(tree) if is_float(leaf)], bool).any()
