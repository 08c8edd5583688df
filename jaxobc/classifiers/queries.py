"""A classifier's decisions, scores and probabilities, at many points."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.spaces import Space
from jaxobc.base.things import wrapped
from jaxobc.base.types import Data
from jaxobc.populations.queries import at_points
from jaxobc.protocols import Classifier


def _for_points(classifier: Classifier, x: Data) -> Classifier:
    shape = checks.points("x", x).shape[-1:] or (1,)
    return wrapped(expect("classifier", classifier, Classifier)).for_space(None, Space(shape))


def _decision(classifier: Classifier, x: Array, observed: Array | None) -> Array:
    return classifier.decide(x, observed)


def _discriminant(classifier: Classifier, x: Array, observed: Array | None) -> Array:
    return classifier.discriminant(x, observed)


def _log_probabilities(classifier: Classifier, x: Array, observed: Array | None) -> Array:
    return classifier.log_probabilities(x, observed)


def _probabilities(classifier: Classifier, x: Array, observed: Array | None) -> Array:
    return jnp.exp(classifier.log_probabilities(x, observed))


def probabilities_at(classifier: Classifier, x: Data, observed: Data, exposure: Data, *, log: bool) -> Array:
    """`predict_proba` of a classifier, or its log."""
    return at_points(_log_probabilities if log else _probabilities, _for_points(classifier, x), x, observed, exposure)


def predict(classifier: Classifier, x: Data, *, observed: Data = None, exposure: Data = None) -> Int[Array, "..."]:
    """A classifier's decision at each point.

    The result is integers, (...): a class, or the number of a further row of the classifier's loss. Under ``jit`` or
    ``vmap`` a bad point or classifier gives -1.

    Args:
        classifier: Any classifier.
        x: Points, (..., D), or bins, (...).
        observed: A boolean mask of the features to use, as in `log_density`.
        exposure: For counts, each point's size factor: a scalar or (...).

    Raises:
        ValueError: If a point has the wrong features, or is not finite where it is observed.

    Examples:
        >>> obc.predict(obc.linear_classifier([1, 1], -1), [[0, 0], [1, 1]]).tolist()
        [0, 1]
    """
    return at_points(_decision, _for_points(classifier, x), x, observed, exposure)


def discriminant(
    classifier: Classifier, x: Data, *, observed: Data = None, exposure: Data = None
) -> Float[Array, "..."]:
    """A two-class classifier's score at each point: positive for class 1.

    For a Bayes classifier or an OBC it is the log odds of class 1, weighted by the costs of the two mistakes,
    or +1 or -1 where the class probabilities or the loss make the rule constant. It weighs the two classes alone,
    whatever other decisions there are. Arguments are as in `predict`.

    Raises:
        ValueError: If a point has the wrong features or is not finite where it is observed.

    Examples:
        >>> population = obc.gaussian_population(mean=[[0], [2]], cov=1)
        >>> print(f"{obc.discriminant(obc.bayes_classifier(population), [2]):.1f}")  # 2 x - 2
        2.0
    """
    classifier = _for_points(classifier, x)
    if classifier.classes != 2:
        raise ValueError(
            "discriminant needs two classes. For more, use predict_log_proba; for a function that returns labels, "
            "pass classes=2 to function_classifier."
        )
    return at_points(_discriminant, classifier, x, observed, exposure)
