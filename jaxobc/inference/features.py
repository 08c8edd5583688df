"""Bayesian feature filtering (Foroughi pour and Dalton)."""

import dataclasses
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxobc.base import checks
from jaxobc.base.data import as_feature_sample, as_sample
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.types import Data
from jaxobc.compiler.batching import each_of
from jaxobc.compiler.calls import jit
from jaxobc.models.counts.differences import count_log_bayes_factors
from jaxobc.models.gaussian.conjugate import added_scatter
from jaxobc.models.gaussian.factory import gaussian_model
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.gaussian.reweighted import MOST_CANCELLATION, cancellation
from jaxobc.models.gaussian.statistics import Statistics, statistics_of
from jaxobc.numerics import extremes
from jaxobc.numerics.columns import standardised
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.linalg import least_square, sum_leading
from jaxobc.numerics.linalg.dense import combined
from jaxobc.protocols import Model
from jaxobc.protocols.model import evidence_of

Family = Literal["gaussian", "poisson", "negative_binomial"]

_ROUNDING = 16  # units in the last place of a log Bayes factor
_CERTAIN = 2.0**64  # points that a mean is worth, for the scatter about that very mean


def _evidences(model: Model, sample: Sample) -> Array:
    """The log evidence of each feature on its own."""
    sample = sample.with_sampling("stratified")
    return each_of(lambda x: evidence_of(model, dataclasses.replace(sample, X=x[:, None])), sample.X, axis=1)


def _standard_evidences(statistics: Statistics, shared: bool) -> Array:
    """The log evidence of each standardised feature, from statistics whose last axis is the features."""
    prior = _standard_prior(len(statistics.count), shared, statistics.count.dtype)
    columns = statistics.centre, statistics.residual, statistics.pooled, statistics.scatter

    def evidence(*own: Any) -> Array:
        one = Statistics(statistics.count, statistics.rows, *jax.tree.map(lambda each: each[:, None], own))
        return prior.log_evidence(one)

    return each_of(evidence, *columns, axis=1)


def _standard_prior(classes: int, shared: bool, dtype: np.dtype) -> GaussianModel:
    """Worth one point in the mean and three in the variance, for a feature of mean 0 and variance 1."""
    return gaussian_model(nu=1, m=np.zeros((classes, 1), dtype), dof=3, S=2, covariance="diagonal", shared=shared)


@jit(1)
def log_bayes_factors(sample: Sample, shared: bool, priors: tuple[Model, Model] | None = None) -> Array:
    """Each feature's log evidence for differing between the classes, less that for being the same in all."""
    if priors is None:
        z, _, _, varies = standardised(sample.X, sample.weights)
        apart = statistics_of(dataclasses.replace(sample, X=z), Needs(by_class=not shared))
        total = sum_leading(apart.count)
        zero = jnp.zeros_like(apart.pooled)
        together = Statistics(total, sum_leading(apart.rows), zero, zero, zero + total[:, None], None)  # z is standard
        factors = _standard_evidences(apart, shared) - _standard_evidences(together, shared)
        factors = jnp.where(varies, factors, -jnp.inf)
    else:
        pooled = dataclasses.replace(sample, y=jnp.zeros_like(sample.y), classes=1)
        factors = _evidences(priors[1], sample) - _evidences(priors[0], pooled)
    return poison(factors, ~jnp.isnan(sample.weights.sum()))


def _factors(sample: Sample, shared: bool, priors: tuple[Model, Model] | None, family: Family) -> Array:
    if family == "gaussian":
        return log_bayes_factors(sample, shared, priors)
    return count_log_bayes_factors(sample, family, shared)


def best_features(sample: Sample, count: int, shared: bool, family: Family = "gaussian") -> Array:
    """The indices of the features most likely to differ, in rising order."""
    sample = no_derivative(sample, "The chosen features jump as the data move. Stop the gradient of the data.")
    return jnp.sort(jax.lax.top_k(_factors(sample, shared, None, family), count)[1])


