"""Poisson counts whose log rates are Gaussian, and so may be correlated."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.types import Data, static
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg.structured import as_dense
from jaxobc.numerics.lognormal import Latent, proposal_noise, standard_draw
from jaxobc.numerics.random.noise import Normal
from jaxobc.numerics.random.poisson import poisson
from jaxobc.numerics.random.sobol import fill_evenly
from jaxobc.populations.counts.base import Exposed, drawn_from
from jaxobc.populations.gaussian import GaussianPopulation, gaussian_population
from jaxobc.protocols import Population

POINTS = 1024
"""The default number of importance points behind a density."""


class PoissonLognormalPopulation(Exposed, Population):
    """Counts with the means ``exposure * exp(l)``, for Gaussian log rates l.

    Attributes:
        c: Class probabilities, (K,).
        mean: Of the log rates, (K, D).
        root: The lower factors of their covariances, (K, D, D).
        seed: Two words, signed as files hold them, that fix the quasi-random `points` of a density's integral.
    """

    c: Array
    mean: Array
    root: Array
    seed: Array
    points: int = static()
    exposure: Array | None = None

    @property
    def space(self) -> Space:
        return Counts(self.mean.shape[-1])

    @property
    def cov(self) -> Array:
        """The covariances of the log rates, (K, D, D)."""
        return linalg.matmul(self.root, self.root.mT)

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        exposure = self.scaled(jnp.ones((), self.dtype))
        seed = jax.lax.bitcast_convert_type(self.seed, jnp.uint32)
        draws = jax.vmap(standard_draw, -1)(fill_evenly(proposal_noise(len(x)), seed, self.dtype, self.points))

        def of_class(mean: Array, whitener: Array) -> Array:
            return Latent.of(x, exposure, observed, mean, whitener).log_marginal(draws)

        logs = jax.vmap(of_class)(self.mean, linalg.inverse_lower(jnp.tril(self.root)))
        return poison(logs, jnp.isfinite(x).all())

    def declared_noise(self) -> Any:
        return {"rate": Normal(self.space.shape), "count": Normal(self.space.shape)}

    def sample_from(self, y: Array, noise: Any) -> Array:
        logs = self.mean[y] + linalg.matvec(jnp.tril(self.root)[y], noise["rate"])
        mean = self.scaled(jnp.exp(logs))
        return poisson(drawn_from(jnp.minimum(mean, float(jnp.finfo(mean.dtype).max) ** 0.5)), noise["count"])

    def marginal(self, features: Array) -> Self:
        root = linalg.cholesky(self.cov[:, features][:, :, features])
        return dataclasses.replace(self, mean=self.mean[:, features], root=root)


def of_log_rates(rates: GaussianPopulation, seed: Array, points: int) -> PoissonLognormalPopulation:
    """The counts whose log rates have this population."""
    side = rates.features
    if (factor := as_dense(rates.factor, side)) is None:
        raise ValueError(f"Poisson-lognormal counts need whole covariance matrices, and {side} features are too many.")
    root = jnp.broadcast_to(factor.matrix(side), (rates.classes, side, side))
    return PoissonLognormalPopulation(rates.c, rates.mean, root, jax.lax.bitcast_convert_type(seed, jnp.int32), points)


def poisson_lognormal_population(
    *, c: Data = None, mean: Data, cov: Data, points: int = POINTS
) -> PoissonLognormalPopulation:
    """A population of correlated counts, whose log rates are Gaussian.

    Each point draws its own rates, and then Poisson counts. Its density has no closed form. It is integrated over fixed
    quasi-random points, and suits up to about ten features.

    Args:
        c: Class probabilities, (K,). Equal by default.
        mean: The means of the log rates, (K, D).
        cov: Their covariance, as in `gaussian_population`.
        points: How many points a density is integrated over. A power of two is best.

    Raises:
        ValueError: If the shapes disagree, or `cov` is not positive definite.

    Examples:
        >>> population = obc.poisson_lognormal_population(mean=[[0], [3]], cov=0.3)
        >>> obc.predict_proba(population, [[1], [20]]).argmax(1).tolist()
        [0, 1]
    """
    points = checks.whole_number("points", points, 1, 2**16)
    return of_log_rates(gaussian_population(c=c, mean=mean, cov=cov), jnp.zeros(2, jnp.uint32), points)
