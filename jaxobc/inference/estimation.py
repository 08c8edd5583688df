"""Expected errors: the Bayesian minimum-MSE error estimate, and errors class by class."""

from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.types import Data, Estimate, Method
from jaxobc.compiler.calls import jit
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.inference.classification import as_population
from jaxobc.models.operations import effective
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk import routes
from jaxobc.risk.errors import as_classifier_for, as_options, as_pair, bayes_error, true_error
from jaxobc.risk.routes import SAMPLES, Route


@with_chain_error
def estimate_error(
    model: Model,
    classifier: Classifier | None = None,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """The Bayesian error estimate (BEE): a classifier's expected true error.

    It is the classifier's error under the effective population, and no estimate has a lower mean square error.

    Args:
        model: Usually a posterior.
        classifier: Any classifier. None means the model's own OBC for this loss, which samples with less noise.
        loss: As in `true_error`, and so are `key`, `samples`, `method` and `exposure`.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> prior = obc.gaussian_model(nu=1, m=[[-1.0], [1.0]], kappa=1, S=0.5)
        >>> print(f"{obc.estimate_error(prior, obc.linear_classifier(a=[1.0], b=0.0)).value:.5f}")
        0.25000
    """
    if classifier is None:
        return bayes_error(effective(model), loss=loss, key=key, samples=samples, method=method, exposure=exposure)
    classifier = as_classifier_for(classifier, "model", expect("model", model, Model), loss)
    return true_error(
        effective(model), classifier, loss=loss, key=key, samples=samples, method=method, exposure=exposure
    )


@jit()
def _for_expected_rates(model: Model, effective: Population) -> Population:
    return model.for_expected_rates(effective, None)


def _as_pair_for_rates(
    source: Model | Population, classifier: Classifier, exposure: Data, loss: Data = None
) -> tuple[Population, Classifier]:
    """The population whose rates within each class are the source's true or expected ones, and the classifier."""
    population = as_population(source)
    if isinstance(source, Model):
        population = _for_expected_rates(source, population)
    return as_pair("source", population, expect("classifier", classifier, Classifier), exposure, loss)


@jit(3)
def _confusion(population: Population, classifier: Classifier, key: Array | None, route: Route) -> Estimate:
    return routes.confusion(population, classifier, key, route).estimate()


@jit(4)
def _class_errors(
    population: Population, classifier: Classifier, loss: Array | None, key: Array | None, route: Route
) -> Estimate:
    return routes.class_errors(population, classifier, loss, key, route).estimate()


@with_chain_error
def confusion_matrix(
    source: Model | Population,
    classifier: Classifier,
    *,
    key: Array | None = None,
    samples: int = SAMPLES,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """The probability of each decision within each true class.

    It has P(decision i | true class y) at [i, y], so it is laid out like a loss matrix and each column sums to 1. It
    is (M, K), with a row for each decision that the classifier can make.

    Args:
        source: A population, or a model for the posterior expectation.
        classifier: Any classifier.
        key: As in `true_error`, and so are `samples`, `method` and `exposure`.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> truth = obc.discrete_population(p=[[0.75, 0.25], [0.125, 0.875]])
        >>> obc.confusion_matrix(truth, obc.bayes_classifier(truth)).value.tolist()
        [[0.75, 0.125], [0.25, 0.875]]
    """
    population, classifier = _as_pair_for_rates(source, classifier, exposure)
    _, key, route = as_options(population, None, key, samples, method)
    return checks.explained(_confusion(population, classifier, key, route), population, classifier)


@with_chain_error
def class_errors(
    source: Model | Population,
    classifier: Classifier,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """A classifier's error, or expected loss, within each true class.

    The result is (K,). Arguments are as in `confusion_matrix` and `true_error`.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> population = obc.discrete_population(p=[[0.8, 0.2], [0.3, 0.7]])
        >>> errors = obc.class_errors(population, obc.bayes_classifier(population)).value
        >>> print(*(f"{error:.1f}" for error in errors))
        0.2 0.3
    """
    population, classifier = _as_pair_for_rates(source, classifier, exposure, loss)
    estimate = _class_errors(population, classifier, *as_options(population, loss, key, samples, method))
    return checks.explained(estimate, population, classifier)
