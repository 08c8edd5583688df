"""Errors class by class."""

from jax import Array

from jaxobc.base import checks
from jaxobc.base.types import Data, Estimate, Method
from jaxobc.compiler.calls import jit
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.inference.classification import as_population
from jaxobc.populations.exposed import if_exposed, with_exposure_if_supported
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk import routes
from jaxobc.risk.errors import as_classifier_for, as_options
from jaxobc.risk.routes import SAMPLES, Route


def _population_of(source: Model | Population) -> Population:
    population = as_population(source)
    return _of_model(source, population) if isinstance(source, Model) else population


@jit()
def _of_model(model: Model, effective: Population) -> Population:
    return model.for_expected_rates(effective, None)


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
    """P(decision i | true class y) at [i, y], laid out like a loss matrix: each column sums to 1.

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
    population = if_exposed(_population_of(source), exposure)
    classifier = with_exposure_if_supported(as_classifier_for(classifier, "source", population), exposure)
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
    """The expected loss within each true class, (K,). Arguments are as in `confusion_matrix` and `true_error`.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> population = obc.discrete_population(p=[[0.8, 0.2], [0.3, 0.7]])
        >>> errors = obc.class_errors(population, obc.bayes_classifier(population)).value
        >>> print(*(f"{error:.1f}" for error in errors))
        0.2 0.3
    """
    population = if_exposed(_population_of(source), exposure)
    classifier = with_exposure_if_supported(as_classifier_for(classifier, "source", population), exposure)
    estimate = _class_errors(population, classifier, *as_options(population, loss, key, samples, method))
    return checks.explained(estimate, population, classifier)
