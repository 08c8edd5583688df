"""Thresholds that bound the false-positive rate, and the most sensitive classifier under such a bound."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.types import Data, Estimate, Method
from jaxobc.classifiers.bayes import most_powerful_for
from jaxobc.classifiers.thresholded import ThresholdedClassifier
from jaxobc.compiler.calls import jit
from jaxobc.inference import trust
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.inference.roc import ROCQuery, as_roc_query
from jaxobc.inference.spread import DRAWS, spread_of
from jaxobc.models.closed_forms import safe_threshold
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk.curves import curve
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import SAMPLES, Route

_NO_GRADIENT = "This safe threshold is that of a single draw, so more draws do not steady its derivative."


def _level(query: ROCQuery, fpr: Array, confidence: Array | None) -> Integral:
    source = query.source
    effective, classifier = query.effective()

    def own(population: Population, key: Array | None, route: Route) -> Integral:
        levels = curve(population, classifier, query.positive, fpr[None], key, route).threshold
        return jax.tree.map(lambda each: each[0], levels)

    if confidence is None:
        return own(query.for_rates(effective), query.key, query.route)
    may_be_exact = query.route.may_be_exact and source.classes == 2
    if may_be_exact and (exact := safe_threshold(source, classifier, query.positive, fpr, confidence)) is not None:
        return Integral.exact(exact)
    level = spread_of("a safe threshold", source, own, query.key, query.thinned, query.draws).quantile(confidence)
    if source.member_weights() is None:  # the highest of M draws is exceeded once in M + 1
        level = level._replace(noise=jnp.where((query.draws + 1) * (1 - confidence) < 0.999, np.inf, level.noise))
    return no_derivative(level, _NO_GRADIENT)


@jit()
def _threshold(query: ROCQuery, fpr: Array, confidence: Array | None) -> Estimate:
    level = _level(query, fpr, confidence).estimate()
    return Estimate(poison(level.value, level.stderr < np.inf), level.stderr)


def _checked_threshold(query: ROCQuery, fpr: Data, confidence: Data) -> Estimate:
    source = query.source
    if confidence is not None:
        if not isinstance(source, Model):
            raise ValueError("confidence needs a model: under a population the false-positive rate is known.")
        trust.warn_of_collapse(source)
        confidence = checks.cast(checks.share("confidence", confidence, source.dtype), source.dtype)
    level = _threshold(query, checks.cast(checks.share("fpr", fpr, source.dtype), source.dtype), confidence)
    checks.require(
        level.stderr != np.inf,
        "The threshold is sampled, and too few points or draws lie beyond it. Raise samples to at least 10 / fpr; "
        "with confidence, to 40 / fpr, and draws to 10 / (1 - confidence).",
    )
    return query.explained(level)


@with_chain_error
def threshold(
    source: Model | Population,
    classifier: Classifier | None = None,
    *,
    fpr: Data,
    confidence: Data = None,
    positive: int | None = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """The threshold on a classifier's score that bounds its false-positive rate.

    A case is called positive above it, and `with_threshold` applies it. Under a model it bounds the expected rate, and
    the true one is then often higher: see `confidence`. Among tied scores, whole groups are admitted from the highest
    while they fit under the bound. The threshold then lies midway between two scores, and is infinite if it admits
    none or all.

    Args:
        source: As in `roc`, and so are the arguments not listed here.
        fpr: The bound, between 0 and 1.
        confidence: For a model, the probability with which the true rate is to keep the bound: the *safe* threshold.
        samples: Points a class, if it is sampled. Each drawn population gets a quarter as many.
        draws: Populations to draw, for a safe threshold that has no closed form.

    Raises:
        ValueError: If `fpr` is out of range, or something must be sampled and there is no `key`. If it is sampled, and
            no drawn point or population is expected beyond it.

    Examples:
        >>> model = obc.gaussian_model(nu=4, m=[[0.0], [3.0]], kappa=6, S=6)
        >>> score = obc.linear_classifier(a=[1.0], b=0.0)
        >>> for confidence in (None, 0.95):
        ...     print(f"{obc.threshold(model, score, fpr=0.1, confidence=confidence).value:.2f}")
        1.61
        2.93
    """
    query = as_roc_query(source, classifier, positive, key, samples, method, exposure, draws)
    return _checked_threshold(query, fpr, confidence)


@jit()
def _ratio(query: ROCQuery) -> Classifier:
    effective, _ = query.effective()
    return most_powerful_for(query.for_rates(effective))


def neyman_pearson_classifier(
    source: Model | Population,
    *,
    fpr: Data,
    confidence: Data = None,
    positive: int | None = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
    exposure: Data = None,
) -> ThresholdedClassifier:
    """The most sensitive classifier whose false-positive rate keeps a bound.

    Under a model both rates are the expected ones.

    It calls the positive class where the ratio of expected densities passes a `threshold`, whose arguments it takes.
    It never randomises, so among bins it takes whole ones by falling ratio while they fit. For counts, an
    `exposure` also becomes the classifier's default.

    Raises:
        ValueError: If `fpr` is out of range, or something must be sampled and there is no `key`.

    Examples:
        >>> model = obc.discrete_model(beta=[[5, 3, 1, 1], [1, 2, 3, 4]])
        >>> obc.predict(obc.neyman_pearson_classifier(model, fpr=0.15), [0, 1, 2, 3]).tolist()
        [0, 0, 0, 1]
    """
    query = as_roc_query(source, None, positive, key, samples, method, exposure, draws)
    ratio = _ratio(query)
    level = _checked_threshold(dataclasses.replace(query, classifier=ratio), fpr, confidence)
    return ThresholdedClassifier(ratio, level.value, query.positive)
