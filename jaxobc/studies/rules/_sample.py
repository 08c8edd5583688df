"""What the rules that hold no prior have in common."""

import abc
import types
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_class_probabilities, as_loss, classes_in
from jaxobc.base.data import as_sample, count_classes, require_aligned
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data, pytree
from jaxobc.compiler.calls import jit
from jaxobc.numerics.special import divide
from jaxobc.protocols import Classifier
from jaxobc.studies.protocols import Rule, require_features


def as_known_c(c: Data) -> Array | None:
    """Checked class probabilities for any number of classes, or None."""
    return None if c is None else as_class_probabilities(c, checks.numbers("c", c).size, checks.float_dtype(c))


def check_known_c(name: str, c: Array | None, classes: int) -> None:
    if c is not None:
        checks.shaped(f"The c of {name}", c, (classes,), "one probability a class")


def weight_per_point(c: Array | None, count: Array) -> Array:
    """What one point of each class counts for; NaN if a class that is known to occur has none."""
    if c is None:
        return poison(jnp.ones_like(count), ~jnp.isnan(count))
    return poison(divide(c.astype(count.dtype), count), ((count > 0) | (c <= 0)).all())


@pytree
class SampleRule(Rule):
    """A rule that learns its classes and features from the sample.

    Attributes:
        c: Known class probabilities, or None for the sample's proportions.
    """

    c: Array | None

    def probabilities(self, count: Array) -> Array:
        if self.c is None:
            return count / count.sum()
        return self.c.astype(count.dtype)

    def check_truth(self, name: str, truth: Any) -> None:
        require_features(name, truth.space)
        check_known_c(name, self.c, truth.classes)

    def space_of(self, X: Any) -> Space:
        if X.ndim != 2:
            raise ValueError(f"X must have shape (n, D), but has shape {X.shape}.")
        return Space(X.shape[1:])

    @abc.abstractmethod
    def requirements(self, sample: Sample) -> str:
        """What the rule needs of a sample."""

    def why_undefined(self, sample: Sample) -> str:
        return (
            f"The rule is undefined on this sample. It needs {self.requirements(sample)}. "
            f"Weights count as points; by class they sum to {np.asarray(sample.class_weights().sum(1)).tolist()}."
        )

    def __call__(self, key: Any, X: Data, y: Data, weights: Data = None, loss: Data = None) -> Classifier:
        require_aligned(X, y=y, weights=weights)
        classes = classes_in(self.c, loss) or count_classes(y, weights)
        dtype = checks.float_dtype(X)
        X = checks.points("X", X)
        space = self.space_of(X)
        sample = as_sample(X, y, weights, classes, space, dtype)
        self.check_truth("The rule", types.SimpleNamespace(classes=classes, space=space, dtype=dtype))
        classifier = _fit(self, None if key is None else checks.random_key(key), sample, as_loss(loss, classes, dtype))
        if checks.is_marked(classifier):
            raise ValueError(self.why_undefined(sample))
        return classifier


@jit()
def _fit(rule: SampleRule, key: Any, sample: Sample, loss: Array | None) -> Classifier:
    return rule.fit(key, sample, loss)
