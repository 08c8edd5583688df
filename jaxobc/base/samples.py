"""Training data, as models and rules get them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxobc.base.spaces import Space
from jaxobc.base.types import Sampling, pytree, static


@pytree
class Sample:
    """Checked training data.

    Attributes:
        X: Finite points, (n, D); or bins, (n,).
        y: Labels from 0 to K - 1, (n,).
        weights: How many times each row counts, (n,). It may be 0 or a fraction, and is NaN if a check failed.
        classes: K.
        sampling: "random" if the class counts are evidence about the class probabilities, else "stratified" or None.
    """

    X: Array
    y: Array
    weights: Array
    classes: int = static()
    bins: int | None = static()
    sampling: Sampling | None = static(default=None)

    @property
    def space(self) -> Space:
        return Space(self.X.shape[1:], self.bins)

    def class_weights(self) -> Array:
        """(K, n): each row's weight in its own class, and 0 in the others."""
        member = self.y[None] == jnp.arange(self.classes, dtype=self.y.dtype)[:, None]
        return member.astype(self.weights.dtype) * self.weights[None]


class Needs(NamedTuple):
    """Which Gaussian sufficient statistics a consumer reads, beyond counts, means and pooled variances."""

    matrix: bool = False
    by_class: bool = False
