"""The area under the ROC curve: its true or expected value, and how far to trust the latter."""

from jax import Array

from jaxobc.base.expect import expect
from jaxobc.base.types import Data, Estimate, Interval, Method
from jaxobc.compiler.calls import jit
from jaxobc.inference import trust
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.inference.roc import ROCQuery, as_roc_query
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES, Drawn, Enumerated, spread_of
from jaxobc.models.closed_forms import area_moments
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk.areas import area
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import SAMPLES, Route


def _exact_moments(query: ROCQuery) -> tuple[Array, Array] | None:
    _, classifier = query.effective()
    return area_moments(query.source, classifier) if query.route.may_be_exact and query.source.classes == 2 else None


def _areas(query: ROCQuery, route: Route) -> Drawn | Enumerated:
    _, classifier = query.effective()

    def measure(population: Population, key: Array | None, inner: Route) -> Integral:
        return area(population, classifier, query.positive, key, inner)

    return spread_of("the AUC", query.source, measure, query.key, route, query.draws)


def expected_area(query: ROCQuery) -> Integral:
    if isinstance(query.source, Model):
        if (moments := _exact_moments(query)) is not None:
            return Integral.exact(moments[0])
        if not (query.route.may_be_exact and query.source.has_independent_classes()):
            return _areas(query, query.thinned).mean()
    return area(*query.effective(), query.positive, query.key, query.route)


@jit()
def _auc(query: ROCQuery) -> Estimate:
    return expected_area(query).estimate()


@jit()
def _rms(query: ROCQuery) -> Estimate:
    moments = _exact_moments(query)
    variance = _areas(query, query.route).variance() if moments is None else Integral.exact(moments[1])
    return trust.root_of(trust.not_negative(variance))


@jit()
def _interval(query: ROCQuery, level: Array) -> Interval:
    return no_derivative(_areas(query, query.route).interval(level), trust.INTERVAL_HAS_NO_GRADIENT)


@with_chain_error
def auc(
    source: Model | Population,
    classifier: Classifier | None = None,
    *,
    positive: int | None = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """The area under a classifier's ROC curve, true or expected.

    It is the chance that a positive case outscores a negative one, with a tie as half. Under a population it is the
    true AUC. Under a model it is the expected true AUC, and no estimate has a lower mean square error. Where the
    classes share an unknown covariance, that is not the area under the model's `roc`, since both cases of a pair come
    from one population.

    Args:
        source: As in `roc`, and so are the arguments not listed here.
        samples: Points a class, if it is sampled. Each drawn population gets a quarter as many.
        draws: Populations to draw, if the classes may be dependent under the model and there is no closed form.

    Raises:
        ValueError: If there are more than two classes and no `positive`, or something must be sampled and there is no
            `key`.

    Examples:
        >>> truth = obc.gaussian_population(mean=[[0.0], [2.0]], cov=2.0)
        >>> print(f"{obc.auc(truth).value:.4f}")
        0.8413
    """
    query = as_roc_query(source, classifier, positive, key, samples, method, exposure, draws)
    return query.explained(_auc(query))


@with_chain_error
def auc_rms(
    model: Model,
    classifier: Classifier | None = None,
    *,
    positive: int | None = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """How far the true AUC may be from its estimate.

    It is the posterior standard deviation of the true AUC. Arguments are as in `roc` and `estimate_mse`.

    Raises:
        ValueError: If there are more than two classes and no `positive`, or something must be sampled and there is no
            `key`.

    Examples:
        >>> model = obc.discrete_model(beta=[[5, 3, 1, 1], [1, 2, 3, 4]])
        >>> print(f"{obc.auc(model).value:.3f} {obc.auc_rms(model).value:.3f}")
        0.790 0.095
    """
    trust.warn_of_collapse(expect("model", model, Model))
    query = as_roc_query(model, classifier, positive, key, samples, method, exposure, draws)
    return query.explained(_rms(query))


@with_chain_error
def auc_interval(
    model: Model,
    classifier: Classifier | None = None,
    *,
    level: float = 0.95,
    positive: int | None = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
    exposure: Data = None,
) -> Interval:
    """A credible interval for a classifier's true AUC.

    It is equal-tailed. Arguments are as in `roc` and `error_interval`.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> interval = obc.auc_interval(model, level=0.9, key=jax.random.key(0))
        >>> bool(interval.low < obc.auc(model).value < interval.high)
        True
    """
    trust.warn_of_collapse(expect("model", model, Model))
    query = as_roc_query(model, classifier, positive, key, samples, method, exposure, draws)
    return query.explained(_interval(query, trust.as_level(level, model, query.draws)))
