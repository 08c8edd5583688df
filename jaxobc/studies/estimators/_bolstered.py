"""Bolstered resubstitution (Braga-Neto and Dougherty, Pattern Recognition 37, 2004)."""

from typing import Any

import jax
import jax.numpy as jnp
import scipy.special
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Sample
from jaxobc.base.regions import Quadric
from jaxobc.base.types import Data, Estimate, pytree, static
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.closures import explicit
from jaxobc.numerics.derivatives import COUNT_HAS_NO_GRADIENT, no_derivative
from jaxobc.numerics.factors import Factor
from jaxobc.numerics.noise import Normal, fill, seed_of
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.risk import routes
from jaxobc.risk.empirical import point_losses
from jaxobc.risk.integration import pooled
from jaxobc.studies.estimators._counting import CountingEstimator, row_losses
from jaxobc.studies.protocols import Rule, require_features
from jaxobc.studies.rules._sample import as_known_c


def _widths(sample: Sample) -> Array:
    """Each row's kernel width, at which half the kernel lies within its class's mean nearest-neighbour distance."""
    X, y, weights = sample.X, sample.y, sample.class_weights()
    others = (y[:, None] == y[None]) & (sample.weights > 0)[None] & ~jnp.eye(len(y), dtype=bool)
    squares = jnp.min(linalg.square_norm(X[:, None] - X[None]), axis=1, where=others, initial=jnp.inf)
    distances = jnp.sqrt(jnp.where(others.any(1), squares, 0))
    median_radius = float(2 * scipy.special.gammaincinv(X.shape[1] / 2, 0.5)) ** 0.5
    return tx.divide((weights * distances[None]).sum(1), weights.sum(1))[y] / median_radius


@pytree
class Bolstered(CountingEstimator):
    samples: int = static()
    is_random = True

    def check_truth(self, name: str, truth: Any) -> None:
        super().check_truth(name, truth)
        require_features(name, truth.space)

    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None) -> Estimate:
        dtype = sample.weights.dtype
        classifier, sample = no_derivative(
            explicit((classifier, sample), sample.space.point(dtype)), COUNT_HAS_NO_GRADIENT
        )
        widths, plane = _widths(sample), classifier.region()
        if isinstance(plane, Quadric) and plane.A is None:

            def exact(x: Array, y: Array, width: Array) -> Array:
                root = Factor(jnp.where(width > 0, width, 1)[None, None], full=False)
                kernel = GaussianPopulation(jax.nn.one_hot(y, 2, dtype=dtype), jnp.stack([x, x]), root).unrolled()
                return routes.error(kernel, classifier, loss, None, routes.Route("exact")).value

            losses, bare = jax.vmap(exact)(sample.X, sample.y, widths), row_losses(classifier, sample, loss)
            return Estimate.exact(self.mean(sample, jnp.where(widths > 0, losses, bare)))

        def sampled(draw: Array) -> Array:
            noise = fill({"kernel": Normal(sample.X.shape)}, seed_of(key), dtype, draw)["kernel"]
            return self.mean(
                sample, point_losses(classifier, sample.X + widths[:, None] * noise, sample.y, loss, dtype)
            )

        return pooled(jax.vmap(sampled)(jnp.arange(self.samples, dtype=jnp.uint32)))


def bolstered(*, c: Data = None, samples: int = 32) -> CountingEstimator:
    """Bolstered resubstitution: the error on spherical Gaussian kernels at the training points.

    Half of a kernel lies within the mean distance from a point of its class to the nearest other one. The error is
    exact for a two-class linear rule.

    Args:
        c: As in `resubstitution`.
        samples: Draws from each kernel, for any other rule.
    """
    return Bolstered(as_known_c(c), checks.whole_number("samples", samples, 2, 2**20))
