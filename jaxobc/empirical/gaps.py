"""The learned prior and its posterior, for a sample with gaps."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.base.types import Sampling
from jaxobc.compiler.calls import jit
from jaxobc.empirical.default_prior import Learned, normalised, prior_on
from jaxobc.inference.features import log_bayes_factors
from jaxobc.models.gaussian.gaps.completions import completion, room_for_gaps
from jaxobc.models.gaussian.gaps.gibbs import GibbsRoute
from jaxobc.models.gaussian.gaps.masks import by_column
from jaxobc.models.gaussian.model import Covariance, GaussianModel
from jaxobc.models.mappings import marginal
from jaxobc.models.monte_carlo import CHAINS, DRAWS
from jaxobc.models.operations import draw_population
from jaxobc.models.transformed import TransformedModel


@jit(1)
def log_bayes_factors_with_gaps(sample: Sample, shared: bool) -> Array:
    """Each feature's, from the rows that have it."""
    return by_column(lambda column: log_bayes_factors(column, shared), sample)


@jit(2, 3)
def _posterior(prior: GaussianModel, sample: Sample, sampling: Sampling, room: tuple[int, int]) -> Any:
    if prior.covariance == "diagonal":
        return prior.for_pattern(sample.observed).update(sample.with_sampling(sampling), None)
    return GibbsRoute(prior, CHAINS, DRAWS, room).sampled(sample.with_sampling(sampling), jax.random.key(0))


def learn_with_gaps(
    sample: Sample, covariance: Covariance, shared: bool, sampling: Sampling, class_prior: dict[str, Any]
) -> tuple[Learned, Any] | None:
    """The prior, with the c and alpha of `class_prior`, and its posterior; None if no feature varies.

    Both are of only the features that vary, since a constant one would count as evidence about the gaps. The two
    hyperparameters are chosen on one completion of the sample, drawn from the posterior at their typical values.

    A general covariance is sampled by Gibbs sampling at a fixed key, which is exact for whole weights and approximate
    for a row that has gaps and a fractional weight. The features are not padded, so each new number of them compiles.
    """
    bijector, z, varies = normalised(sample)
    kept: Any = np.flatnonzero(varies)
    if not len(kept):
        return None
    own = z.columns(kept)
    room = room_for_gaps(np.asarray(own.observed))

    def learned(z: Array, typical: bool) -> tuple[Any, Any]:
        whole = dataclasses.replace(sample, X=z, observed=None)
        base = prior_on(whole, varies, covariance, shared, typical)
        prior: Any = marginal(TransformedModel(dataclasses.replace(base, **class_prior), bijector), kept)
        return prior, _posterior(prior.base, own, sampling, room)

    population: Any = draw_population(jax.random.key(1), learned(z.X, True)[1])
    filled: Any = np.array(z.X)
    filled[:, kept] = jit(3)(completion)(own, population, jax.random.key(2), room)
    prior, posterior = learned(filled, False)
    return Learned(jax.device_get(prior), varies), jax.device_get(dataclasses.replace(prior, base=posterior))
