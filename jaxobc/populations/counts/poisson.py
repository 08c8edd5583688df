"""Independent Poisson and negative binomial counts."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_class_probabilities
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.types import Data
from jaxobc.numerics.random.gamma import gamma_noise, log_gamma
from jaxobc.numerics.random.noise import Normal
from jaxobc.numerics.random.poisson import poisson
from jaxobc.numerics.special.counts import log_negative_binomial, log_poisson, log_run
from jaxobc.populations.counts.base import Exposed, IndependentCounts, as_positive, as_table, drawn_from, scored


class PoissonPopulation(Exposed, IndependentCounts):
    """Classes with probabilities `c`, (K,), whose counts have the means ``exposure * rate``, (K, D)."""

    c: Array
    rate: Array
    exposure: Array | None = None

    @property
    def space(self) -> Space:
        return Counts(self.rate.shape[-1])

    def feature_log_densities(self, x: Array) -> Array:
        return log_poisson(x[None], self.scaled(scored(self.rate)))

    def declared_noise(self) -> Any:
        return {"count": Normal(self.space.shape)}

    def sample_from(self, y: Array, noise: Any) -> Array:
        return poisson(drawn_from(self.scaled(self.rate))[y], noise["count"])

    def marginal(self, features: Array) -> Self:
        return dataclasses.replace(self, rate=self.rate[:, features])


def negative_binomial_noise(features: int) -> dict[str, Any]:
    return {"count": Normal((features,)), "gamma": gamma_noise(features)}


def negative_binomial(mean: Array, size: Array, noise: Any) -> Array:
    """Poisson counts whose means are gamma draws."""
    mean, size = drawn_from((mean, size))
    return poisson(mean * jnp.exp(log_gamma(size, noise["gamma"])), noise["count"])


class NegativeBinomialPopulation(Exposed, IndependentCounts):
    """As `PoissonPopulation`, but a count has the variance mean + mean**2 / `size`, (K, D)."""

    c: Array
    rate: Array
    size: Array
    exposure: Array | None = None

    @property
    def space(self) -> Space:
        return Counts(self.rate.shape[-1])

    def feature_log_densities(self, x: Array) -> Array:
        return log_negative_binomial(x[None], self.scaled(scored(self.rate)), self.size)

    def log_page(self, first: Array, length: int) -> Array:
        first = first.astype(self.dtype)
        mean = self.scaled(self.rate)[..., None]
        size = self.size[..., None]
        at_first = self.feature_log_densities(jnp.broadcast_to(first, self.space.shape))
        return log_run(at_first, lambda x: mean / (mean + size) * (size + x) / (x + 1), first, length)

    def declared_noise(self) -> Any:
        return negative_binomial_noise(*self.space.shape)

    def sample_from(self, y: Array, noise: Any) -> Array:
        return negative_binomial(self.scaled(self.rate)[y], self.size[y], noise)

    def marginal(self, features: Array) -> Self:
        return dataclasses.replace(self, rate=self.rate[:, features], size=self.size[:, features])


def _as_rates(c: Data, rate: Data, dtype: np.dtype) -> tuple[Array, Array]:
    rate = as_table("rate", rate)
    rate = checks.cast(rate, dtype, checks.non_negative("rate", rate, dtype))
    return as_class_probabilities(c, len(rate), dtype), rate


def poisson_population(*, c: Data = None, rate: Data) -> PoissonPopulation:
    """A population of independent Poisson counts.

    Args:
        c: Class probabilities, (K,). Equal by default.
        rate: The mean counts at exposure 1, (K, D).

    Raises:
        ValueError: If the shapes disagree, or a rate is negative.

    Examples:
        >>> truth = obc.poisson_population(rate=[[2.0], [8.0]])
        >>> obc.predict(obc.bayes_classifier(truth), [[6], [6]], exposure=[1, 2]).tolist()
        [1, 0]
    """
    return PoissonPopulation(*_as_rates(c, rate, checks.float_dtype(c, rate)))


def negative_binomial_population(*, c: Data = None, rate: Data, size: Data) -> NegativeBinomialPopulation:
    """A population of independent counts that vary more than Poisson ones.

    Each is negative binomial, with the variance mean + mean**2 / size.

    Args:
        c: Class probabilities, (K,). Equal by default.
        rate: The mean counts at exposure 1, (K, D).
        size: One over the dispersion, at every exposure: a scalar, (D,) or (K, D).

    Raises:
        ValueError: If the shapes disagree, a rate is negative, or a size is not positive.

    Examples:
        >>> population = obc.negative_binomial_population(rate=[[1], [3]], size=1)
        >>> print(f"{obc.predict_proba(population, [0])[0]:.3f}")
        0.667
    """
    dtype = checks.float_dtype(c, rate, size)
    c, rate = _as_rates(c, rate, dtype)
    return NegativeBinomialPopulation(c, rate, as_positive("size", as_table("size", size, rate.shape), dtype))
