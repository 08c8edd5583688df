"""Bolstered resubstitution (Braga-Neto and Dougherty, Pattern Recognition 37, 2004)."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import scipy.special
from jax import Array

from jaxobc.base import checks
from jaxobc.base.regions import Quadric
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Counts
from jaxobc.base.types import Data, pytree, static
from jaxobc.classifiers.regions import decision_region
from jaxobc.classifiers.selected import on_selected
from jaxobc.compiler import shortcuts
from jaxobc.compiler.batching import by_feature, each_of, in_batches
from jaxobc.compiler.closures import explicit
from jaxobc.compiler.fusion import stored, stored_transposed
from jaxobc.numerics.columns import inverse_unit
from jaxobc.numerics.copies import copies_of
from jaxobc.numerics.derivatives import COUNT_HAS_NO_GRADIENT, no_derivative
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.neighbours import square_distances
from jaxobc.numerics.random.noise import Normal, fill, seed_of
from jaxobc.numerics.special import divide
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.protocols import Classifier
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral, mean_with_stderr
from jaxobc.risk.routes import point_losses
from jaxobc.studies.estimators._counting import CountingEstimator, row_losses
from jaxobc.studies.protocols import Rule, require_features
from jaxobc.studies.rules._sample import as_known_c


def _widths(sample: Sample) -> Array:
    """Each row's kernel width, at which half the kernel lies within its class's mean nearest-neighbour distance."""
    scale = inverse_unit(sample.X, sample.weights != 0)
    y = sample.y
    weights = sample.class_weights()
    X = sample.X
    others = (y[:, None] == y[None]) & ~jnp.eye(len(y), dtype=bool)
    squares = jnp.min(square_distances(X, sample.weights > 0, X.T, scale), axis=0, where=others, initial=jnp.inf)
    distances = jnp.sqrt(jnp.where((squares < jnp.inf) & (copies_of(sample.weights) == 1), squares, 0)) / scale
    median_radius = float(2 * scipy.special.gammaincinv(X.shape[1] / 2, 0.5)) ** 0.5
    return divide((weights * distances[None]).sum(1), weights.sum(1))[y] / median_radius


@pytree
class Bolstered(CountingEstimator):
    samples: int = static()
    is_random = True

    def check_truth(self, name: str, truth: Any) -> None:
        super().check_truth(name, truth)
        require_features(name, truth.space)

    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None) -> Integral:
        if isinstance(classifier.space, Counts):
            raise ValueError("Bolstering spreads points between the counts, where a classifier of counts is undefined.")
        dtype = sample.weights.dtype
        classifier, sample = no_derivative(explicit((classifier, sample), sample.space, dtype), COUNT_HAS_NO_GRADIENT)
        widths = stored(_widths(sample))
        classifier, sample = on_selected(classifier, sample)  # a spherical kernel is as wide on any of its features
        plane = decision_region(classifier)
        if isinstance(plane, Quadric) and plane.A is None and shortcuts.is_on("exact routes"):

            def exact(x: Array, y: Array, width: Array) -> Array:
                root = Factor(jnp.where(width > 0, width, 1)[None, None], full=False)
                kernel = GaussianPopulation(jax.nn.one_hot(y, 2, dtype=dtype), jnp.stack([x, x]), root)
                return routes.error(kernel, classifier, loss, None, routes.Route("exact")).value

            losses = each_of(exact, by_feature(sample.X), sample.y, widths)
            bare = row_losses(classifier, sample, loss)
            return Integral.exact(self.mean(sample, jnp.where(widths > 0, stored(losses), bare)))

        def sampled(draw: Array) -> Array:
            noise = fill({"kernel": Normal((sample.X.size,))}, seed_of(key), dtype, draw)["kernel"]
            points = stored_transposed(sample.X + widths[:, None] * stored(noise).reshape(sample.X.shape))
            return self.mean(sample, point_losses(classifier, points, sample.y, loss, dtype))

        step = self.shares(sample).max() * (1 if loss is None else jnp.ptp(loss, axis=0).max()) / self.samples
        return mean_with_stderr(in_batches(sampled, jnp.arange(self.samples, dtype=jnp.uint32)), step)


@pytree
class BolsteredOnSelected(Bolstered):
    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None) -> Integral:
        return super().assess(key, rule, *on_selected(classifier, sample), loss)


def bolstered(*, c: Data = None, samples: int = 32, features: Literal["all", "selected"] = "all") -> CountingEstimator:
    """Bolstered resubstitution: the error on Gaussian kernels around the training points.

    Each kernel is spherical, and half of it lies within the mean distance from a point of its class to the nearest
    other one. The error is exact for a two-class linear rule.

    Args:
        c: As in `resubstitution`.
        samples: Draws from each kernel, for any other rule.
        features: Where the distances are measured for a `rules.filtered` classifier. Among "all" the features, a
            kernel is about 1.4 typical standard deviations wide if there are many, however few are read. Among the
            "selected" ones it is narrower, and the estimate is that of the inner classifier on those columns alone.

    Examples:
        >>> X, y, rule = [[0.0], [1.0], [3.0], [2.0], [4.0], [5.0]], [0, 0, 0, 1, 1, 1], obc.rules.nearest_mean()
        >>> estimate = obc.estimators.bolstered()(jax.random.key(0), rule, rule(None, X, y), X, y)
        >>> print(f"{estimate.value:.1f}")
        0.3
    """
    kind = Bolstered if checks.one_of("features", features, ("all", "selected")) == "all" else BolsteredOnSelected
    return kind(as_known_c(c), checks.whole_number("samples", samples, 2, 2**20))
