"""Classifiers of discrete points."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.spaces import Space
from jaxobc.base.types import static
from jaxobc.numerics import extremes
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.sums import log_normalised
from jaxobc.protocols import Classifier
from jaxobc.protocols.classifier import AgainstRest


def regrets_of(loss: Array | None, c: Array) -> Array:
    """What each decision loses beyond the best one for each class."""
    return 1 - jnp.eye(len(c), dtype=c.dtype) if loss is None else loss - loss.min(0, keepdims=True)


def _is_least(regrets: Array) -> Array:
    """Counts tie often, and rounding must not pick the winner. On a GPU each division may be off by two units."""
    return regrets <= regrets.min() * (1 + 16 * jnp.finfo(regrets.dtype).eps)


def tied(regrets: Array) -> Array:
    """Regrets with ties made exact."""
    return jnp.where(_is_least(regrets), extremes.lowest(regrets), regrets)


def least_regret(regrets: Array) -> Array:
    return extremes.argmin(jnp.where(_is_least(regrets), -1, regrets))


def regret_score(regrets: Array) -> Array:
    """The log ratio of two decisions' regrets, positive for class 1."""
    regrets = jnp.where((regrets == 0).all(), 1, regrets)
    logs = jnp.log(regrets / jax.lax.stop_gradient(regrets.max()))  # a common term would round the difference
    score = logs[0] - logs[1]
    return score - jax.lax.stop_gradient(jnp.where(_is_least(regrets).all(), score, 0))  # a tie is 0, with its slope


def votes_against_rest(regrets: Array, positive: int) -> AgainstRest:
    """The log of the other decisions' mean regret over that of one."""
    rest = jnp.delete(regrets, positive)
    return AgainstRest(regret_score(jnp.stack([rest.mean(), regrets[positive]])), -tied(rest))


class TableClassifier(Classifier):
    """In each bin, the first decision among those whose regret is least, to rounding.

    Attributes:
        regrets: The expected extra loss of each decision, (bins, M).
        joint: c[y] P(bin | y) up to a common factor, (K, bins), if it has probabilities that the regrets do not show.
        shows_joint: Whether each regret is that product for the other class, as with two classes and the 0-1 loss.
    """

    regrets: Array
    joint: Array | None = None
    shows_joint: bool = static(default=False)

    @property
    def classes(self) -> int:
        return self.decisions if self.joint is None else self.joint.shape[-2]

    @property
    def decisions(self) -> int:
        return self.regrets.shape[-1]

    @property
    def space(self) -> Space:
        return Space((), self.regrets.shape[-2])

    def scores(self, x: Array) -> Array:
        return -tied(poison(self.regrets[x], x >= 0))

    def decide(self, x: Array, observed: Array | None = None) -> Array:
        return least_regret(poison(self.regrets[x], x >= 0))

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        return regret_score(poison(self.regrets[x], x >= 0)[:2])

    def against_rest(self, positive: int, x: Array) -> AgainstRest:
        return votes_against_rest(-self.scores(x)[: self.classes], positive)

    def log_probabilities(self, x: Array, observed: Array | None = None) -> Array:
        """In an empty bin all the classes are equally likely."""
        table = self.regrets.T[::-1] if self.shows_joint else self.joint
        if table is None:
            raise ValueError(
                "This table of decisions has no class probabilities: it is a likelihood-ratio test, or was stored by "
                "an earlier release. Ask its model or population for them, or make the classifier again."
            )
        joint = poison(table[:, x], x >= 0)
        return log_normalised(jnp.where((joint == 0).all(), 1, joint), jnp.zeros_like(joint))

    def term_size(self, x: Array) -> Array:
        return jnp.ones((), self.dtype)

    def is_batch(self) -> bool:
        return self.regrets.ndim > 2


def least_risk_table(c: Array, table: Array, loss: Array | None) -> TableClassifier:
    """The Bayes classifier of class probabilities and P(bin | class). A class of probability 0 is masked."""
    joint = c[:, None] * jnp.where((c[:, None] <= 0) & jnp.isnan(table), 0, table)
    regrets = dense.einsum("iy,yj->ji", regrets_of(loss, c), joint)
    shows_joint = loss is None and len(c) == 2
    return TableClassifier(regrets, None if shows_joint else joint, shows_joint)
