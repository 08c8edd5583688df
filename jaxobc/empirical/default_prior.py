"""A prior learned from one small sample, whatever the units of its features. docs/real-data.md has the evidence."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.protocols import Model
from jaxobc.base.samples import Sample
from jaxobc.compiler.cache import jit
from jaxobc.compiler.layout import pack
from jaxobc.inference.model_check import ModelCheck, ranked, shape_statistics
from jaxobc.models.gaussian.factory import gaussian_model
from jaxobc.models.gaussian.gaps.masks import by_column
from jaxobc.models.gaussian.model import Covariance
from jaxobc.models.left_out import left_out_log_posterior
from jaxobc.models.mappings import transform
from jaxobc.numerics.columns import averaged, residuals, standardised
from jaxobc.populations.bijectors.base import Bijector
from jaxobc.populations.bijectors.johnson import johnson

_BENDS = (0.01, 0.5, 1.0, 2.0)  # the b of asinh(b z)
_TOTAL_SHARE = 0.15  # of a feature's total variance in its unit; the rest is its variance within the classes
_GRID = np.log(list(itertools.product(2.0 ** np.arange(-6, 3), (2, 8, 32))))  # of log(S / D) and log k
_SPREAD = 0.7  # the standard deviation of the hyperprior on log(S / D), about 0


class Learned(NamedTuple):
    """A learned prior, with equal class probabilities.

    Attributes:
        varies: The features that were not constant. The others must be left unobserved.
        z: The sample in the prior's own coordinates.
    """

    prior: Model
    varies: Array
    z: Array


def _misfits(sample: Sample, bend: Array) -> tuple[Array, Array]:
    """How far from Gaussian each column's classes are after a bend, for each point; and its number of points."""
    plain = standardised(sample.X, sample.weights)
    u = jnp.arcsinh(bend * plain.z) / bend
    within = averaged(sample.weights, residuals(u, sample.y, sample.class_weights()) ** 2 + 1e-6 * u * u)
    slopes = averaged(sample.weights, jnp.log1p((bend * plain.z) ** 2))
    return jnp.where(plain.varies, jnp.log(within) + slopes, 0), jnp.full_like(within, sample.weights.sum())


def _bent(sample: Sample, bend: Array) -> tuple[dict[str, Any], Array, Array]:
    plain = standardised(sample.X, sample.weights)
    bent = standardised(jnp.arcsinh(bend * plain.z), sample.weights)
    within = averaged(sample.weights, residuals(bent.z, sample.y, sample.class_weights()) ** 2)
    unit = jnp.sqrt(_TOTAL_SHARE + (1 - _TOTAL_SHARE) * within)
    delta = 1 / (bent.sd * unit)
    parameters = {"gamma": -bent.mean * delta, "delta": delta, "xi": plain.mean, "lam": plain.sd / bend}
    return parameters, bent.z / unit[None], plain.varies


def normalised(sample: Sample) -> tuple[Bijector, Array, Array]:
    """The map from z, z, and the features that vary. The bend is the one under which the classes are most Gaussian."""

    def misfit(bend: Array) -> Array:
        each, count = by_column(lambda own: _misfits(own, bend), sample)
        return (each * (count / count.max())).sum()

    bends = jnp.asarray(_BENDS, sample.X.dtype)
    bend = bends[jnp.argmin(jax.lax.map(misfit, bends))]
    parameters, z, varies = by_column(lambda own: _bent(own, bend), sample)
    return johnson("SU", **parameters), z if sample.observed is None else jnp.where(sample.observed, z, 0), varies


def _candidates(covariance: Covariance, features: Array) -> tuple[Array, Array]:
    """Pairs of log S and log k, and their log prior weights.

    A general covariance is shrunk harder the more features it has. A diagonal one only pools its variances, about 1.
    """
    if covariance == "diagonal":
        logs = jnp.log(2.0) * jnp.arange(1, 9, dtype=features.dtype)
        return jnp.stack([logs, logs], 1), jnp.zeros_like(logs)
    grid = jnp.asarray(_GRID, features.dtype)
    return grid.at[:, 0].add(jnp.log(features)), -((grid[:, 0] / _SPREAD) ** 2) / 2


def prior_on(sample: Sample, varies: Array, covariance: Covariance, shared: bool, typical: bool = False) -> Model:
    """For normalised data. log S and log k are averaged by their leave-one-out likelihood, unless `typical`."""
    z = sample.X
    features = jnp.maximum(varies.sum(dtype=z.dtype), 1)
    log_shares, nu = jnp.log(sample.class_weights().sum(1) + 1), jnp.minimum(features / 20, 3)

    def prior_at(logs: Array) -> Model:
        m, (S, k) = jnp.zeros((sample.classes, z.shape[1]), z.dtype), jnp.exp(logs)
        return gaussian_model(nu=nu, m=m, dof=k, S=S, covariance=covariance, shared=shared)

    def log_likelihood(logs: Array) -> Array:
        left_out = left_out_log_posterior(prior_at(logs), sample, None, varies)
        left_out = jnp.where(sample.weights[:, None] == 0, 0, left_out)
        total = (sample.class_weights().mT * jax.nn.log_softmax(left_out + log_shares[None])).sum()
        return jnp.nan_to_num(total, nan=-jnp.inf)

    candidates, log_weights = _candidates(covariance, features)
    log_weights += 0 if typical else jax.lax.map(log_likelihood, candidates)
    return prior_at(averaged(jax.nn.softmax(log_weights), candidates))


@jit(1, 2)
def learn(sample: Sample, covariance: Covariance, shared: bool) -> Learned:
    """The prior that is centred on the normalised data, of a sample without gaps."""
    bijector, z, varies = normalised(sample)
    return Learned(
        transform(prior_on(dataclasses.replace(sample, X=z), varies, covariance, shared), bijector), varies, z
    )


@jit(2, 3, 4)
def check_family(key: Array, sample: Sample, covariance: Covariance, shared: bool, draws: int) -> ModelCheck:
    """Whether normalised data could be Gaussian with such a covariance, for any hyperparameters.

    The learned ones are chosen to classify well, and shrink too hard to describe the data.
    """
    weights = sample.class_weights()
    within = standardised(residuals(sample.X, sample.y, weights), sample.weights)
    sample, m = dataclasses.replace(sample, X=within.z), jnp.zeros((sample.classes, len(within.sd)), sample.X.dtype)
    vague = gaussian_model(nu=1, m=m, dof=2, S=1, covariance=covariance, shared=shared)
    aspects = ["skewness", "tails", *["unequal variances"] * shared, *["correlation"] * (covariance == "diagonal")]

    def statistics(each: Sample) -> dict[str, Array]:
        shapes = shape_statistics(each, within.varies)
        return {name: shapes[name] for name in aspects}

    return ranked(key, pack(vague.condition(sample, None)), sample, statistics, draws)
