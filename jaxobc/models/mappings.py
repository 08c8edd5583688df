"""Changes of features: invertible maps, and dropping some."""

from typing import Any, overload

import jax
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_feature_indices
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison_all
from jaxobc.base.types import Data
from jaxobc.classifiers.function import FunctionClassifier
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.compiler.calls import jit
from jaxobc.models.transformed import TransformedModel
from jaxobc.populations.bijectors.base import Bijector
from jaxobc.populations.located import LocatedPopulation
from jaxobc.populations.transformed import TransformedPopulation
from jaxobc.protocols import Classifier, Model, Population


@overload
def transform(thing: Model, bijector: Bijector) -> Model: ...
@overload
def transform(thing: Population, bijector: Bijector) -> Population: ...
@overload
def transform(thing: Classifier, bijector: Bijector) -> Classifier: ...
def transform(thing: Any, bijector: Bijector) -> Any:
    """Carry a model, population or classifier of z to one of x = bijector(z).

    Densities gain the Jacobian. If all classes have the same map, the OBC of a transformed model is the transformed
    OBC, and every error is unchanged.

    Args:
        thing: A model, population or classifier of real features.
        bijector: From `affine`, `log_scale`, `johnson` or `bijector`.

    Raises:
        ValueError: If the points are bins or counts, or the bijector has other features.

    Examples:
        >>> lognormal = obc.transform(obc.gaussian_population(mean=[[-1.0], [1.0]], cov=1.0), obc.log_scale())
        >>> obc.predict(obc.bayes_classifier(lognormal), [[0.9], [1.1]]).tolist()
        [0, 1]
    """
    expect("thing", thing, Model, Population, Classifier)
    if not isinstance(bijector, Bijector):
        raise ValueError("bijector must come from affine, log_scale, johnson or bijector(forward, inverse).")
    if not (isinstance(thing, FunctionClassifier) and thing.stated_space is None):
        if thing.space.is_discrete:
            raise ValueError(f"transform needs real features, but the {type(thing).__name__} has {thing.space}.")
        bijector.check_shape(thing.classes, thing.space.shape[0])
        bijector = bijector.on(thing.space)
    bijector = jax.tree.map(lambda leaf: leaf.astype(thing.dtype), bijector)
    if isinstance(thing, LocatedPopulation) and not checks.is_traced(thing, bijector):
        bijector.check_centres(thing.mean)
    if isinstance(thing, Model):
        return TransformedModel(thing, bijector)
    if isinstance(thing, Population):
        return TransformedPopulation(thing, bijector)
    if bijector.by_class:
        raise ValueError("A classifier does not know the class, so it needs one map for all. Transform the model.")
    return TransformedClassifier(thing, bijector)


@jit()
def _marginal(source: Any, features: Array, ok: Array) -> Any:
    return poison_all(source.marginal(features), ok)


@overload
def marginal(source: Model, features: Data) -> Model: ...
@overload
def marginal(source: Population, features: Data) -> Population: ...
def marginal(source: Any, features: Data) -> Any:
    """A model or population of some of the features, with the others integrated out.

    Args:
        source: A model or population of real features.
        features: Distinct indices, in the order wanted, or a concrete boolean mask.

    Raises:
        ValueError: If an index is repeated or out of range, or the points are bins.

    Examples:
        >>> truth = obc.gaussian_population(mean=[[0, 1, 2], [3, 4, 5]], cov=1)
        >>> obc.marginal(truth, [2, 0]).mean.tolist()
        [[2.0, 0.0], [5.0, 3.0]]
    """
    if expect("source", source, Model, Population).space.bins is not None:
        raise ValueError(f"marginal needs real features, but the {type(source).__name__} has {source.space}.")
    return _marginal(source, *as_feature_indices("features", features, source.space.shape[0]))
