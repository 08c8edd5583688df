"""A prior for chosen features, from the many that were discarded (after Dalton and Dougherty, 2011)."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma

from jaxobc.base import checks
from jaxobc.base.data import as_feature_indices, as_feature_sample
from jaxobc.base.poison import poison_all
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.types import Data, map_floats
from jaxobc.compiler.calls import jit
from jaxobc.models.gaussian.factory import gaussian_model
from jaxobc.models.gaussian.model import Covariance, GaussianModel
from jaxobc.models.gaussian.statistics import Statistics
from jaxobc.numerics.columns import averaged, residuals, standardised
from jaxobc.numerics.linalg import least_square
from jaxobc.numerics.special import divide, trigamma

_MOST_POINTS = 1e3  # that nu or k may be worth, where the features look alike to within their noise


def _inverse_trigamma(value: Array) -> Array:
    def newton(_: Array, x: Array) -> Array:
        """On the reciprocal, which is nearly linear."""
        height, slope = jax.jvp(trigamma, (x,), (jnp.ones_like(x),))
        return x + height * (1 - height / value) / slope

    return jax.lax.fori_loop(0, 6, newton, 0.5 + 1 / value)


def _moments(sample: Sample | Statistics) -> tuple[Array, Array, Array, Array]:
    """The class counts and means, each feature's pooled scatter, and whether it varies within the classes."""
    if isinstance(sample, Statistics):
        return sample.count, sample.mean, sample.scatter_about_means(Needs())[0], sample.pooled[0] > 0
    weights = sample.class_weights()
    counts = weights.sum(1)
    within = standardised(residuals(sample.X, sample.y, weights), sample.weights)
    varies = standardised(sample.X, sample.weights).varies & within.varies
    return counts, averaged(weights, sample.X), within.sd**2 * counts.sum(), varies


@jit()
def calibrated_hyperparameters(sample: Sample | Statistics, selected: Array) -> tuple[Array, Array, Array, Array]:
    """nu, m, k and S, common to all features, by matching moments of logs, which heavy tails do not upset."""
    counts, means, scatter, varies = _moments(sample)
    dof_within = counts.sum() - (counts > 0).sum(dtype=counts.dtype)
    used = varies.at[selected].set(False)
    in_range = (~used | ((scatter > least_square(scatter.dtype)) & jnp.isfinite(scatter))).all()
    scatter = jnp.where(used, scatter, 1)
    seen = (counts > 0)[:, None] & used[None]

    # scatter / S is chi-square(dof_within) over chi-square(k)
    logs = jnp.log(scatter)
    excess = jnp.var(logs, where=used, ddof=1) - trigamma(dof_within / 2)
    k = 2 * _inverse_trigamma(jnp.maximum(excess, 2 / _MOST_POINTS))
    S = jnp.exp(jnp.mean(logs, where=used) - digamma(dof_within / 2) + digamma(k / 2))

    # (mean - m)**2 / scatter is 1 / nu + 1 / n times chi-square(1) over chi-square(dof_within)
    precisions = jnp.where(seen, S / (S + scatter)[None], 0)
    m = (precisions * means).sum() / precisions.sum()
    squares = ((means - m) / jnp.sqrt(scatter)[None]) ** 2
    seen &= squares > 0
    mean_log = jnp.mean(jnp.log(jnp.where(seen, squares, 1)), where=seen)
    spread = jnp.exp(mean_log - digamma(0.5) + digamma(dof_within / 2))
    nu = 1 / jnp.maximum(spread - jnp.mean(divide(jnp.ones_like(counts), counts), where=counts > 0), 1 / _MOST_POINTS)
    return poison_all((nu, m, k, S), (used.sum() > 2) & (dof_within > 0) & in_range)


def model_from(hyperparameters: tuple[Array, ...], shape: tuple[int, ...], **options: Data) -> GaussianModel:
    nu, m, k, S = hyperparameters
    return gaussian_model(nu=nu, m=jnp.full(shape, m), dof=k, S=S, **options)


def calibrated_model(
    X: Data,
    y: Data,
    selected: Data,
    *,
    weights: Data = None,
    covariance: Covariance = "diagonal",
    shared: bool = True,
    c: Data = None,
    alpha: Data = None,
    classes: int | None = None,
) -> GaussianModel:
    """A prior for the selected features, learned from the discarded ones.

    It takes the means and variances of the selected features to be distributed as the others' are. So it suits
    features in common units, such as log expression levels. The selected columns are not read.

    Args:
        X: Points with all their features, (n, D), with `y` and `weights` as in `update`.
        selected: Indices, or a concrete boolean mask, of the features that the prior is for.
        covariance: "diagonal" or "general".
        shared: As in `gaussian_model`, and so are `c` and `alpha`.
        classes: The number of classes, if the labels are traced.

    Raises:
        ValueError: If there are no more points than classes, or fewer than three other features vary.

    Examples:
        >>> X, y = jax.random.normal(jax.random.key(0), (10, 50)), [0, 1] * 5
        >>> obc.calibrated_model(X, y, selected=[3, 7]).m.shape
        (2, 2)
    """
    covariance = checks.one_of("covariance", covariance, ("diagonal", "general"))
    sample = as_feature_sample(X, y, weights, classes)
    indices, ok = as_feature_indices("selected", selected, sample.X.shape[1])
    hyperparameters = calibrated_hyperparameters(sample, indices)
    hyperparameters = map_floats(lambda leaf: checks.cast(leaf, leaf.dtype, ok), hyperparameters)
    if checks.is_marked(hyperparameters):
        raise ValueError(
            "Calibration needs more points than classes, at least 3 discarded features that vary, and units whose "
            "squares are in range."
        )
    shape = sample.classes, len(indices)
    return model_from(hyperparameters, shape, covariance=covariance, shared=shared, c=c, alpha=alpha)