def best_features_from(statistics: Statistics, count: int, shared: bool) -> tuple[Array, Array]:
    """Shortcut: `best_features` from the statistics of a `RowMoments`, and whether rounding may have chosen one.

    Of a log Bayes factor, only the term in the posterior's S differs between the features.
    """
    n = statistics.count[:, None]
    info = jnp.finfo(n.dtype)
    centre = statistics.centre
    origin = jnp.take_along_axis(centre, abs(centre).argmax(0, keepdims=True), 0)  # never that of an absent class
    statistics = dataclasses.replace(statistics, centre=centre - origin)
    mean = sum_leading(statistics.plus_residual(n * statistics.centre)) * (1 / n.sum())
    variance = added_scatter(jnp.full_like(n[:, 0], _CERTAIN), mean, statistics, Needs()) * (1 / n.sum())
    prior = _standard_prior(len(n), shared, n.dtype)
    growth = added_scatter(prior.nu, mean, statistics, prior.scatter_form) / variance
    powers = (prior.grouped(prior.kappa)[:, None] + prior.pooled(n)) / 2
    factors = -sum_leading(powers * jnp.log(prior.grouped(prior.S) + growth))
    is_constant = sum_leading(statistics.pooled + n * abs(statistics.centre)) == 0
    is_clear = (variance > (16 * info.eps * origin) ** 2 + least_square(n.dtype)) & (variance < jnp.inf)
    is_clear &= combined(jnp.maximum, cancellation(statistics), 0) <= MOST_CANCELLATION
    factors = jnp.where(is_constant, -jnp.inf, jnp.where(is_clear, factors, jnp.inf))[0]
    best, places = extremes.greatest(factors, min(count + 1, len(factors)))
    is_close = len(best) > count and ~(best[-2] - best[-1] > _ROUNDING * info.eps * abs(best[-2]))
    return jnp.sort(places[:count]), is_close | (best[0] == jnp.inf)


def _as_priors(same: Any, different: Any) -> tuple[Model, Model] | None:
    if same is None and different is None:
        return None
    same = expect("same", same, Model)
    different = expect("different", different, Model)
    if same.classes != 1 or same.space != different.space or same.space not in (Space((1,)), Counts(1)):
        raise ValueError("same must be a model of one class and one feature, and different one of K classes and one.")
    return same, different


def feature_log_odds(
    X: Data,
    y: Data,
    *,
    weights: Data = None,
    probability: Data = 0.01,
    shared: bool = False,
    same: Model | None = None,
    different: Model | None = None,
    classes: int | None = None,
    family: Family = "gaussian",
    exposure: Data = None,
) -> Float[Array, " D"]:
    """Each feature's posterior log odds of differing between the classes.

    By default the features are standardised and given weak priors, so their units do not matter, and a constant one
    gets minus infinity. A BEE computed after choosing features on the same sample is far too low.

    Args:
        X: Points, (n, D), with `y` and `weights` as in `update`.
        probability: The prior probability that a feature differs: a scalar or (D,).
        shared: Whether, with the default priors, only the means may differ and not the variances.
        same: With `different`, in place of the defaults: a proper model of one class and one feature.
        different: A proper model of K classes and one feature.
        classes: The number of classes, if the labels are traced.
        family: "poisson" or "negative_binomial" for counts. Each default prior is then worth one row at the feature's
            pooled rate, a feature without counts gets minus infinity, and `shared` is about the size.
        exposure: For counts, each row's size factor, (n,).

    Raises:
        ValueError: If `family` is given beside `same` and `different`, or `exposure` for features that are not counts.

    Examples:
        >>> X = [[0, 5], [1, 1], [0, 2], [9, 4], [8, 0], [9, 3]]
        >>> int(obc.feature_log_odds(X, [0, 0, 0, 1, 1, 1]).argmax())
        0
    """
    priors = _as_priors(same, different)
    shared = checks.one_of("shared", shared, (True, False))
    sample = as_feature_sample(X, y, weights, priors[1].classes if priors else classes, priors and priors[1].dtype)
    if (family := checks.one_of("family", family, get_args(Family))) != "gaussian" and priors:
        raise ValueError("family chooses the default priors, so give either it, or same and different.")
    if family != "gaussian" or (priors and priors[0].space.is_discrete):
        sample = as_sample(X, y, weights, sample.classes, Counts(*sample.space.shape), sample.X.dtype, None, exposure)
    elif exposure is not None:
        raise ValueError("exposure is for counts. Give family='negative_binomial' or 'poisson' with it.")
    chance = checks.numbers("probability", probability)
    if chance.ndim:
        checks.shaped("probability", chance, sample.space.shape, "one for each feature, unless it is a scalar")
    ok = checks.in_unit_interval("probability", chance)
    xp = checks.namespace(chance)
    prior_odds = checks.cast(xp.log(chance) - xp.log1p(-chance), sample.X.dtype, ok)
    return checks.explained(_factors(sample, shared, priors, family) + prior_odds, *(priors or ()))
