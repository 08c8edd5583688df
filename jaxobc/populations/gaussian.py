"""Gaussian populations."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_class_probabilities
from jaxobc.base.regions import Quadric
from jaxobc.base.types import Data, Tensor, pytree
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.factors import Factor
from jaxobc.numerics.noise import Normal
from jaxobc.populations.arguments import as_centres, as_matrices, check_resolved
from jaxobc.populations.elliptical import EllipticalPopulation


@pytree
class GaussianPopulation(EllipticalPopulation):
    """Gaussian classes with probabilities `c`, means `mean` and covariances `cov`."""

    @property
    def cov(self) -> Array:
        """The covariances, (K, D, D)."""
        return self.scale_matrices()

    def _log_peak(self, observed: Tensor | None) -> Tensor:
        log_det, dimension = self.volume(observed)
        return -log_det - dimension * (math.log(2 * math.pi) / 2)

    def log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        return self._log_peak(observed) - linalg.square_norm(self.whiten(x[None] - self.mean, observed)) / 2

    def relative_log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        gaps, _, scale = self.distance_gaps(x, observed)
        limit = float(jnp.finfo(scale.dtype).max) / 4 * scale * scale
        return self._log_peak(observed) - tx.maximum(tx.minimum(gaps, limit), -limit) * (0.5 / scale) / scale

    def noise(self) -> Any:
        return {"normal": Normal((self.features,))}

    def standard_point(self, y: Array, noise: Any) -> Tensor:
        return noise["normal"]

    def standard_cdf(self, t: Tensor) -> Tensor:
        return tx.apply(lambda h: jax.lax.erfc(h * -math.sqrt(0.5)) / 2, t)

    def boundary(self, threshold: Array) -> Quadric:
        if not self.factor.shared or self.factor.stretch is not None:
            peaks = tx.broadcast_to(self._log_peak(None), (2,))
            return self.distance_quadric(1.0, 2 * (threshold + (peaks[1] - peaks[0])))
        step = self.mean[1:] - self.mean[:1]
        a = self.factor.solve(self.factor.solve(step), transpose=True)[0]
        return Quadric(None, a, threshold - (a * step[0]).sum() / 2, self.mean[0])


def gaussian_population(*, c: Data = None, mean: Data, cov: Data) -> GaussianPopulation:
    """A population of Gaussian classes.

    Args:
        c: Class probabilities, (K,). Equal by default.
        mean: Class means, (K, D).
        cov: A scalar for that multiple of I, (D, D) for one covariance, or (K, D, D) for one a class.
            Given once, it makes the two-class Bayes classifier linear.

    Examples:
        >>> truth = obc.gaussian_population(c=[0.5, 0.5], mean=[[-1.0], [1.0]], cov=1.0)
        >>> print(f"{obc.bayes_error(truth).value:.5f}")
        0.15866
    """
    dtype = checks.float_dtype(c, mean, cov)
    centres = as_centres("mean", mean, dtype)
    given = as_matrices("cov", cov, centres.shape, dtype, definite=True)
    check_resolved("mean", mean, given, dtype)
    if checks.is_traced(given.values):
        root = linalg.cholesky(given.values) if given.full else jnp.sqrt(given.values)
    else:  # in float64, so that only the factor is rounded
        values = given.values.astype(np.float64)
        root = np.linalg.cholesky(linalg.symmetrise(values)) if given.full else np.sqrt(values)
    factor = Factor(checks.cast(root, dtype, given.ok), full=given.full)
    return GaussianPopulation(as_class_probabilities(c, len(centres), dtype), centres, factor)
