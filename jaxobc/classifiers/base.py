"""One face for the library's classifiers and users' own."""

import abc
from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.expect import returned_array
from jaxobc.base.protocols import Classifier
from jaxobc.base.spaces import Space, is_point
from jaxobc.base.types import Tensor, map_floats
from jaxobc.compiler.closures import holds_users_thing
from jaxobc.compiler.layout import pack
from jaxobc.compiler.poison import is_unmarked, poison
from jaxobc.numerics import tensors as tx
from jaxobc.populations.base import call_method


class BuiltinClassifier(Classifier):
    """A classifier that takes unrolled points and masks, and decides by its two-class discriminant unless it says."""

    @abc.abstractmethod
    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        """With two classes, a score that is positive for class 1."""

    def decide(self, x: Tensor, observed: Tensor | None = None) -> Array:
        """The class, or -1 if it is undefined."""
        score = self.discriminant(x, observed)
        return jnp.where(jnp.isnan(score), -1, (score > 0).astype(jnp.int32))

    def scores(self, x: Tensor) -> Tensor:
        return jnp.pad(self.discriminant(x)[None], (1, 0))


def refuse_missing(classifier: Classifier, observed: Tensor | None) -> None:
    if observed is not None:
        raise ValueError(
            f"A {type(classifier).__name__} cannot integrate out missing features, so it takes no observed=. "
            "Use a classifier from optimal_classifier or bayes_classifier."
        )


def scores_at(classifier: Classifier, x: Tensor) -> Tensor:
    """Any classifier's score for each class, (K,); NaN at a marked point."""
    if isinstance(classifier, BuiltinClassifier):
        return classifier.scores(x)
    x, like = pack(x), jax.ShapeDtypeStruct((classifier.classes,), classifier.dtype)
    scores = returned_array(classifier, "scores", call_method(classifier, "scores", x), like, "one for each class")
    return poison(scores, is_point(x) & is_unmarked(classifier))


def decision_at(classifier: Classifier, x: Tensor, observed: Tensor | None = None) -> Array:
    """Any classifier's decision, or -1 if it is undefined."""
    if isinstance(classifier, BuiltinClassifier):
        return classifier.decide(x, observed)
    refuse_missing(classifier, observed)
    return tx.argmin(-scores_at(classifier, x))


def discriminant_at(classifier: Classifier, x: Tensor, observed: Tensor | None = None) -> Array:
    """Any two-class classifier's score for class 1 over class 0."""
    if isinstance(classifier, BuiltinClassifier):
        return classifier.discriminant(x, observed)
    refuse_missing(classifier, observed)
    return jnp.diff(scores_at(classifier, x))[0]


def indicator(label: Array, classes: int, dtype: np.dtype) -> Array:
    """1 at the class decided and 0 elsewhere, or all NaN for the undefined decision -1."""
    return poison((label == jnp.arange(classes, dtype=label.dtype)).astype(dtype), label >= 0)


@singledispatch
def only_votes(classifier: Classifier) -> bool:
    """Whether its scores are flat between jumps, so that nothing says how its boundary moves."""
    return False


@singledispatch
def scores_are_regrets(classifier: Classifier) -> bool:
    """With more than two classes, whether its scores are minus the decisions' expected regrets, and not logits."""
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
