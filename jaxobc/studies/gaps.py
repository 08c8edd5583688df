"""A truth whose training samples lose entries at random."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import is_unmarked, poison
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.random.noise import Uniform
from jaxobc.studies.protocols import require_features
from jaxobc.studies.study import as_truth
from jaxobc.studies.truths import AlteredSamples, as_source

_JUMPS = "Which entries are hidden jumps as the rate moves, so there is no derivative in it. Stop its gradient."


class WithGaps(AlteredSamples):
    """A truth that hides each training entry with probability `rate`. Make one with `with_gaps`."""

    rate: Array

    hides_entries = True

    def row_noise(self) -> dict[str, Any]:
        return {"gaps": Uniform(self.space.shape)}

    def altered(self, sample: Sample, noise: Any) -> Sample:
        observed = noise["gaps"] >= no_derivative(self.rate, _JUMPS).reshape(1, -1)
        weights = poison(sample.weights, is_unmarked(self.rate))
        return dataclasses.replace(sample, X=jnp.where(observed, sample.X, 0), weights=weights, observed=observed)


def with_gaps(truth: Any, rate: Data) -> WithGaps:
    """A study's truth whose training samples have values missing at random.

    Each entry is hidden independently, and classifiers are scored on whole points. With one key, the samples are those
    of `truth` itself, and a higher rate hides more of the same sample.

    A study refuses any part that would read a gap as a number: a rule without a prior, unless `rules.imputed` or
    `rules.complete_rows` wraps it; your own estimators and metrics; and whatever counts mistakes on the training rows.

    Args:
        truth: Any truth that a `Study` takes.
        rate: The probability that an entry is hidden: a scalar, or one for each feature.

    Raises:
        ValueError: If a rate is not from 0 to 1, or the truth has gaps already.

    Examples:
        >>> prior = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], kappa=6, S=3, covariance="diagonal")
        >>> rules = {"obc": obc.rules.optimal(prior), "means": obc.rules.imputed(obc.rules.lda())}
        >>> obc.Study(truth=obc.with_gaps(prior, 0.3), rules=rules, sizes=[10]).sizes
        (10,)
    """
    truth = as_truth(truth)
    whole = as_source(truth)
    require_features("with_gaps", whole.space)
    checks.require(not whole.has_gaps, "The truth already has gaps. Give the one without them a higher rate.")
    rate = checks.numbers("rate", rate)
    if rate.ndim:
        checks.shaped("rate", rate, whole.space.shape, "one for each feature, unless it is a scalar")
    ok = checks.require(
        (rate >= 0) & (rate <= 1), lambda *at: f"rate must be from 0 to 1, but {checks.entry('rate', rate, at)}."
    )
    return WithGaps(truth, checks.cast(rate, whole.dtype, ok))
