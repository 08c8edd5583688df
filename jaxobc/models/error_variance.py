"""Shortcut: the variance of a classifier's true error in closed form."""

from functools import singledispatch

import jax.numpy as jnp
from jax import Array

from jaxobc.models.class_probabilities import ConjugateModel
from jaxobc.numerics import linalg
from jaxobc.protocols import Classifier, Model


@singledispatch
def error_variance(model: Model, classifier: Classifier, loss: Array) -> Array | None:
    """The exact variance of a classifier's true error under a model, or None if it has to be drawn."""
    return None


def variance_over_classes(model: ConjugateModel, means: Array, covariance: Array) -> Array:
    """Of sum_y c[y] error[y], from the means and covariance matrix of the classes' errors."""
    c = model.expected_c()
    within = (linalg.outer(c, c) * covariance).sum()
    if model.alpha is not None:  # Cov(c) = (diag(c) - c c^T) / (sum(alpha) + 1), arranged so that nothing cancels
        spread = (c * (jnp.diagonal(covariance) + (means - (c * means).sum()) ** 2)).sum()
        within = (model.alpha.sum() * within + spread) / (model.alpha.sum() + 1)
    return jnp.maximum(within, 0)
