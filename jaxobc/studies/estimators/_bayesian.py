"""The Bayesian error estimator."""

import dataclasses
from typing import Any, Self

from jax import Array

from jaxobc.base.protocols import Classifier, Model
from jaxobc.base.types import Estimate, Sampling, pytree, static
from jaxobc.inference.estimation import estimate_error
from jaxobc.models.operations import update
from jaxobc.risk import routes
from jaxobc.studies.protocols import Estimator, PriorPart, Rule, Setting, Training, as_prior


@pytree
class BayesianEstimator(PriorPart, Estimator):
    """The BEE under a prior's posterior."""

    samples: int | None = static()

    @property
    def _route(self) -> routes.Route:
        return routes.Route(samples=self.samples or routes.SAMPLES, floored=False)

    def within(self, setting: Setting) -> Self:
        return dataclasses.replace(super().within(setting), samples=self.samples or setting.samples)

    def __call__(
        self, key: Any, rule: Any, classifier: Classifier, X: Any, y: Any, weights: Any = None, loss: Any = None
    ) -> Estimate:
        posterior = update(self.prior, X, y, weights=weights, sampling=self.sampling)
        return estimate_error(posterior, classifier, loss=loss, key=key, samples=self._route.samples)

    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Training, loss: Array | None) -> Estimate:
        population = rule.effective_behind(classifier, self) or self.posterior(sample).effective()
        return routes.error(population, classifier, loss, key, self._route)


def bayesian(prior: Model, *, sampling: Sampling | None = None, samples: int | None = None) -> BayesianEstimator:
    """The estimator that updates a prior and returns the Bayesian error estimate of any classifier.

    Args:
        prior: Any model.
        sampling: As in `update`. In a study it defaults to the study's.
        samples: As in `estimate_error`. In a study it defaults to the study's.
    """
    samples = None if samples is None else routes.as_route("auto", samples).samples
    return BayesianEstimator(*as_prior(prior, sampling), samples)
