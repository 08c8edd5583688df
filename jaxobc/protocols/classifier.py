"""The protocol of a classifier."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp

from jaxobc.base.poison import poison
from jaxobc.base.spaces import Space
from jaxobc.base.things import Thing, holds_users_thing, hook, name_of, overridable
from jaxobc.base.types import map_floats
from jaxobc.numerics import extremes


class AgainstRest(NamedTuple):
    """One of more than two classes set against the rest.

    Attributes:
        score: That of the class, on the scale of log odds.
        rest: Scores that order the other classes, (K - 1,).
    """

    score: Array
    rest: Array


class Classifier(Thing, is_protocol=True):
    """The base class of maps from points to decisions.

    A subclass has `classes`, a `space` and `scores`. It may add `log_probabilities` and `at_exposure`. It may state
    more `decisions` than classes, as an integer class attribute or a static field. Its fields are as in `Population`.

    Examples:
        >>> class Logistic(obc.Classifier):
        ...     slopes: jax.Array  # (K, D)
        ...     classes = 2
        ...     space = obc.Reals(1)
        ...
        ...     def scores(self, x):
        ...         return self.slopes @ x
        ...
        ...     def log_probabilities(self, x):
        ...         return self.scores(x)
        >>> print(f"{obc.predict_proba(Logistic([[0.0], [2.0]]), [1.0])[1]:.3f}")
        0.881
    """

    _c_is_probabilities: ClassVar[bool] = False

    @overridable
    def decisions(self) -> int:
        """The number of decisions M. Decision i < K is class i, and any others are further actions."""
        return self.classes

    @hook
    def scores(self, x: Array) -> Array:
        """A score of one point for every decision, (M,). The highest wins, and a tie goes to the first."""
        self._absent("scores(x)", "to classify")

    @hook
    def decide(self, x: Array, observed: Array | None = None) -> Array:
        """The decision, or -1 if it is undefined."""
        refuse_missing(self, observed)
        return extremes.argmin(-self.scores(x))

    @hook
    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        """With two classes, a score that is positive where class 1 is preferred to class 0."""
        refuse_missing(self, observed)
        return jnp.diff(self.scores(x))[0]

    @hook
    def against_rest(self, positive: int, x: Array) -> AgainstRest:
        """With more than two classes. By default the scores are taken for logits."""
        scores = self.scores(x)[: self.classes]
        rest = jnp.delete(scores, positive)
        terms = jnp.sort(rest) if self.only_votes() else rest  # so that equal votes round alike
        return AgainstRest(scores[positive] - logsumexp(terms), rest)

    @hook
    def log_probabilities(self, x: Array, observed: Array | None = None) -> Array:
        """The log of its probability of each class at one point, (K,), whatever loss it was built for.

        Yours is called with x alone, and may be off by a term that is common to the classes, as logits are.
        `predict_proba`, `metrics.log_loss` and `metrics.brier` need it, and raise a `ValueError` without it.
        """
        raise ValueError(
            f"A {name_of(self)} has no class probabilities, since nothing says what its scores mean. If they are "
            "logits, give function_classifier a function that returns them, or define log_probabilities(x) in a class "
            "of your own."
        )

    @hook
    def term_size(self, x: Array) -> Array | None:
        """The size of the terms that a score is summed from, which bounds its rounding; None if unknown."""
        return None

    @hook
    def only_votes(self) -> bool:
        """Whether its scores are flat between jumps, so that nothing says how its boundary moves."""
        return False

    @hook
    def may_jump(self) -> bool:
        """Whether its scores might not be continuous, as a user's might not."""
        return holds_users_thing(self)

    @hook
    def decides_on_host(self) -> bool:
        """Whether it decides in Python, so that it should be given all its points at once."""
        return False

    @hook
    def features_read(self) -> Array:
        """The indices of the features that its decisions depend on."""
        return jnp.arange(self.space.shape[0], dtype=jnp.int32)

    @hook
    def for_space(self, classes: int | None, space: Space, decisions: int | None = None) -> Any:
        """The classifier for such classes and points, and for a loss of so many rows, if it left them open."""
        return self

    @hook
    def cast_to(self, dtype: np.dtype) -> Any:
        """The classifier in a population's precision."""
        return map_floats(lambda leaf: leaf.astype(dtype), self)


def is_binary(classifier: Classifier) -> bool:
    """Whether it has two classes and no other decision, so that its discriminant's sign decides."""
    return classifier.classes == classifier.decisions == 2


def refuse_missing(classifier: Classifier, observed: Array | None) -> None:
    if observed is not None:
        raise ValueError(
            f"A {name_of(classifier)} cannot integrate out missing features, so it takes no observed=. "
            "Use a classifier from optimal_classifier or bayes_classifier."
        )


def decision_by_sign(discriminant: Array) -> Array:
    return jnp.where(jnp.isnan(discriminant), -1, (discriminant > 0).astype(jnp.int32))


def two_scores(discriminant: Array) -> Array:
    return jnp.pad(discriminant[None], (1, 0))


def indicator(label: Array, decisions: int, dtype: np.dtype) -> Array:
    """1 at the decision made and 0 elsewhere, or all NaN for the undefined decision -1."""
    return poison((label == jnp.arange(decisions, dtype=label.dtype)).astype(dtype), label >= 0)
