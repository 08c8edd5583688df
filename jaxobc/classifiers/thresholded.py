"""One class's score against the rest, and the classifier that calls that class where it passes a threshold."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data, static
from jaxobc.classifiers.function import ANY_LABEL
from jaxobc.numerics import extremes
from jaxobc.protocols import Classifier
from jaxobc.protocols.classifier import AgainstRest, decision_by_sign, refuse_missing, two_scores
from jaxobc.protocols.wrappers import ClassifierWrapper


def as_positive(positive: int | None, classes: int) -> int:
    """The class that counts as positive."""
    if classes < 2:
        raise ValueError("There is only one class, so none can be set against the rest.")
    if positive is None and classes > 2:
        known = "more than two" if classes == ANY_LABEL else classes
        raise ValueError(f"There are {known} classes, so name the one to set against the rest, as in positive=1.")
    return 1 if positive is None else checks.whole_number("positive", positive, 0, classes - 1)


def score_at(classifier: Classifier, positive: int, x: Array) -> Array:
    """The score of one class against the rest. For a Bayes classifier and 0-1 loss it rises with P(class | x)."""
    if classifier.classes == 2:
        return (2 * positive - 1) * classifier.discriminant(x)
    return classifier.against_rest(positive, x).score


def _excess(score: Array, threshold: Array) -> Array:
    return jnp.where(jnp.isinf(score) & (score == threshold), 0, score - threshold)


def just_below(level: Array) -> Array:
    """The float before a finite one. It is not subnormal, since those are flushed to 0."""
    fixed = jax.lax.stop_gradient(level)
    step = jnp.maximum(fixed - jnp.nextafter(fixed, -jnp.inf), jnp.finfo(level.dtype).tiny)
    return level - jnp.where(jnp.isinf(fixed), 0, step)


class ThresholdedClassifier(ClassifierWrapper):
    """Calls the `positive` class where its score under `base` exceeds `threshold`, and else the best of the rest."""

    base: Classifier
    threshold: Array
    positive: int = static()

    @property
    def decisions(self) -> int:
        return self.classes

    @property
    def level(self) -> Array:
        """With two classes, class 1 is decided where the base's discriminant exceeds this."""
        return self.threshold if self.positive == 1 else just_below(-self.threshold)

    def scores(self, x: Array) -> Array:
        if self.classes == 2:
            return two_scores(self.discriminant(x))
        score, rest = self.base.against_rest(self.positive, x)
        return jnp.insert(_excess(rest, -extremes.lowest(-rest)), self.positive, _excess(score, self.threshold))

    def decide(self, x: Array, observed: Array | None = None) -> Array:
        if self.classes == 2:
            return decision_by_sign(self.discriminant(x, observed))
        refuse_missing(self, observed)
        score, rest = self.base.against_rest(self.positive, x)
        place = extremes.argmin(-rest)
        best_of_rest = jnp.where(place < self.positive, place, place + 1)
        decision = jnp.where(score > self.threshold, self.positive, best_of_rest)
        return jnp.where(jnp.isnan(score) | jnp.isnan(self.threshold), -1, decision)

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        score = self.base.discriminant(x, observed)
        not_called = np.inf if self.positive == 0 else 0
        return jnp.where(jnp.isinf(score) & (score == self.level), not_called, score - self.level)

    def against_rest(self, positive: int, x: Array) -> AgainstRest:
        """The base's scores, with that of the positive class measured from the threshold."""
        score, rest = super().against_rest(positive, x)
        return AgainstRest(_excess(score, self.threshold) if positive == self.positive else score, rest)

    def term_size(self, x: Array) -> Array | None:
        size = super().term_size(x)
        return None if size is None else size + abs(self.threshold)

    def for_space(self, classes: int | None, space: Space, decisions: int | None = None) -> Self:
        base = self.base.for_space(classes, space)
        return dataclasses.replace(self, base=base, positive=as_positive(self.positive, base.classes))

    def is_batch(self) -> bool:
        return np.ndim(self.threshold) > 0


def with_threshold(classifier: Classifier, threshold: Data, *, positive: int | None = None) -> ThresholdedClassifier:
    """A classifier that calls a case positive when its score exceeds a threshold.

    This moves the given classifier along its ROC curve. A score equal to the threshold is not called positive, so a
    threshold of infinity calls no case.

    Args:
        classifier: Any classifier.
        threshold: A number on the scale of `roc`, or the `Estimate` that `threshold` returns.
        positive: As in `roc`. Any other case goes to the best of the other classes, and never to a further decision.

    Raises:
        ValueError: If `threshold` is NaN or not a scalar.

    Examples:
        >>> strict = obc.with_threshold(obc.linear_classifier(a=[1.0], b=0.0), 2.0)
        >>> obc.predict(strict, [[1.0], [3.0]]).tolist()
        [0, 1]
    """
    positive = as_positive(positive, expect("classifier", classifier, Classifier).classes)
    level = checks.numbers("threshold", getattr(threshold, "value", threshold))
    checks.shaped("threshold", level, (), "a scalar")
    checks.require(level == level, "threshold must not be NaN.")
    return ThresholdedClassifier(classifier, checks.cast(level, classifier.dtype), positive)
