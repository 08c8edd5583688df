"""The evidence that a count's rate differs between the classes."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.compiler.cache import jit
from jaxobc.compiler.poison import poison
from jaxobc.models.counts.base import class_sums
from jaxobc.models.counts.negative_binomial import NegativeBinomialModel, negative_binomial_model
from jaxobc.models.counts.poisson import PoissonModel, poisson_model
from jaxobc.numerics.special import divide

CountFamily = Literal["poisson", "negative_binomial"]


def family_of(model: object) -> CountFamily | None:
    """The family whose evidence suits the features of a model, if it is one of counts."""
    return (
        "poisson"
        if isinstance(model, PoissonModel)
        else "negative_binomial"
        if isinstance(model, NegativeBinomialModel)
        else None
    )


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
    total = class_sums(pooled, lambda rows: rows.X)
    seen = class_sums(dataclasses.replace(pooled, exposure=exposure), lambda rows: rows.exposure[:, None])  # type: ignore[index]
    rate = jnp.where(total > 0, divide(total, seen), 1)

    def evidences(rows: Sample) -> Array:
        a = jnp.broadcast_to(rate, (rows.classes, rate.shape[1]))
        prior = poisson_model(a=a, b=1) if family == "poisson" else negative_binomial_model(a=a, b=1, shared=shared)
        return prior.evidences(rows)

    factors = jnp.where(total[0] > 0, evidences(sample) - evidences(pooled), -jnp.inf)
    return poison(factors, ~jnp.isnan(sample.weights.sum()))
