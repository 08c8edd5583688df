"""Gaussian populations."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_class_probabilities
from jaxobc.base.types import Data
from jaxobc.numerics import linalg
from jaxobc.numerics.random.noise import Position
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.populations.scales import as_location_scale


class GaussianPopulation(EllipticalPopulation):
    """Gaussian classes with probabilities `c`, means `mean` and covariances `cov`."""

    @property
    def cov(self) -> Array:
        """The covariances, (K, D, D)."""
        return self.scale_matrices()

    def log_peak(self, observed: Array | None) -> Array:
        log_det, dimension = self.volume(observed)
        return -log_det - dimension * (math.log(2 * math.pi) / 2)

    def standard_point(self, y: Array, noise: Any) -> Array:
        return noise["normal"]

    def standard_cdf(self, t: Array) -> Array:
        return jax.lax.erfc(t * -math.sqrt(0.5)) / 2

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        return self.log_peak(observed) - linalg.square_norm(self.whiten(x[None] - self.mean, observed)) / 2

    def relative_log_density(self, x: Array, observed: Array | None = None) -> Array:
        gaps, _, scale = self.distance_gaps(x, observed)
        limit = float(jnp.finfo(scale.dtype).max) / 4 * scale * scale
        return self.log_peak(observed) - jnp.maximum(jnp.minimum(gaps, limit), -limit) * (0.5 / scale) / scale

    def declared_noise(self) -> Any:
        return {"normal": Position((self.features,))}


def gaussian_population(*, c: Data = None, mean: Data, cov: Data) -> GaussianPopulation:
    """A population of Gaussian classes with given means and covariances.

    Args:
        c: Class probabilities, (K,). Equal by default.
        mean: Class means, (K, D).
        cov: A scalar for that multiple of I, (D, D) for one covariance, or (K, D, D) for one a class.
            Or `diagonal`, `block_diagonal` or `low_rank`, whose cost is linear in D.
            Given once, it makes the two-class Bayes classifier linear.

    Raises:
        ValueError: If the shapes disagree, `c` does not sum to 1, or `cov` is not positive definite.

    Examples:
        >>> truth = obc.gaussian_population(c=[0.5, 0.5], mean=[[-1.0], [1.0]], cov=1.0)
        >>> print(f"{obc.bayes_error(truth).value:.5f}")
        0.15866
    """
    dtype = checks.float_dtype(c, mean, cov)
    centres, factor = as_location_scale(mean, "cov", cov, dtype)
    return GaussianPopulation(as_class_probabilities(c, len(centres), dtype), centres, factor)
