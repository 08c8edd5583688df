"""What a model says of a classifier's rates and AUC, without drawing populations."""

from functools import singledispatch

from jax import Array

from jaxobc.protocols import Classifier, Model


@singledispatch
def area_moments(model: Model, classifier: Classifier) -> tuple[Array, Array] | None:
    """With two classes, the exact mean and variance of the true AUC, or None if they have to be drawn."""
    return None


@singledispatch
def safe_threshold(model: Model, classifier: Classifier, positive: int, fpr: Array, confidence: Array) -> Array | None:
    """With two classes, a threshold whose true false-positive rate is at most `fpr` with that probability, or None."""
    return None
