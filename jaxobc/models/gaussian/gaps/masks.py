"""What the routes for gaps share."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.base.types import T
from jaxobc.compiler.batching import for_batch
from jaxobc.numerics import linalg


def mask_of(sample: Sample) -> Array:
    return jnp.ones(sample.X.shape, bool) if sample.observed is None else sample.observed


def only_rows(sample: Sample, kept: Array) -> Sample:
    """The sample, without its mask, in which the other rows have weight 0. A mark on a weight stays."""
    return dataclasses.replace(sample, weights=sample.weights * kept.astype(sample.weights.dtype), observed=None)


def by_column(function: Callable[[Sample], T], sample: Sample) -> T:
    """Apply a function to each column's observed rows. It must treat columns apart, and return them last."""
    if sample.observed is None:
        return function(sample)

    def of_column(x: Array, seen: Array) -> T:
        result = function(dataclasses.replace(only_rows(sample, seen), X=x[:, None]))
        return jax.tree.map(lambda leaf: leaf[..., 0], result)

    return jax.vmap(for_batch(of_column, sample.X.shape[1]), 1, -1)(sample.X, sample.observed)


def restricted(matrices: Array, kept: Array) -> Array:
    """Matrices that are the identity outside the kept rows and columns."""
    return jnp.where(kept[..., :, None] & kept[..., None, :], matrices, linalg.identity(matrices))


def refuse_improper(proper: np.ndarray, possible: np.ndarray | bool, cause: str) -> None:
    """Raise for the first class and feature, (K, D), that can occur and is not proper."""
    for y, j in np.argwhere(~proper & np.reshape(possible, (-1, 1))):
        raise ValueError(
            f"The model is improper in feature {j} of class {y}: {cause}. "
            "It needs more observed values of that feature, or a proper prior."
        )
