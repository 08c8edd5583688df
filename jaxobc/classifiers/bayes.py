"""The classifier of least expected loss under a population."""

import dataclasses
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.by_class import as_loss
from jaxobc.base.checks import require_no_nan
from jaxobc.base.expect import expect
from jaxobc.base.spaces import Space
from jaxobc.base.things import holds_users_thing, unwrapped, wrapped
from jaxobc.base.types import Data
from jaxobc.classifiers.table import TableClassifier, least_risk_table, regrets_of, tied
from jaxobc.numerics import extremes, linalg
from jaxobc.numerics.special import masked_log
from jaxobc.numerics.sums import log_weighted_sum
from jaxobc.populations.discrete import DiscretePopulation
from jaxobc.populations.queries import joint, log_joint, log_posterior, posterior
from jaxobc.protocols import Classifier, Population
from jaxobc.protocols.classifier import AgainstRest, decision_by_sign, is_binary, two_scores


def loss_matrix(loss: Array | None, like: Array) -> Array:
    """The loss, or by default the 0-1 loss with as many rows as `like` and its precision."""
    return jnp.asarray(1 - np.eye(len(like)), like.dtype) if loss is None else loss


def stakes(c: Array, loss: Array | None) -> tuple[Array, Array]:
    """What each of two classes stands to lose: its probability times the extra cost of mistaking it."""
    if loss is None:
        return c[0], c[1]
    return c[0] * (loss[1, 0] - loss[0, 0]), c[1] * (loss[0, 1] - loss[1, 1])


class BayesClassifier(Classifier):
    """Picks the i that minimises sum_y loss[i, y] c[y] f(x | y); a tie goes to the first."""

    population: Population
    loss: Array | None = None

    @property
    def classes(self) -> int:
        return self.population.classes

    @property
    def decisions(self) -> int:
        return self.classes if self.loss is None else self.loss.shape[-2]

    @property
    def space(self) -> Space:
        return self.population.space

    def orientation(self) -> tuple[Array, Array]:
        """s and t such that class 1 beats class 0 where s log(f1 / f0) + t > 0. A constant rule has s = 0."""
        zero, one = stakes(self.population.c, self.loss)
        sign = (jnp.sign(zero) + jnp.sign(one)) / 2
        constant = abs(sign) < 1
        odds = jnp.log(jnp.where(constant, 1, abs(one))) - jnp.log(jnp.where(constant, 1, abs(zero)))
        return jnp.where(constant, 0, sign), jnp.where(constant, jnp.where(one > zero, 1, -1), sign * odds)

    def _in_bin(self, regrets: Array, x: Array) -> Array:
        """The scores of decisions with these regrets. Bins tie often, so their ties are made exact."""
        return -tied(linalg.matvec(regrets, joint(self.population, x)[0]))

    def scores(self, x: Array, observed: Array | None = None) -> Array:
        if is_binary(self):
            return two_scores(self.discriminant(x, observed))
        if self.space.bins is not None:
            return self._in_bin(regrets_of(self.loss, self.population.c), x)
        if self.loss is None:
            return log_joint(self.population, x, observed)
        regrets = regrets_of(self.loss, self.population.c)  # sums of positive terms do not cancel
        return -linalg.matvec(regrets, posterior(self.population, x, observed))

    def decide(self, x: Array, observed: Array | None = None) -> Array:
        if is_binary(self):
            return decision_by_sign(self.discriminant(x, observed))
        decision, cost = extremes.least(-self.scores(x, observed))
        return jnp.where(cost < jnp.inf, decision, -1)

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        sign, threshold = self.orientation()
        densities = self.population.fill_empty_classes().relative_log_density(x, observed)
        ratio = densities[1] - densities[0]
        return sign * jnp.where((sign == 0) & jnp.isinf(ratio), 0, ratio) + threshold

    def against_rest(self, positive: int, x: Array) -> AgainstRest:
        """The log odds, weighted by the costs of mistakes. Expected regrets would round small probabilities away."""
        if self.loss is None and self.space.bins is None:
            return super().against_rest(positive, x)
        regrets = regrets_of(None if self.loss is None else self.loss[: self.classes], self.population.c)
        others = jnp.delete(regrets, positive, 0)
        of_a_miss = jnp.where(regrets[positive] == 0, others.mean(0), 0)
        logs = log_joint(self.population, x)[:, None]
        for_it, against_it = log_weighted_sum(jnp.stack([of_a_miss, regrets[positive]], 1), logs)
        score = jnp.where(jnp.isneginf(for_it) & jnp.isneginf(against_it), 0, for_it - against_it)
        among_rest = regrets_of(others, self.population.c)
        if self.space.bins is not None:
            return AgainstRest(score, self._in_bin(among_rest, x))
        return AgainstRest(score, -log_weighted_sum(among_rest.T, logs))

    def log_probabilities(self, x: Array, observed: Array | None = None) -> Array:
        return log_posterior(self.population, x, observed)

    def term_size(self, x: Array) -> Array:
        logs = self.population.fill_empty_classes().log_density(x)
        return 1 + abs((masked_log(self.population.c) + logs).max())

    def may_jump(self) -> bool:
        """A population with rows gets its probabilities from a user's function."""
        return holds_users_thing(self) or self.population.has_rows()

    def at_exposure(self, exposure: Array) -> Self:
        return dataclasses.replace(self, population=self.population.at_exposure(exposure))

    def has_exposure(self) -> bool:
        return self.population.has_exposure()

    def is_batch(self) -> bool:
        return self.population.is_batch()

    def diagnose(self) -> None:
        self.population.diagnose()
        require_no_nan(self)

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        self.population.diagnose_points(x, observed)

    marginal = Classifier.marginal  # only populations and models have one
    given_total = Classifier.given_total  # it has no density
    only_votes = Classifier.only_votes
    decides_on_host = Classifier.decides_on_host
    features_read = Classifier.features_read
    for_space = Classifier.for_space  # a population leaves nothing open
    cast_to = Classifier.cast_to


