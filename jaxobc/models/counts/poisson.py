"""The Poisson model: a gamma belief about each rate."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.fields import field
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.types import Data
from jaxobc.models.class_probabilities import as_class_prior
from jaxobc.models.counts.base import CountModel, as_rate_prior, class_sums, least_rate, row_exposures
from jaxobc.numerics.random.gamma import gamma_noise, log_gamma
from jaxobc.numerics.special.counts import log_gamma_of_log, log_poisson
from jaxobc.populations.counts.base import Exposed
from jaxobc.populations.counts.poisson import NegativeBinomialPopulation, PoissonPopulation


class PoissonModel(Exposed, CountModel):
    """A prior or posterior over Poisson populations. Make one with `poisson_model`.

    Attributes:
        a: The counts that the belief in each rate is worth, (K, D).
        b: The exposure that it is worth, (K, D).
    """

    a: Array = field(constraint="positive")
    b: Array = field(constraint="positive")
    exposure: Array | None = None

    reads = ("observed", "exposure")

    @property
    def space(self) -> Space:
        return Counts(self.a.shape[-1])

    def given(self, sample: Sample) -> Self:
        exposures = class_sums(sample, lambda rows: row_exposures(self, rows)[:, None])
        return dataclasses.replace(self, a=self.a + class_sums(sample, lambda rows: rows.X), b=self.b + exposures)

    def evidences(self, sample: Sample) -> Array:
        """The likelihood times the prior over the posterior, at any rate. At the mode no large term cancels."""
        after = self.given(sample)
        rate = jax.lax.stop_gradient(after.a / after.b)
        fit = class_sums(sample, lambda rows: log_poisson(rows.X, row_exposures(self, rows)[:, None] * rate[rows.y]), 8)
        return (fit + (log_gamma_of_log(rate, self.a, self.b) - log_gamma_of_log(rate, after.a, after.b))).sum(0)

    def effective(self) -> NegativeBinomialPopulation:
        return NegativeBinomialPopulation(self.checked_c(), self.a / self.b, self.a, self.exposure)

    def declared_noise(self) -> Any:
        return {"c": self.c_noise(), "rate": gamma_noise(*self.a.shape)}

    def sample_from(self, noise: Any) -> PoissonPopulation:
        rate = self.a / self.b * jnp.exp(log_gamma(self.a, noise["rate"]))
        return PoissonPopulation(self.checked_c(noise), least_rate(rate), self.exposure)

    def expected_population(self) -> PoissonPopulation:
        return PoissonPopulation(self.checked_c(), self.a / self.b, self.exposure)

    def marginal(self, features: Array) -> Self:
        return dataclasses.replace(self, a=self.a[:, features], b=self.b[:, features])


def poisson_model(*, a: Data, b: Data, c: Data = None, alpha: Data = None) -> PoissonModel:
    """A prior for independent counts whose variance equals their mean.

    A count is Poisson, and its mean is the row's exposure times a rate. Each rate has a gamma distribution of shape a
    and mean a / b, as if a counts had been seen in an exposure of b. Counts that vary more than Poisson ones, as
    RNA-seq's do, make its error estimate far too low: use `negative_binomial_model` for them.

    Args:
        a: Positive, (K, D).
        b: Positive, (K, D). Either of the two may be a scalar or (D,).
        c: Known class probabilities, (K,). Equal by default.
        alpha: In place of `c`: the parameters of a Dirichlet prior on them, a scalar or (K,).

    Raises:
        ValueError: If the shapes disagree, or `a` or `b` is not positive.

    Examples:
        >>> prior = obc.poisson_model(a=[[1], [1]], b=1)
        >>> posterior = obc.update(prior, [[3], [20]], [0, 1], exposure=[1, 2])
        >>> posterior.a.tolist(), posterior.b.tolist()
        ([[4.0], [21.0]], [[2.0], [3.0]])
    """
    dtype = checks.float_dtype(a, b, c, alpha)
    a, b = as_rate_prior(a, b, dtype)
    return PoissonModel(*as_class_prior(c, alpha, len(a), dtype), a, b)
