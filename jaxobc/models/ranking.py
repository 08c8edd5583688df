"""Shortcut: what a model says in closed form of a classifier's AUC and false-positive rate."""

from functools import singledispatch

from jax import Array

from jaxobc.base.protocols import Classifier, Model


@singledispatch
def has_independent_classes(model: Model) -> bool:
    """Whether the classes' densities are known to be independent, so that the effective AUC is the expected one."""
    return False


@singledispatch
def area_moments(model: Model, classifier: Classifier) -> tuple[Array, Array] | None:
    """With two classes, the exact mean and variance of the true AUC, or None if they have to be drawn."""
    return None


@singledispatch
def safe_threshold(model: Model, classifier: Classifier, positive: int, fpr: Array, confidence: Array) -> Array | None:
    """With two classes, a threshold whose true false-positive rate is at most `fpr` with that probability, or None."""
    return None
