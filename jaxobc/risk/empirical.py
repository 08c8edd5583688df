"""The losses of decisions, and of a classifier on given points."""

import jax
import numpy as np
from jax import Array

from jaxobc.base.protocols import Classifier
from jaxobc.base.types import Tensor
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.closures import explicit
from jaxobc.numerics.derivatives import COUNT_HAS_NO_GRADIENT, no_derivative


def loss_of(decision: Array, y: Array, loss: Tensor | None, dtype: np.dtype) -> Array:
    """loss[decision, y], or NaN for the undefined decision -1."""
    value = (decision != y).astype(dtype) if loss is None else tx.pack(loss)[decision, y]
    return tx.poison(value, decision >= 0)


def point_losses(classifier: Classifier, X: Array, y: Array, loss: Tensor | None, dtype: np.dtype) -> Array:
    """The loss at each labelled point. A derivative in the classifier or the points raises."""
    classifier, X = no_derivative((explicit(classifier, classifier.space.point(dtype)), X), COUNT_HAS_NO_GRADIENT)
    return loss_of(jax.vmap(classifier.decide)(X), y, loss, dtype)
