"""The losses of decisions, and of a classifier on given points."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler.batching import at_each_point
from jaxobc.compiler.closures import explicit
from jaxobc.numerics.derivatives import COUNT_HAS_NO_GRADIENT, no_derivative
from jaxobc.protocols import Classifier


def loss_of(decision: Array, y: Array, loss: Array | None, dtype: np.dtype) -> Array:
    """loss[decision, y], or NaN for the undefined decision -1."""
    # With `poison`, two kernels would read the decision, and XLA would split it into many that repeat each other.
    if loss is None:
        return jnp.where(decision >= 0, (decision != y).astype(dtype), np.nan)
    return loss[decision, y] * jnp.where(decision >= 0, 1, np.nan).astype(dtype)


def point_losses(classifier: Classifier, X: Array, y: Array, loss: Array | None, dtype: np.dtype) -> Array:
    """The loss at each labelled point. A derivative in the classifier or the points raises."""
    classifier, X = no_derivative(explicit((classifier, X), classifier.space, dtype), COUNT_HAS_NO_GRADIENT)
    return loss_of(at_each_point(classifier.decide, X, classifier), y, loss, dtype)
