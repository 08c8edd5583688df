"""What a diagnostic test is reported by: its sensitivity, specificity and predictive values."""

import dataclasses
from typing import Any, Generic

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.types import Data, Estimate, Interval, Method, T, pytree
from jaxobc.compiler.calls import jit
from jaxobc.inference import trust
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.inference.roc import ROCQuery, as_roc_query
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES, each_interval, spread_of
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.sums import stderr_of_mean
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import SAMPLES, Route, confusion_replicates
from jaxobc.risk.scores import group_shares


@pytree
class DiagnosticRates(Generic[T]):
    """A test's sensitivity, specificity and predictive values.

    Each is an `Estimate` or an `Interval`.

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


def _of_table(table: Array, prevalence: Array) -> Array:
    """From P(call | group) at [call, group], negative first. A call that is never made has no predictive value."""
    joint = table * jnp.stack([1 - prevalence, prevalence])[None]
    calls = joint.sum(1)
    predictive = jnp.where(calls == 0, np.nan, jnp.diagonal(joint) / jnp.where(calls == 0, 1, calls))
    return jnp.concatenate([jnp.diagonal(table)[::-1], predictive[::-1]])


def _rates_under(
    population: Population,
    classifier: Classifier,
    positive: int,
    prevalence: Array | None,
    key: Array | None,
    route: Route,
) -> Integral:
    """The sensitivity, the specificity, and the positive and negative predictive values, (4,)."""
    if classifier.decisions > classifier.classes:
        raise ValueError(
            f"The classifier makes {classifier.decisions} decisions about {classifier.classes} classes, so a case that "
            "it does not call positive need not be called negative. Use confusion_matrix, or with_threshold for a "
            "test that calls every case."
        )
    confusions, floor = confusion_replicates(population.fill_empty_classes(), classifier, key, route)
    calls = jnp.stack([jnp.delete(confusions, positive, 1).sum(1), confusions[:, positive]], 1)
    tables = (calls[:, :, None] * group_shares(population, positive)[None, None]).sum(-1)
    table = tables.mean(0)
    prevalence = population.c[positive] if prevalence is None else prevalence
    value = _of_table(table, prevalence)
    if floor is None:
        return Integral.exact(value)
    tables, table, prevalence = jax.lax.stop_gradient((tables, table, prevalence))
    change = jax.vmap(jax.linearize(lambda moved: _of_table(moved, prevalence), table)[1])
    one_point = floor * np.array([[[1, 0], [-1, 0]], [[0, 1], [0, -1]]], table.dtype)
    undefined = 0 * jax.lax.stop_gradient(value)
    return Integral(value, stderr_of_mean(change(tables - table[None])) + undefined, abs(change(one_point)).max(0))


def _named(vectors: Any) -> DiagnosticRates[Any]:
    return DiagnosticRates(*(jax.tree.map(lambda each, i=i: each[i], vectors) for i in range(4)))


@jit()
def _rates(query: ROCQuery, prevalence: Array | None) -> DiagnosticRates[Estimate]:
    effective, classifier = query.effective()
    expected = query.for_rates(effective)

    def under(population: Population) -> DiagnosticRates[Estimate]:
        found = _rates_under(population, classifier, query.positive, prevalence, query.key, query.route)
        return _named(found.estimate())

    result = under(expected)
    if prevalence is not None or expected is effective:
        return result
    of_a_new_case = under(effective)
    return dataclasses.replace(result, ppv=of_a_new_case.ppv, npv=of_a_new_case.npv)


@jit()
def _intervals(query: ROCQuery, prevalence: Array | None, level: Array) -> DiagnosticRates[Interval]:
    _, classifier = query.effective()

    def measure(population: Population, key: Array | None, route: Route) -> Integral:
        return _rates_under(population, classifier, query.positive, prevalence, key, route)

    spread = spread_of("a test's rates", query.source, measure, query.key, query.route, query.draws)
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
    exposure: Data = None,
) -> DiagnosticRates[Estimate]:
    """The sensitivity, specificity and predictive values of a classifier's decisions.

    Under a population they are the true ones. Under a model the sensitivity and the specificity are the expected
    ones, and a predictive value is the probability for a new case, given the sample. At the model's own prevalence
    that comes from its effective population.

    Args:
        source: As in `roc`, and so are the arguments not listed here.
        prevalence: The share of positive cases, for the predictive values. By default the source's own.

    Raises:
        ValueError: If there are more than two classes and no `positive`, or something must be sampled and there is no
            `key`. If the classifier makes further decisions, such as to refer a case.

    Examples:
        >>> truth = obc.discrete_population(p=[[0.9, 0.1], [0.2, 0.8]])
        >>> rates = obc.diagnostic_rates(truth, prevalence=0.01)
        >>> print(f"{rates.sensitivity.value:.3f} {rates.specificity.value:.3f} {rates.ppv.value:.3f}")
        0.800 0.900 0.075
    """
    query = as_roc_query(source, classifier, positive, key, samples, method, exposure)
    result = _rates(query, _as_prevalence(prevalence, source))
    query.explained((result.sensitivity, result.specificity))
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
    exposure: Data = None,
) -> DiagnosticRates[Interval]:
    """Credible intervals for the sensitivity, specificity and predictive values.

    They are equal-tailed. Arguments are as in `diagnostic_rates` and `error_interval`. The interval of a predictive
    value is NaN if some drawn population never gives its call: where the rates are sampled, raise `samples`.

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
    query = as_roc_query(model, classifier, positive, key, samples, method, exposure, draws)
    result = _intervals(query, _as_prevalence(prevalence, model), trust.as_level(level, model, query.draws))
    query.explained((result.sensitivity, result.specificity))
    return result
