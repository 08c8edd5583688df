"""The area under the ROC curve: its true or expected value, and how far to trust the latter."""

from jax import Array

from jaxobc.base.expect import expect
from jaxobc.base.types import Estimate, Interval, Method
from jaxobc.compiler.calls import jit
from jaxobc.inference import trust
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES, Drawn, Enumerated, spread_of
from jaxobc.inference.subjects import Subject, as_subject
from jaxobc.models.closed_forms import area_moments
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk.areas import area
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import SAMPLES, Route


def _exact_moments(subject: Subject) -> tuple[Array, Array] | None:
    model, _, classifier = subject.resolved()
    return area_moments(model, classifier) if subject.route.may_be_exact and model.classes == 2 else None


def _areas(subject: Subject, route: Route) -> Drawn | Enumerated:
    model, _, classifier = subject.resolved()

    def measure(population: Population, key: Array | None, inner: Route) -> Integral:
        return area(population, classifier, subject.positive, key, inner)

    return spread_of("the AUC", model, measure, subject.key, route, subject.draws)


def expected_area(subject: Subject) -> Integral:
    source, population, classifier = subject.resolved()
    if isinstance(source, Model):
        if (moments := _exact_moments(subject)) is not None:
            return Integral.exact(moments[0])
        if not (subject.route.may_be_exact and source.has_independent_classes()):
            return _areas(subject, subject.thinned).mean()
    return area(population, classifier, subject.positive, subject.key, subject.route)


@jit()
def _auc(subject: Subject) -> Estimate:
    return expected_area(subject).estimate()


@jit()
def _rms(subject: Subject) -> Estimate:
    moments = _exact_moments(subject)
    variance = _areas(subject, subject.route).variance() if moments is None else Integral.exact(moments[1])
    return trust.root_of(trust.not_negative(variance))


@jit()
def _interval(subject: Subject, level: Array) -> Interval:
    return no_derivative(_areas(subject, subject.route).interval(level), trust.INTERVAL_HAS_NO_GRADIENT)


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
) -> Estimate:
    """The area under the ROC curve: the chance that a positive case outscores a negative one, with a tie as half.

    Under a population it is the true AUC. Under a model it is the expected true AUC, and no estimate has a lower mean
    square error. Where the classes share an unknown covariance, that is not the area under the model's `roc`.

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
    subject = as_subject(source, classifier, positive, key, samples, method, draws)
    return subject.explained(_auc(subject))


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
) -> Estimate:
    """The posterior standard deviation of the true AUC: how far it may be from the model's `auc`.

    Arguments are as in `roc` and `estimate_mse`.

    Raises:
        ValueError: If there are more than two classes and no `positive`, or something must be sampled and there is no
            `key`.

    Examples:
        >>> model = obc.discrete_model(beta=[[5, 3, 1, 1], [1, 2, 3, 4]])
        >>> print(f"{obc.auc(model).value:.3f} {obc.auc_rms(model).value:.3f}")
        0.790 0.095
    """
    trust.warn_of_collapse(expect("model", model, Model))
    subject = as_subject(model, classifier, positive, key, samples, method, draws)
    return subject.explained(_rms(subject))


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
) -> Interval:
    """An equal-tailed credible interval for the true AUC. Arguments are as in `roc` and `error_interval`.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> interval = obc.auc_interval(model, level=0.9, key=jax.random.key(0))
        >>> bool(interval.low < obc.auc(model).value < interval.high)
        True
    """
    trust.warn_of_collapse(expect("model", model, Model))
    subject = as_subject(model, classifier, positive, key, samples, method, draws)
    return subject.explained(_interval(subject, trust.as_level(level, model, subject.draws)))
