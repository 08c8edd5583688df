"""Users' own functions as rules, estimators and metrics."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.by_class import decisions_in
from jaxobc.base.expect import expect
from jaxobc.base.functions import as_pytree, is_users_function
from jaxobc.base.samples import Sample
from jaxobc.base.things import unwrapped, wrapped
from jaxobc.base.types import Data, Estimate, pytree
from jaxobc.classifiers.bayes import loss_matrix
from jaxobc.protocols import Classifier, Population
from jaxobc.risk.integration import Integral
from jaxobc.studies.protocols import Estimator, Metric, Outcome, Part, Rule
from jaxobc.studies.rules._host import sklearn


def plain_arguments(sample: Any, loss: Array | None) -> tuple[Array, Array, Array, Array]:
    """The X, y, weights and loss that a user's function is given."""
    return sample.X, sample.y, sample.weights, loss_matrix(loss, jnp.zeros(sample.classes, sample.weights.dtype))


def _as_integral(what: str, result: Any, sample: Any) -> Integral:
    value, stderr = (result.value, result.stderr) if isinstance(result, Estimate) else (result, 0.0)
    if result is None or np.shape(value) or np.shape(stderr):
        found = "None" if result is None else f"shape {np.shape(value)}"
        raise ValueError(f"{what} must return one Estimate or number, not {found}.")
    return Integral(jnp.asarray(value, sample.weights.dtype), jnp.asarray(stderr, sample.weights.dtype))


@pytree
class UsersPart(Part):
    function: Callable[..., Any]
    takes_padding = False
    allows_shortcuts = False


@pytree
class UserRule(UsersPart, Rule):
    """Any ``function(key, X, y, weights, loss)`` that returns a classifier."""

    allows_shortcuts = may_select = True

    def __call__(self, key: Any, X: Data, y: Data, weights: Data = None, loss: Data = None) -> Classifier:
        return self.function(key, X, y, weights, loss)

    def fit(self, key: Array, sample: Sample, loss: Array | None) -> Classifier:
        classifier = wrapped(expect("What a rule returns", self(key, *plain_arguments(sample, loss)), Classifier))
        return classifier.for_space(sample.classes, sample.space, decisions_in(loss)).cast_to(sample.weights.dtype)


@pytree
class UserEstimator(UsersPart, Estimator):
    """Any ``function(key, rule, classifier, X, y, weights, loss)`` that returns an `Estimate` or an exact value."""

    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None) -> Integral:
        result = self.function(key, unwrapped(rule), unwrapped(classifier), *plain_arguments(sample, loss))
        return _as_integral("An estimator", result, sample)


@pytree
class Trial:
    """What a user's metric sees of one rule in one trial, at one sample size.

    Attributes:
        population: The trial's truth; None for a `Dataset`.
        X: The training points, with their labels `y` and `weights`.
        loss: The study's loss matrix.
        classifier: What the rule made of the sample.
        error: Its true error.
        estimates: Its error estimates, by name.
    """

    population: Population | None
    X: Array
    y: Array
    weights: Array
    loss: Array
    classifier: Classifier
    error: Estimate
    estimates: dict[str, Estimate]


@pytree
class UserMetric(UsersPart, Metric):
    """Any ``function(key, trial)`` that returns an `Estimate` or an exact value."""

    reads_errors = True

    def measure(self, key: Array, outcome: Outcome) -> Integral:
        estimates = {name: each.estimate() for name, each in outcome.estimates.items()}
        sample = plain_arguments(outcome.sample, outcome.loss)
        trial = Trial(outcome.population, *sample, outcome.classifier, outcome.error.estimate(), estimates)
        return _as_integral("A metric", self.function(key, unwrapped(trial)), outcome.sample)


_KINDS: dict[type, tuple[type[UsersPart], str]] = {
    Rule: (UserRule, "obc.rules.optimal(prior)"),
    Estimator: (UserEstimator, "obc.estimators.bayesian(prior)"),
    Metric: (UserMetric, "obc.metrics.bayes_error()"),
}


def as_part(name: str, given: Any, kind: type) -> Any:
    """A rule, an estimator or a metric, from the library's own, a user's function or a scikit-learn classifier."""
    if isinstance(given, kind):
        return given
    if kind is Rule and hasattr(given, "fit") and hasattr(given, "predict"):
        return sklearn(given)
    wrapper, example = _KINDS[kind]
    if isinstance(given, Part) or not is_users_function(given):
        raise ValueError(f"{name} must be a function of your own, or made by a call such as {example}.")
    return wrapper(as_pytree(given))
