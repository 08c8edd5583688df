"""A truth whose training samples lose entries at random."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import is_unmarked, poison
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data
from jaxobc.models.training import SampleRequest
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.random.noise import Uniform
from jaxobc.protocols import Classifier, Population
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route
from jaxobc.studies.protocols import Run, require_features
from jaxobc.studies.study import as_truth
from jaxobc.studies.truths import Truth, as_source

_JUMPS = "Which entries are hidden jumps as the rate moves, so there is no derivative in it. Stop its gradient."


class WithGaps(Truth):
    """A truth that hides each training entry with probability `rate`. Make one with `with_gaps`."""

    truth: Any
    rate: Array

    hides_entries = True

    @property
    def whole(self) -> Truth:
        return as_source(self.truth)

    @property
    def classes(self) -> int:
        return self.whole.classes

    @property
    def space(self) -> Space:
        return self.whole.space

    @property
    def population(self) -> Population | None:
        return self.whole.population

    def check_sizes(self, totals: list[int], counts: Array | None) -> None:
        self.whole.check_sizes(totals, counts)

    def expected_c(self) -> Array:
        return self.whole.expected_c()

    def noise(self, rows: int, needs: Needs | None, random: bool) -> Any:
        return self.whole.noise(rows, needs, random) | {"gaps": Uniform((rows, *self.space.shape))}

    def realised(self, noise: Any) -> "WithGaps":
        return dataclasses.replace(self, truth=self.whole.realised(noise))

    def sample(self, request: SampleRequest, noise: Any) -> Sample:
        sample: Any = self.whole.sample(request, noise)
        observed = noise["gaps"][: request.rows] >= no_derivative(self.rate, _JUMPS).reshape(1, -1)
        weights = poison(sample.weights, is_unmarked(self.rate))
        return dataclasses.replace(sample, X=jnp.where(observed, sample.X, 0), weights=weights, observed=observed)

    def left_out(self, request: SampleRequest, noise: Any) -> Sample | None:
        return self.whole.left_out(request, noise)

    def score(
        self,
        run: Run,
        request: SampleRequest,
        noise: Any,
        classifier: Classifier,
        loss: Array | None,
        key: Array,
        route: Route,
    ) -> Integral:
        return self.whole.score(run, request, noise, classifier, loss, key, route)


def with_gaps(truth: Any, rate: Data) -> WithGaps:
    """A study's truth whose training entries are hidden independently. Classifiers are scored on whole points.

    With one key, the samples are those of `truth` itself, and a higher rate hides more of the same sample.

    Args:
        truth: A model, a population, a ``function(key)`` or a `Dataset`, as in `Study`.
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
