"""The optimal Bayesian classifier and class probabilities."""

from jax import Array
from jaxtyping import Float

from jaxobc.base.expect import expect
from jaxobc.base.types import Data
from jaxobc.classifiers.bayes import bayes_classifier
from jaxobc.classifiers.queries import probabilities_at
from jaxobc.models.operations import effective
from jaxobc.populations.queries import at_points, log_posterior, posterior
from jaxobc.protocols import Classifier, Model, Population


def as_population(source: Model | Population) -> Population:
    """A population itself, or a model's effective one."""
    expect("source", source, Model, Population)
    return effective(source) if isinstance(source, Model) else source


def optimal_classifier(model: Model, *, loss: Data = None) -> Classifier:
    """The optimal Bayesian classifier (OBC), which has the least expected error.

    It is the Bayes classifier of the effective population (Dalton and Dougherty, 2013, part I).

    Args:
        model: Usually a posterior.
        loss: (M, K), as loss[decision, true class]. By default 0 on the diagonal and 1 elsewhere. Row i < K is the
            decision for class i, and any further rows are other actions, such as referring the case.

    Raises:
        ValueError: If the model is still improper. The message says what it needs.

    Examples:
        >>> prior = obc.gaussian_model(nu=1, m=[[0.0], [1.0]], kappa=3, S=1)
        >>> obc.predict(obc.optimal_classifier(prior), [[0.4], [0.6]]).tolist()
        [0, 1]
        >>> refers = obc.optimal_classifier(prior, loss=[[0, 1], [1, 0], [0.4, 0.4]])
        >>> obc.predict(refers, [[0.0], [0.4], [1.0]]).tolist()
        [0, 2, 1]
    """
    return bayes_classifier(effective(model), loss=loss)


def predict_proba(
    source: Model | Population | Classifier, x: Data, *, observed: Data = None, exposure: Data = None
) -> Float[Array, "... K"]:
    """The probability of each class at each point.

    It is c[y] f(x | y) over its sum, (..., K). For a model, those are of its effective population. A classifier's do
    not depend on the loss that it was built for, or on a threshold.

    Args:
        source: A model, a population, or a classifier that has probabilities: a Bayes classifier or an OBC; one from a
            rule other than `rules.knn`; or a `function_classifier` whose function returns logits.
        x: Points, (..., D), or bins, (...).
        observed: A boolean mask of the features to use, as in `log_density`.
        exposure: For counts, each point's size factor: a scalar or (...).

    Raises:
        ValueError: If the model is improper, or a point has the wrong features or is not finite where it is observed.
            If the classifier has no probabilities.

    Examples:
        >>> population = obc.gaussian_population(mean=[[0], [2]], cov=1)
        >>> print(*(f"{value:.3f}" for value in obc.predict_proba(population, [0])))
        0.881 0.119
        >>> classifier = obc.rules.lda()(None, [[-1.0], [1.0], [1.0], [3.0]], [0, 0, 1, 1])
        >>> print(*(f"{value:.3f}" for value in obc.predict_proba(classifier, [0])))
        0.881 0.119
    """
    expect("source", source, Model, Population, Classifier)
    if isinstance(source, Classifier):
        return probabilities_at(source, x, observed, exposure, log=False)
    return at_points(posterior, as_population(source), x, observed, exposure)


def predict_log_proba(
    source: Model | Population | Classifier, x: Data, *, observed: Data = None, exposure: Data = None
) -> Float[Array, "... K"]:
    """The log probability of each class at each point.

    It is the log of `predict_proba`, (..., K), and stays accurate where the probability underflows.

    Raises:
        ValueError: If the model is improper, or a point has the wrong features or is not finite where it is observed.

    Examples:
        >>> population = obc.gaussian_population(mean=[[0], [2]], cov=1)
        >>> print(f"{obc.predict_log_proba(population, [101])[0]:.0f}")
        -200
    """
    expect("source", source, Model, Population, Classifier)
    if isinstance(source, Classifier):
        return probabilities_at(source, x, observed, exposure, log=True)
    return at_points(log_posterior, as_population(source), x, observed, exposure)
