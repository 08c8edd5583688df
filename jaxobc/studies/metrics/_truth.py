"""Metrics of a trial's population."""

import dataclasses
from typing import Any, Self

from jax import Array

from jaxobc.base.samples import Needs
from jaxobc.base.types import pytree, static
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral
from jaxobc.studies.dataset import Dataset
from jaxobc.studies.protocols import Metric, Outcome, Setting


@pytree
class BayesError(Metric):
    samples: int = static(default=routes.SAMPLES)
    takes_gaps = True

    @property
    def needs(self) -> Needs:
        return Needs()

    def check_truth(self, name: str, truth: Any) -> None:
        if truth.holds(lambda node: isinstance(node, Dataset)):
            raise ValueError(f"{name} needs a population or a model as the truth: a Dataset's Bayes error is unknown.")

    def within(self, setting: Setting) -> Self:
        return dataclasses.replace(self, samples=setting.samples)

    def measure(self, key: Array, outcome: Outcome) -> Integral:
        assert outcome.population is not None
        return routes.least_error(outcome.population, outcome.loss, key, routes.Route("auto", self.samples))


def bayes_error() -> Metric:
    """The Bayes error of the trial's population, under the study's loss.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> metrics = {"bayes_error": obc.metrics.bayes_error()}
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, metrics=metrics, sizes=[10])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1000).metric.mean():.2f}")
        0.25
    """
    return BayesError()