class RatioClassifier(BayesClassifier):
    """Of two classes: its discriminant is log f(x | 1) - log f(x | 0), whatever their probabilities."""

    def orientation(self) -> tuple[Array, Array]:
        return jnp.ones((), self.dtype), jnp.zeros((), self.dtype)

    def log_probabilities(self, x: Array, observed: Array | None = None) -> Array:
        raise ValueError("A likelihood-ratio test has no class probabilities. Ask its model or population for them.")


def most_powerful_for(population: Population) -> Classifier:
    """A classifier whose score for each class against the rest rises with their likelihood ratio."""
    if population.classes > 2:
        return best_for(population, None)
    table = population.bin_table()
    if table is None:
        return RatioClassifier(population)
    return TableClassifier(least_risk_table(jnp.ones(2, table.dtype), table, None).regrets)


def best_for(population: Population, loss: Array | None) -> Classifier:
    """A population's Bayes classifier, for a checked loss."""
    table = population.bin_table()
    if table is None:
        return BayesClassifier(population, loss)
    if population.classes > 2:  # a table of regrets would round away the odds of a rare class
        return BayesClassifier(DiscretePopulation(population.c, table), loss)
    return least_risk_table(population.c, table, loss)


def bayes_classifier(population: Population, *, loss: Data = None) -> Classifier:
    """The classifier of least expected loss under a known population.

    It picks the i that minimises sum_y loss[i, y] c[y] f(x | y). A tie goes to the first.

    Args:
        population: The population.
        loss: (M, K), as loss[decision, true class]. By default 0 on the diagonal and 1 elsewhere. Row i < K is the
            decision for class i, and any further rows are other actions, such as referring the case.

    Raises:
        ValueError: If `loss` has the wrong shape or is not finite.

    Examples:
        >>> population = obc.gaussian_population(mean=[[0], [2]], cov=1)
        >>> obc.predict(obc.bayes_classifier(population), [[0.9], [1.1]]).tolist()
        [0, 1]
    """
    expect("population", population, Population)
    return unwrapped(best_for(wrapped(population), as_loss(loss, population.classes, population.dtype)))
