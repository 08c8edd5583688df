"""A prior learned from one sample, whatever the units of its features. docs/estimator-method.md has the method."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.compiler.calls import jit
from jaxobc.empirical.normalising import Columns, asinh_transform, by_class
from jaxobc.inference.model_check import ModelCheck, ranked, shape_statistics
from jaxobc.models.gaussian.factory import gaussian_model
from jaxobc.models.gaussian.model import Covariance
from jaxobc.models.left_out import left_out_log_posterior
from jaxobc.models.transformed import TransformedModel
from jaxobc.numerics.columns import averaged, residuals, standardised
from jaxobc.populations.bijectors.base import Bijector
from jaxobc.protocols import Model

_GRID = np.log(list(itertools.product(2.0 ** np.arange(-6, 3), (2, 8, 32))))  # of log(S / D) and log k
_SPREAD = 0.7  # the standard deviation of the hyperprior on log(S / D), about 0


class Learned(NamedTuple):
    """A learned prior.

    Attributes:
        varies: The features that were not constant. The others must be left unobserved.
    """

    prior: Any
    varies: np.ndarray


def normalised(sample: Any) -> tuple[Bijector, Sample, np.ndarray]:
    """The map from z, the sample as z, and the features that vary. The sample is on the host."""
    used = sample.weights > 0
    z = np.zeros_like(sample.X)
    X = sample.X if sample.observed is None else np.where(sample.observed, sample.X, np.nan)
    class_weights = by_class(sample.y[used], sample.weights[used], sample.classes)
    data = asinh_transform(X[used], class_weights)
    moments = Columns(data.u).moments(class_weights)
    z[used] = np.nan_to_num(data.normalised(moments, np.arange(z.shape[1]), used[used]))
    return data.bijector(moments), dataclasses.replace(sample, X=z), moments.varies


def _candidates(covariance: Covariance, features: Array) -> tuple[Array, Array]:
    """Pairs of log S and log k, and their log prior weights.

    A general covariance is shrunk harder the more features it has. A diagonal one only pools its variances, about 1.
    """
    if covariance == "diagonal":
        logs = jnp.log(2.0) * jnp.arange(1, 9, dtype=features.dtype)
        return jnp.stack([logs, logs], 1), jnp.zeros_like(logs)
    grid = jnp.asarray(_GRID, features.dtype)
    return grid.at[:, 0].add(jnp.log(features)), -((grid[:, 0] / _SPREAD) ** 2) / 2


@jit(2, 3, 4)
def prior_on(sample: Sample, varies: Any, covariance: Covariance, shared: bool, typical: bool) -> Any:
    """The prior of a single model, for normalised data.

    It has m = 0 and, for D features, nu = min(D / 20, 3).

    log S and the log of the degrees of freedom k are averaged over a grid, by the leave-one-out likelihood of the
    labels. With `typical` they are averaged by their hyperprior alone.
    """
    z = sample.X
    features = jnp.maximum(varies.sum(dtype=z.dtype), 1)
    log_shares = jnp.log(sample.class_weights().sum(1) + 1)
    nu = jnp.minimum(features / 20, 3)

    def prior_at(logs: Array) -> Model:
        m = jnp.zeros((sample.classes, z.shape[1]), z.dtype)
        S, k = jnp.exp(logs)
        return gaussian_model(nu=nu, m=m, dof=k, S=S, covariance=covariance, shared=shared)

    def log_likelihood(logs: Array) -> Array:
        left_out = left_out_log_posterior(prior_at(logs), sample.with_sampling("stratified"), varies)
        left_out = jnp.where(sample.weights[:, None] == 0, 0, left_out)
        total = (sample.class_weights().mT * jax.nn.log_softmax(left_out + log_shares[None])).sum()
        return jnp.nan_to_num(total, nan=np.finfo(total.dtype).min)

    candidates, log_weights = _candidates(covariance, features)
    log_weights += 0 if typical else jax.lax.map(log_likelihood, candidates)
    return prior_at(averaged(jax.nn.softmax(log_weights), candidates))


def learn(sample: Sample, covariance: Covariance, shared: bool, class_prior: dict[str, Any]) -> Learned:
    """The prior that is centred on a normalised sample without gaps. `class_prior` has its c and alpha."""
    bijector, z, varies = normalised(sample)
    base = jax.device_get(prior_on(z, varies, covariance, shared, False))
    return Learned(TransformedModel(dataclasses.replace(base, **class_prior), bijector), varies)


@jit(2, 3, 4)
def check_family(key: Array, sample: Sample, covariance: Covariance, shared: bool, draws: int) -> ModelCheck:
    """Whether normalised data could be Gaussian with such a covariance, for any hyperparameters.

    The learned ones are chosen to classify well, and shrink too hard to describe the data.
    """
    weights = sample.class_weights()
    within = standardised(residuals(sample.X, sample.y, weights), sample.weights)
    sample = dataclasses.replace(sample, X=within.z)
    m = jnp.zeros((sample.classes, len(within.sd)), sample.X.dtype)
    vague = gaussian_model(nu=1, m=m, dof=2, S=1, covariance=covariance, shared=shared)
    aspects = ["skewness", "tails"]
    if shared:
        aspects.append("unequal variances")
    if covariance == "diagonal":
        aspects.append("correlation")

    def statistics(each: Sample) -> dict[str, Array]:
        shapes = shape_statistics(each, within.varies)
        return {name: shapes[name] for name in aspects}

    return ranked(key, vague.update(sample.with_sampling("stratified")), sample, statistics, draws)
