"""Shortcuts: what a model says in closed form of a classifier, and of the points that it has yet to see."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxobc.base.types import Sampling
from jaxobc.models.class_probabilities import ConjugateModel
from jaxobc.numerics import linalg
from jaxobc.protocols import Classifier, Model


@singledispatch
def error_variance(model: Model, classifier: Classifier, loss: Array) -> Array | None:
    """The exact variance of a classifier's true error under a model, or None if it has to be drawn."""
    return None


def variance_over_classes(model: ConjugateModel, means: Array, covariance: Array) -> Array:
    """The variance of sum_y c[y] error[y], from the means and covariance matrix of the classes' errors."""
    c = model.expected_c()
    within = (linalg.outer(c, c) * covariance).sum()
    if model.alpha is not None:  # Cov(c) = (diag(c) - c c^T) / (sum(alpha) + 1), arranged so that nothing cancels
        spread = (c * (jnp.diagonal(covariance) + (means - (c * means).sum()) ** 2)).sum()
        within = (model.alpha.sum() * within + spread) / (model.alpha.sum() + 1)
    return jnp.maximum(within, 0)


@singledispatch
def area_moments(model: Model, classifier: Classifier) -> tuple[Array, Array] | None:
    """With two classes, the exact mean and variance of the true AUC, or None if they have to be drawn."""
    return None


@singledispatch
def safe_threshold(model: Model, classifier: Classifier, positive: int, fpr: Array, confidence: Array) -> Array | None:
    """With two classes, a threshold whose true false-positive rate is at most `fpr` with that probability, or None."""
    return None


class ClosedForm(NamedTuple):
    """A value, which is right where it `holds`. That is True if the types alone promise it."""

    value: Array
    holds: Any = True


@singledispatch
def exact_mocu(model: Model, loss: Array) -> ClosedForm | None:
    """The OBC's expected error less the expected Bayes error."""
    return None


@singledispatch
def exact_forecast(model: Model, counts: Array, bounds: tuple[int, ...], loss: Array) -> ClosedForm | None:
    """The OBC's expected error after so many more points of each class, which are at most the static `bounds`."""
    return None


Updated = Callable[[Array, Array], tuple[Array, Array]]
"""From one more point and its label to the effective c, (K,), and the log densities at some points, (K, n)."""


@singledispatch
def rank_one_update(model: Model, points: Array, sampling: Sampling) -> Updated | None:
    """The effective population at these points after one more, with no new factorisation."""
    return None
