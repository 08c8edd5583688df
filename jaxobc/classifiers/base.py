"""One face for the library's classifiers and users' own."""

import abc
from functools import singledispatch
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp

from jaxobc.base.expect import returned_array
from jaxobc.base.poison import is_unmarked, poison
from jaxobc.base.protocols import Classifier
from jaxobc.base.spaces import Space, is_point
from jaxobc.base.types import map_floats
from jaxobc.compiler.closures import holds_users_thing
from jaxobc.numerics import extremes
from jaxobc.populations.base import call_method


class AgainstRest(NamedTuple):
    """One of more than two classes set against the rest.

    Attributes:
        score: That of the class, on the scale of log odds.
        rest: Scores that order the other classes, (K - 1,).
    """

    score: Array
    rest: Array


class BuiltinClassifier(Classifier):
    """A classifier that takes unrolled points and masks, and decides by its two-class discriminant unless it says."""

    @abc.abstractmethod
    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        """With two classes, a score that is positive for class 1."""

    def decide(self, x: Array, observed: Array | None = None) -> Array:
        """The class, or -1 if it is undefined."""
        score = self.discriminant(x, observed)
        return jnp.where(jnp.isnan(score), -1, (score > 0).astype(jnp.int32))

    def scores(self, x: Array) -> Array:
        return jnp.pad(self.discriminant(x)[None], (1, 0))

    def against_rest(self, positive: int, x: Array) -> AgainstRest:
        """With more than two classes. Unless it says otherwise, its scores are logits."""
        return _of_logits(self, positive, x)

    def term_size(self, x: Array) -> Array | None:
        """The size of the terms that a score is summed from, which bounds its rounding; None if unknown."""
        return None


def refuse_missing(classifier: Classifier, observed: Array | None) -> None:
    if observed is not None:
        raise ValueError(
            f"A {type(classifier).__name__} cannot integrate out missing features, so it takes no observed=. "
            "Use a classifier from optimal_classifier or bayes_classifier."
        )


def scores_at(classifier: Classifier, x: Array) -> Array:
    """Any classifier's score for each class, (K,); NaN at a marked point."""
    if isinstance(classifier, BuiltinClassifier):
        return classifier.scores(x)
    x = x
    like = jax.ShapeDtypeStruct((classifier.classes,), classifier.dtype)
    scores = returned_array(classifier, "scores", call_method(classifier, "scores", x), like, "one for each class")
    return poison(scores, is_point(x) & is_unmarked(classifier))


def decision_at(classifier: Classifier, x: Array, observed: Array | None = None) -> Array:
    """Any classifier's decision, or -1 if it is undefined."""
    if isinstance(classifier, BuiltinClassifier):
        return classifier.decide(x, observed)
    refuse_missing(classifier, observed)
    return extremes.argmin(-scores_at(classifier, x))


def discriminant_at(classifier: Classifier, x: Array, observed: Array | None = None) -> Array:
    """Any two-class classifier's score for class 1 over class 0."""
    if isinstance(classifier, BuiltinClassifier):
        return classifier.discriminant(x, observed)
    refuse_missing(classifier, observed)
    return jnp.diff(scores_at(classifier, x))[0]


def _of_logits(classifier: Classifier, positive: int, x: Array) -> AgainstRest:
    scores = scores_at(classifier, x)
    rest = jnp.delete(scores, positive)
    terms = jnp.sort(rest) if only_votes(classifier) else rest  # so that equal votes round alike
    return AgainstRest(scores[positive] - logsumexp(terms), rest)


def against_rest_at(classifier: Classifier, positive: int, x: Array) -> AgainstRest:
    """Any classifier's score for one of more than two classes."""
    if isinstance(classifier, BuiltinClassifier):
        return classifier.against_rest(positive, x)
    return _of_logits(classifier, positive, x)


def term_size_at(classifier: Classifier, x: Array) -> Array | None:
    """Any classifier's `term_size`."""
    return classifier.term_size(x) if isinstance(classifier, BuiltinClassifier) else None


def indicator(label: Array, classes: int, dtype: np.dtype) -> Array:
    """1 at the class decided and 0 elsewhere, or all NaN for the undefined decision -1."""
    return poison((label == jnp.arange(classes, dtype=label.dtype)).astype(dtype), label >= 0)


@singledispatch
def only_votes(classifier: Classifier) -> bool:
    """Whether its scores are flat between jumps, so that nothing says how its boundary moves."""
    return False


@singledispatch
def adapted(classifier: Classifier, classes: int | None, space: Space) -> Any:
    """The classifier for such points and classes, if it left them open."""
    return classifier


@singledispatch
def cast_to(classifier: Classifier, dtype: np.dtype) -> Any:
    """The classifier in a population's precision."""
    return map_floats(lambda leaf: leaf.astype(dtype), classifier)


@singledispatch
def may_jump(classifier: Classifier) -> bool:
    """Whether its scores might not be continuous, as a user's might not."""
    return holds_users_thing(classifier)


@singledispatch
def decides_on_host(classifier: Classifier) -> bool:
    """Whether it decides in Python, so that it should be given all its points at once."""
    return False
