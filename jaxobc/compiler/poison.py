"""NaN as the mark of a failed check, in a form that XLA cannot fold away."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.types import T, Tensor, is_float, map_floats
from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.unrolled import apply, is_constant, is_unrolled, where


def poison(tensor: Tensor, ok: Tensor) -> Tensor:
    """NaN wherever `ok` is false. Structural zeros stay. Where arguments are checked, use `checks.cast`.

    The product makes the gradient NaN too, which ``where`` would make 0. The sum keeps the NaN where the tensor is a
    converted boolean, since XLA turns a product with one into a choice between the other factor and 0.
    """
    if ok is True:
        return tensor
    factor = materialize(where(ok, 1.0, np.nan))
    return apply(
        lambda value, f: value if is_constant(value, 0) and is_unrolled(tensor) else value * f + (f - 1), tensor, factor
    )


def poison_all(tree: T, ok: Any) -> T:
    """`poison` on every float leaf."""
    return map_floats(lambda leaf: poison(leaf, ok), tree)


def is_unmarked(tree: Any) -> Array:
    """Whether no leaf holds NaN."""
    return ~jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(tree) if is_float(leaf)], bool).any()
