"""The classifier of least expected loss under a population."""

import dataclasses
from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxobc.base.data import as_loss
from jaxobc.base.protocols import Classifier, Population, Space, expect
from jaxobc.base.regions import Region
from jaxobc.base.types import Data, Tensor, pytree
from jaxobc.classifiers.table import least_risk_table, regrets_of
from jaxobc.numerics import linalg, regions
from jaxobc.numerics import tensors as tx
from jaxobc.populations.queries import log_joint, posterior


def stakes(c: Tensor, loss: Tensor | None) -> tuple[Array, Array]:
    """What each of two classes stands to lose: its probability times the extra cost of mistaking it."""
    if loss is None:
        return c[0], c[1]
    return c[0] * (loss[1, 0] - loss[0, 0]), c[1] * (loss[0, 1] - loss[1, 1])


@pytree
class BayesClassifier(Classifier):
    """Picks the i that minimises sum_y loss[i, y] c[y] f(x | y); a tie goes to the lowest class."""

    population: Population
    loss: Tensor | None = None

    @property
    def classes(self) -> int:
        return self.population.classes

    @property
    def space(self) -> Space:
        return self.population.space

    def is_batch(self) -> bool:
        return self.population.is_batch()

    def unrolled(self) -> Self:
        return dataclasses.replace(self, population=self.population.unrolled())

    def check_points(self, x: Array, observed: Array | None) -> None:
        self.population.check_points(x, observed)

    def check(self) -> None:
        self.population.check()
        super().check()

    def _orientation(self) -> tuple[Array, Array]:
        """s and t such that class 1 wins where s log(f1 / f0) + t > 0. A constant rule has s = 0."""
        zero, one = stakes(self.population.c, self.loss)
        sign = (jnp.sign(zero) + jnp.sign(one)) / 2
        constant = abs(sign) < 1
        odds = jnp.log(jnp.where(constant, 1, abs(one))) - jnp.log(jnp.where(constant, 1, abs(zero)))
        return jnp.where(constant, 0, sign), jnp.where(constant, jnp.where(one > zero, 1, -1), sign * odds)

    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        sign, threshold = self._orientation()
        densities = self.population.supported().relative_log_density(x, observed)
        ratio = densities[1] - densities[0]
        return sign * jnp.where((sign == 0) & jnp.isinf(ratio), 0, ratio) + threshold

    def decide(self, x: Tensor, observed: Tensor | None = None) -> Array:
        if self.classes == 2:
            return super().decide(x, observed)
        scores = self.scores(x, observed)
        return jnp.where(scores.max() > -jnp.inf, tx.argmin(-scores), -1)

    def scores(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        if self.classes == 2:
            return super().scores(x)
        if self.loss is None:
            return log_joint(self.population, x, observed)
        regrets = regrets_of(self.loss, self.population.c)  # sums of positive terms do not cancel
        return -linalg.matvec(regrets, posterior(self.population, x, observed))

    def narrowed(self, population: Population) -> tuple[Population, Classifier]:
        if population is not self.population:
            return population, self
        simpler = population.untransformed()
        return simpler, BayesClassifier(simpler, self.loss)

    def region(self) -> Region | None:
        if self.classes != 2:
            return None
        sign, threshold = self._orientation()
        favoured = self.population.supported().boundary(sign * threshold)
        return None if favoured is None else regions.oriented(favoured, sign, threshold)


def best_for(population: Population, loss: Tensor | None) -> Classifier:
    """A population's Bayes classifier, for a checked loss."""
    table = population.table()
    return BayesClassifier(population, loss) if table is None else least_risk_table(population.c, table, loss)


def bayes_classifier(population: Population, *, loss: Data = None) -> Classifier:
    """The classifier of least expected loss under a known population.

    It picks the i that minimises sum_y loss[i, y] c[y] f(x | y). A tie goes to the lowest class.

    Args:
        population: The population.
        loss: (K, K), as loss[decision, true class]. By default 0 on the diagonal and 1 elsewhere.
    """
    expect("population", population, Population)
    return best_for(population, as_loss(loss, population.classes, population.dtype))
