"""The evidence that a count's rate differs between the classes."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.compiler.calls import jit
from jaxobc.models.counts.base import class_sums
from jaxobc.models.counts.negative_binomial import NegativeBinomialModel, negative_binomial_model
from jaxobc.models.counts.poisson import PoissonModel
from jaxobc.numerics.special import divide
from jaxobc.numerics.special.counts import log_multinomial, log_negative_binomial

CountFamily = Literal["poisson", "negative_binomial"]


def family_of(model: object) -> CountFamily | None:
    """The family whose evidence suits the features of a model, if it is one of counts."""
    if isinstance(model, PoissonModel):
        return "poisson"
    return "negative_binomial" if isinstance(model, NegativeBinomialModel) else None


def _poisson_factors(totals: Array, exposures: Array, rate: Array) -> Array:
    """The log Bayes factors from each class's sums, (K, D). The rows' own terms cancel, so they are left out."""
    total = totals.sum(0, keepdims=True)
    exposure = exposures.sum(0, keepdims=True)
    apart = log_negative_binomial(totals, exposures * rate, rate).sum(0)
    together = log_negative_binomial(total, exposure * rate, rate)[0]
    return apart - together - log_multinomial(totals.T, divide(exposures, exposure).T)


@jit(1, 2)
def count_log_bayes_factors(sample: Sample, family: CountFamily, shared: bool) -> Array:
    """Each feature's log evidence for a rate in each class, less that for one rate; minus infinity if it has no counts.

    Every prior is worth one row of average exposure at the feature's pooled rate, so their unit does not matter.
    """
    exposure = jnp.ones_like(sample.weights)
    if sample.exposure is not None:
        exposure = sample.exposure / ((sample.weights * sample.exposure).sum() / sample.weights.sum())
        sample = dataclasses.replace(sample, exposure=exposure)
    pooled = dataclasses.replace(sample, y=jnp.zeros_like(sample.y), classes=1)
    totals = class_sums(sample, lambda rows: rows.X)
    exposures = class_sums(dataclasses.replace(sample, exposure=exposure), lambda rows: rows.exposure[:, None])  # type: ignore[index]
    total = totals.sum(0, keepdims=True)
    rate = jnp.where(total > 0, divide(total, exposures.sum(0, keepdims=True)), 1)

    def evidences(rows: Sample) -> Array:
        a = jnp.broadcast_to(rate, (rows.classes, rate.shape[1]))
        return negative_binomial_model(a=a, b=1, shared=shared).evidences(rows)

    if family == "poisson":
        factors = _poisson_factors(totals, exposures, rate)
    else:
        factors = evidences(sample) - evidences(pooled)
    return poison(jnp.where(total[0] > 0, factors, -jnp.inf), ~jnp.isnan(sample.weights.sum()))
