"""Metrics that need no sample: the Bayes error, and the features that a rule selects."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_feature_indices
from jaxobc.base.poison import poison
from jaxobc.base.types import Data, pytree
from jaxobc.classifiers.bayes import best_for
from jaxobc.compiler.batching import varying_as
from jaxobc.protocols import Classifier, Population
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral
from jaxobc.studies.dataset import Dataset
from jaxobc.studies.protocols import Metric, Outcome, Run, TruthMetric, require_features


@pytree
class BayesError(TruthMetric):
    def check_truth(self, name: str, truth: Any) -> None:
        if truth.holds(lambda node: isinstance(node, Dataset)):
            raise ValueError(f"{name} needs a population or a model as the truth: a Dataset's Bayes error is unknown.")

    def measure(self, key: Array, outcome: Outcome) -> Integral:
        return self.measure_in_stages(Run(), key, outcome)

    def measure_in_stages(self, run: Run, key: Array, outcome: Outcome) -> Integral:
        """An exact Bayes error is taken as the Bayes classifier's error, so it shares the rules' scoring program."""
        route = routes.Route("auto", self.samples)
        problem = *run(_with_own_classifier, outcome.population, outcome.loss), outcome.loss
        if run(routes.exact_error, *problem, route) is not None:
            return run(routes.error, *problem, key, route)
        return run(routes.least_error, outcome.population, outcome.loss, key, route)


def _with_own_classifier(population: Population, loss: Array | None) -> tuple[Population, Classifier]:
    """With its Bayes classifier, all of whose arrays vary between trials, as those of a fitted one do."""
    population = routes.simplest_form(population)
    return population, best_for(varying_as(population, population), loss)


@pytree
class SelectedShare(Metric):
    features: Array
    takes_gaps = True

    def check_truth(self, name: str, truth: Any) -> None:
        require_features(name, truth.space)
        as_feature_indices(f"The features of {name}", self.features, *truth.space.shape)

    def measure(self, key: Array, outcome: Outcome) -> Integral:
        share = jnp.isin(self.features, outcome.classifier.features_read()).mean(dtype=outcome.error.value.dtype)
        return Integral.exact(poison(share, ~jnp.isnan(outcome.error.value)))


def bayes_error() -> Metric:
    """The Bayes error of each trial's population, under the study's loss.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> metrics = {"bayes_error": obc.metrics.bayes_error()}
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, metrics=metrics, sizes=[10])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1000).metric.mean():.2f}")
        0.25
    """
    return BayesError()


def selected(features: Data) -> Metric:
    """The share of the given features that each rule selects.

    Args:
        features: An index, whose mean over trials is how often that feature is chosen; or indices or a mask, such
            as of the features that truly differ.

    Examples:
        >>> truth = obc.gaussian_population(mean=[[0] * 20, [1] * 2 + [0] * 18], cov=1)
        >>> rules, metrics = {"lda": obc.rules.filtered(2, obc.rules.lda())}, {"found": obc.metrics.selected([0, 1])}
        >>> study = obc.Study(truth=truth, rules=rules, metrics=metrics, sizes=[10])
        >>> obc.simulate(jax.random.key(0), study, 50).metric.shape
        (1, 1, 1, 50)
    """
    features = [features] if np.ndim(features) == 0 else features
    side = len(features) if np.asarray(features).dtype == bool else checks.MAX_ELEMENTS
    return SelectedShare(as_feature_indices("features", features, side)[0])
