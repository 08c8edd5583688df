"""What a model says of a classifier's rates and AUC, without drawing populations."""

from functools import singledispatch

from jax import Array

from jaxobc.base.protocols import Classifier, Model, Population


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


@singledispatch
def for_expected_rates(model: Model, effective: Population, positive: int | None) -> Population:
    """The population whose rates are the model's expected ones: within each class, or within one class and the rest.

    It is the effective one where c is independent of the densities. Otherwise that favours, in each class, the
    populations in which the class is common.
    """
    return effective
