"""The decision boundary of a two-class rule on one feature."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison
from jaxobc.classifiers.regions import decision_region
from jaxobc.compiler.calls import jit
from jaxobc.numerics import regions
from jaxobc.protocols import Classifier


@jit()
def _edges(classifier: Classifier) -> Array:
    region = decision_region(classifier)
    if region is None:
        raise ValueError(
            "decision_boundary takes a linear or quadratic rule, or the Bayes classifier or OBC of Gaussian or "
            "Student classes. For others, look for sign changes of discriminant on a grid."
        )
    edges, first = regions.as_intervals(region)
    return poison(jnp.pad(edges, (0, 4 - len(edges)), constant_values=jnp.inf), ~jnp.isnan(first))


def decision_boundary(classifier: Classifier) -> Float[Array, " 4"]:
    """The points where a two-class rule on one feature changes class.

    Returns:
        Up to four points in rising order, padded with infinity so that the shape is static.

    Raises:
        ValueError: If the classifier has other than two classes and one feature.

    Examples:
        >>> truth = obc.gaussian_population(mean=[[-1.0], [1.0]], cov=[[[2.0]], [[1.0]]])
        >>> [round(x, 4) for x in obc.decision_boundary(obc.bayes_classifier(truth)).tolist()]
        [-0.0637, 6.0637, inf, inf]
    """
    expect("classifier", classifier, Classifier)
    if classifier.classes != 2 or classifier.space.shape != (1,):
        raise ValueError(
            f"decision_boundary needs 2 classes and 1 feature, but the classifier has {classifier.classes} classes "
            f"and {classifier.space}."
        )
    return checks.explained(_edges(classifier), classifier)
