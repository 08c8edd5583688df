"""Counts that share out a total. The density of a point is that given its own total."""

import abc
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_class_probabilities
from jaxobc.base.poison import poison
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.things import GivenTotal
from jaxobc.base.types import Data, static
from jaxobc.numerics.random.counts import seeded_multinomial
from jaxobc.numerics.random.gamma import dirichlet, gamma_noise
from jaxobc.numerics.random.noise import Bits
from jaxobc.numerics.special.counts import log_dirichlet_multinomial, log_multinomial
from jaxobc.populations.counts.base import as_table, check_some_class, drawn_from, scored
from jaxobc.populations.sampling import MAX_POINTS
from jaxobc.protocols import Population

_NO_TOTAL = (
    "An error depends on how many counts a future point has, and so does a draw. Give multinomial_model or "
    "multinomial_population that number as total=, such as the median of X.sum(1)."
)


class SharedTotal(Population):
    """Classes that share out a total among the features. A drawn point has `total` counts in all."""

    c: Array
    total: int | None = static()

    @abc.abstractmethod
    def log_density_given_total(self, x: Array) -> Array:
        """log P(x | y, the sum of x), (K,)."""

    @abc.abstractmethod
    def shares(self, y: Array, noise: Any) -> Array:
        """The probabilities of the features in one point."""

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        if observed is not None:
            raise ValueError("A multinomial point with gaps has an unknown total, so it takes no observed=.")
        return poison(self.log_density_given_total(x), jnp.isfinite(x).all())

    def declared_noise(self) -> Any:
        return {"seed": Bits((2,))}

    def sample_from(self, y: Array, noise: Any) -> Array:
        if self.total is None:
            raise ValueError(_NO_TOTAL)
        shares = drawn_from(self.shares(y, noise))
        return poison(seeded_multinomial(self.total, shares, noise["seed"]), jnp.isfinite(shares).all())

    def given_total(self) -> GivenTotal:
        return GivenTotal(self.total)

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        check_some_class(self, x, observed)


class MultinomialPopulation(SharedTotal):
    """Classes with probabilities `c`, (K,), in which each count falls on a feature with probabilities `p`, (K, D)."""

    p: Array

    @property
    def space(self) -> Space:
        return Counts(self.p.shape[-1])

    def log_density_given_total(self, x: Array) -> Array:
        return log_multinomial(x[None], scored(self.p))

    def shares(self, y: Array, noise: Any) -> Array:
        return self.p[y]


class DirichletMultinomialPopulation(SharedTotal):
    """As `MultinomialPopulation`, but each point draws its own p from a Dirichlet with the parameters `beta`."""

    beta: Array

    @property
    def space(self) -> Space:
        return Counts(self.beta.shape[-1])

    def log_density_given_total(self, x: Array) -> Array:
        return log_dirichlet_multinomial(x[None], self.beta)

    def shares(self, y: Array, noise: Any) -> Array:
        return dirichlet(self.beta[y], noise["p"]) + 0 * self.beta[y].sum()  # the draw would drop a NaN

    def declared_noise(self) -> Any:
        return super().declared_noise() | {"p": gamma_noise(*self.space.shape)}


def as_total(total: int | None) -> int | None:
    return None if total is None else checks.whole_number("total", total, 1, MAX_POINTS)


def multinomial_population(*, c: Data = None, p: Data, total: int | None = None) -> MultinomialPopulation:
    """A population of counts that share out a total among the features.

    A point of any total can be classified: its density is that given its own total.

    Args:
        c: Class probabilities, (K,). Equal by default.
        p: The probability that a count falls on each feature, (K, D). Each row sums to 1.
        total: The total of a point that is drawn. Errors and draws need it.

    Raises:
        ValueError: If the shapes disagree, or `c` or a row of `p` does not sum to 1.

    Examples:
        >>> population = obc.multinomial_population(p=[[0.5, 0.5], [0.25, 0.75]])
        >>> print(f"{obc.predict_proba(population, [2, 0])[0]:.1f}")
        0.8
    """
    dtype = checks.float_dtype(c, p)
    p = as_table("p", p)
    p = checks.cast(p, dtype, checks.probabilities("p", p, dtype))
    return MultinomialPopulation(as_class_probabilities(c, len(p), dtype), as_total(total), p)
