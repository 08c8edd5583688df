"""ROC curves, true or expected, their credible bands, and the arguments that all ROC functions share."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.things import wrapped
from jaxobc.base.types import Data, Interval, Method, T, pytree, static
from jaxobc.classifiers.bayes import best_for
from jaxobc.classifiers.thresholded import as_positive
from jaxobc.compiler.calls import jit
from jaxobc.inference import trust
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.inference.classification import as_population
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES, each_interval, spread_of
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk.curves import curve
from jaxobc.risk.errors import as_options, as_pair
from jaxobc.risk.integration import Integral
from jaxobc.risk.projections import projected
from jaxobc.risk.routes import SAMPLES, Route


@pytree
class ROC:
    """The rates and thresholds at the points of an ROC curve.

    The standard errors are those of numerical sampling, as in `Estimate`.

    Attributes:
        fpr: False-positive rates: the chance that a negative case is called positive.
        tpr: The true-positive rate, or sensitivity, at each.
        threshold: The score above which a case is called positive.
    """

    fpr: Float[Array, "..."]
    tpr: Float[Array, "..."]
    threshold: Float[Array, "..."]
    tpr_stderr: Float[Array, "..."]
    threshold_stderr: Float[Array, "..."]


@pytree
class ROCQuery:
    """The checked arguments of an ROC function. No classifier means the source's own Bayes classifier or OBC."""

    source: Any
    classifier: Classifier | None
    key: Array | None
    positive: int = static()
    route: Route = static()
    draws: int = static()

    def effective(self) -> tuple[Population, Classifier]:
        """The source's effective population, and the classifier."""
        population = self.source.effective() if isinstance(self.source, Model) else self.source
        return population, best_for(population, None) if self.classifier is None else self.classifier

    def for_rates(self, effective: Population) -> Population:
        """The population whose rates are the source's true or expected ones."""
        return self.source.for_expected_rates(effective, self.positive) if isinstance(self.source, Model) else effective

    @property
    def thinned(self) -> Route:
        """The route within each drawn population: a quarter of the points, since their noise averages out."""
        return self.route._replace(samples=-(-self.route.samples // 4))

    def explained(self, result: T) -> T:
        if checks.is_marked(result):
            wrapped(self.source).diagnose()
            c = as_population(self.source).c
            has_negatives = len(c) == 2 or c[self.positive] < 1
            checks.require(has_negatives, f"The classes other than {self.positive} all have probability 0.")
        return checks.explained(result, self.classifier or self.source)


def as_roc_query(
    source: Model | Population,
    classifier: Classifier | None,
    positive: int | None,
    key: Array | None,
    samples: int,
    method: Method,
    exposure: Data,
    draws: int = DRAWS,
) -> ROCQuery:
    expect("source", source, Model, Population)
    source, classifier = as_pair("source", source, classifier, exposure)
    _, key, route = as_options(source, None, key, samples, method)
    return ROCQuery(source, classifier, key, as_positive(positive, source.classes), route, trust.as_draws(draws))


def _as_grid(fpr: Data, dtype: np.dtype) -> Array:
    fpr = np.linspace(0, 1, 101) if fpr is None else checks.numbers("fpr", fpr)
    if not fpr.size:
        raise ValueError("fpr must hold at least one false-positive rate.")
    ok = checks.require(
        (fpr >= 0) & (fpr <= 1), lambda *at: f"fpr must hold rates from 0 to 1, but {checks.entry('fpr', fpr, at)}."
    )
    return checks.cast(fpr, dtype, ok)


@jit()
def _roc(query: ROCQuery, fpr: Array) -> ROC:
    effective, classifier = query.effective()
    points = curve(query.for_rates(effective), classifier, query.positive, fpr.ravel(), query.key, query.route)
    tpr, threshold = jax.tree.map(lambda each: each.reshape(fpr.shape), [each.estimate() for each in points])
    return ROC(fpr, tpr.value, threshold.value, tpr.stderr, threshold.stderr)


@jit()
def _band(query: ROCQuery, fpr: Array, level: Array) -> Interval:
    _, classifier = query.effective()

    def measure(population: Population, key: Array | None, route: Route) -> Integral:
        # A search among contour integrals, at each rate of each population, would take minutes.
        is_a_sum = population.space.bins is not None or population.has_rows()
        is_cheap = is_a_sum or projected(population, classifier) is not None
        route = route if is_cheap or key is None or route.method == "exact" else route._replace(method="sampled")
        return curve(population, classifier, query.positive, fpr.ravel(), key, route).tpr

    spread = spread_of("the ROC curve", query.source, measure, query.key, query.route, query.draws)
    return jax.tree.map(lambda each: each.reshape(fpr.shape), each_interval(spread, level))


@with_chain_error
def roc(
    source: Model | Population,
    classifier: Classifier | None = None,
    *,
    fpr: Data = None,
    positive: int | None = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    method: Method = "auto",
    exposure: Data = None,
) -> ROC:
    """A classifier's ROC curve: its true-positive rate at each false-positive rate.

    Where scores tie, as in a bin, the curve is the straight line between its corners, which randomising would reach.
    The threshold there is that of the corner before. Among bins, counts and votes, the scores of the library's
    classifiers also tie where rounding alone may have parted them, though a longer run of close scores keeps its
    order. A classifier that gives only labels, as a scikit-learn rule does, has one corner.

    Under a model, a rate is the mean of the populations' own. That is the rate under the effective population, unless
    the members of a finite or mixture model differ in c. A model of your own is taken to have a c that is independent
    of its densities.

    With more than two classes, the score is ``s[positive] - logsumexp(s[rest])`` of the classifier's scores s. A Bayes
    classifier with a loss weights these odds by regrets, where a decision's regret is its loss beyond that of the best
    one for the true class. Each class for which the positive call is best counts by the other decisions' mean regret,
    and each other class by the regret of that call. For the histogram rule and nearest neighbours, the score is the
    log of the other decisions' mean expected regret over that of the positive call.

    Args:
        source: A population, for the true rates; or a model, for the expected ones.
        classifier: Any classifier. Its score is its `discriminant`. None means the source's Bayes classifier or OBC.
        fpr: False-positive rates from 0 to 1, of any shape. By default 101 even ones.
        positive: The positive class; the rest are negative, in proportion to their probabilities. With two classes it
            is 1 by default, and 0 negates the score. With more it is needed, and the score is its log odds.
        key: As in `true_error`, and so are `samples`, `method` and `exposure`.

    Raises:
        ValueError: If there are more than two classes and no `positive`, or something must be sampled and there is no
            `key`.

    Examples:
        >>> model = obc.discrete_model(beta=[[5, 3, 1, 1], [1, 2, 3, 4]])
        >>> [round(rate, 2) for rate in obc.roc(model, fpr=[0.1, 0.15, 0.5]).tpr.tolist()]
        [0.4, 0.55, 0.9]
    """
    query = as_roc_query(source, classifier, positive, key, samples, method, exposure)
    return query.explained(_roc(query, _as_grid(fpr, source.dtype)))


@with_chain_error
def roc_interval(
    model: Model,
    classifier: Classifier | None = None,
    *,
    fpr: Data = None,
    level: float = 0.95,
    positive: int | None = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
    exposure: Data = None,
) -> Interval:
    """A pointwise credible band for a classifier's true ROC curve.

    At each true false-positive rate it is a credible interval for the true-positive rate. Arguments are as in `roc`
    and `error_interval`.

    Raises:
        ValueError: If there are more than two classes and no `positive`, or something must be sampled and there is no
            `key`.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> obc.roc_interval(model, fpr=[0.1, 0.5], key=jax.random.key(0)).low.shape
        (2,)
    """
    trust.warn_of_collapse(expect("model", model, Model))
    query = as_roc_query(model, classifier, positive, key, samples, method, exposure, draws)
    fpr = _as_grid(fpr, model.dtype)
    checks.fits("The drawn curves", (query.draws, fpr.size), "Use fewer draws or rates.")
    given = query, fpr, trust.as_level(level, model, query.draws)
    return query.explained(_band(*no_derivative(given, trust.INTERVAL_HAS_NO_GRADIENT)))
