"""What a diagnostic test is reported by: its sensitivity, specificity and predictive values."""

import dataclasses
from typing import Any, Generic

import jax
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.types import Data, Estimate, Interval, Method, T, pytree
from jaxobc.compiler.calls import jit
from jaxobc.inference import trust
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES, each_interval, spread_of
from jaxobc.inference.subjects import Subject, as_subject
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk.integration import Integral
from jaxobc.risk.rates import rates
from jaxobc.risk.routes import SAMPLES, Route


@pytree
class DiagnosticRates(Generic[T]):
    """Four rates of a test, each an `Estimate` or an `Interval`.

    Attributes:
        sensitivity: P(called positive | positive).
        specificity: P(called negative | negative).
        ppv: The positive predictive value, P(positive | called positive). NaN if no case is called positive.
        npv: The negative predictive value, P(negative | called negative). NaN if none is called negative.
    """

    sensitivity: T
    specificity: T
    ppv: T
    npv: T


def _named(vectors: Any) -> DiagnosticRates[Any]:
    return DiagnosticRates(*(jax.tree.map(lambda each, i=i: each[i], vectors) for i in range(4)))


@jit()
def _rates(subject: Subject, prevalence: Array | None) -> DiagnosticRates[Estimate]:
    source, effective, classifier = subject.resolved()
    expected = source.for_expected_rates(effective, subject.positive) if isinstance(source, Model) else effective

    def under(population: Population) -> DiagnosticRates[Estimate]:
        found = rates(population, classifier, subject.positive, prevalence, subject.key, subject.route)
        return _named(found.estimate())

    result = under(expected)
    if prevalence is not None or expected is effective:
        return result
    of_a_new_case = under(effective)
    return dataclasses.replace(result, ppv=of_a_new_case.ppv, npv=of_a_new_case.npv)


@jit()
def _intervals(subject: Subject, prevalence: Array | None, level: Array) -> DiagnosticRates[Interval]:
    model, _, classifier = subject.resolved()

    def measure(population: Population, key: Array | None, route: Route) -> Integral:
        return rates(population, classifier, subject.positive, prevalence, key, route)

    spread = spread_of("a test's rates", model, measure, subject.key, subject.route, subject.draws)
    return no_derivative(_named(each_interval(spread, level)), trust.INTERVAL_HAS_NO_GRADIENT)


def _as_prevalence(prevalence: Data, source: Model | Population) -> Array | None:
    if prevalence is None:
        return None
    return checks.cast(checks.share("prevalence", prevalence, source.dtype), source.dtype)


@with_chain_error
def diagnostic_rates(
    source: Model | Population,
    classifier: Classifier | None = None,
    *,
    prevalence: Data = None,
    positive: int | None = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    method: Method = "auto",
) -> DiagnosticRates[Estimate]:
    """The sensitivity, specificity and predictive values of a classifier's decisions.

    Under a population they are the true ones. Under a model the sensitivity and the specificity are the expected
    ones, and a predictive value is the probability for a new case, given the sample.

    Args:
        source: As in `roc`, and so are the arguments not listed here.
        prevalence: The share of positive cases, for the predictive values. By default the source's own.

    Raises:
        ValueError: If there are more than two classes and no `positive`, or something must be sampled and there is no
            `key`.

    Examples:
        >>> truth = obc.discrete_population(p=[[0.9, 0.1], [0.2, 0.8]])
        >>> rates = obc.diagnostic_rates(truth, prevalence=0.01)
        >>> print(f"{rates.sensitivity.value:.3f} {rates.specificity.value:.3f} {rates.ppv.value:.3f}")
        0.800 0.900 0.075
    """
    subject = as_subject(source, classifier, positive, key, samples, method)
    result = _rates(subject, _as_prevalence(prevalence, source))
    subject.explained((result.sensitivity, result.specificity))
    return result


@with_chain_error
def diagnostic_intervals(
    model: Model,
    classifier: Classifier | None = None,
    *,
    level: float = 0.95,
    prevalence: Data = None,
    positive: int | None = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
) -> DiagnosticRates[Interval]:
    """An equal-tailed credible interval for each of the true `diagnostic_rates`.

    Arguments are as there and in `error_interval`. That of a predictive value is NaN if some drawn population never
    gives its call: where the rates are sampled, raise `samples`.

    Raises:
        ValueError: If there are more than two classes and no `positive`, or something must be sampled and there is no
            `key`.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> sensitivity = obc.diagnostic_intervals(model, key=jax.random.key(0)).sensitivity
        >>> bool(sensitivity.low < 0.7 < sensitivity.high)
        True
    """
    trust.warn_of_collapse(expect("model", model, Model))
    subject = as_subject(model, classifier, positive, key, samples, method, draws)
    result = _intervals(subject, _as_prevalence(prevalence, model), trust.as_level(level, model, subject.draws))
    subject.explained((result.sensitivity, result.specificity))
    return result
