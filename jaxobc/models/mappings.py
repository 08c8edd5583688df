"""Changes of features: invertible maps, dropping some, and projections."""

from typing import Any, overload

import jax
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_feature_indices
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison_all
from jaxobc.base.things import name_of, wrapped
from jaxobc.base.types import Data
from jaxobc.classifiers.function import FunctionClassifier
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.compiler.calls import jit
from jaxobc.models.transformed import TransformedModel
from jaxobc.numerics import linalg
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
    """Carry a model, population or classifier to another scale of features.

    A thing of z becomes one of x = bijector(z), and densities gain the Jacobian. If all classes have the same map, the
    OBC of a transformed model is the transformed OBC, and every error is unchanged. A classifier needs one map for all.

    A point outside the domain of every class is refused. Draws that would round onto its edge are held just inside.
    A Johnson map refuses a population whose centre lies there, but does not check those that a model draws.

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
    """The model or population of only some of the features.

    The others are integrated out.

    Args:
        source: A model or population of real features, or of counts that are not multinomial.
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


def _as_projection(A: Data, thing: Model | Population) -> Array:
    """A matrix of the right shape, in the thing's precision."""
    (features,) = thing.space.shape
    A = checks.numbers("A", A)
    if A.ndim != 2 or A.shape[1] != features or not len(A):
        advice = " For one direction, give [A]." * (A.shape == (features,))
        advice += " Give its transpose." * (A.ndim == 2 and len(A) == features)
        raise ValueError(
            f"A must have shape (d, {features}), a row for each new feature and a column for each old one, but has "
            f"shape {A.shape}.{advice}"
        )
    if len(A) > features:
        raise ValueError(
            f"A has {len(A)} rows but there are {features} features, so A x would have no density. "
            f"Keep at most {features} rows."
        )
    checks.fits("A, once for each class,", (thing.classes, *A.shape), "Give A fewer rows.")
    return checks.cast(A, thing.dtype, checks.finite("A", A, thing.dtype))


@jit()
def _project(thing: Any, A: Array) -> tuple[Any, Array]:
    has_rank = linalg.has_independent_rows(A)
    return poison_all(thing.project(A), has_rank), has_rank


@overload
def project(thing: Model, A: Data) -> Model: ...
@overload
def project(thing: Population, A: Data) -> Population: ...
def project(thing: Any, A: Data) -> Any:
    """The model or population of a few weighted sums of the features.

    The result describes A x, so give it the points ``X @ A.T``, (n, d). It is exact, and has derivatives of any order
    in both arguments.

    A mean m becomes A m, and a covariance or S becomes A S A^T, for which a diagonal, block or low-rank one is never
    made whole. A general model's kappa falls by D - d. A spherical model keeps its one unknown variance: its covariance
    is that times A A^T, so it comes back as an affine `transform` of a spherical model. A mixture, a finite model or a
    set of draws projects its members.

    A general or known-covariance model gives the same posterior whether it is projected before or after an update. Any
    other learns less from the projected rows than from the whole ones.

    Args:
        thing: A Gaussian or Student population; a Gaussian model; an affine transform or a mixture of these; or a
            family of your own with a method `project`.
        A: (d, D), with a column for each of the D features, and d <= D linearly independent rows.

    Raises:
        ValueError: If A has another shape, is not finite or has dependent rows; under ``jit`` the last two give NaN.
            Or if there is no exact projection, as of a diagonal model, an exact posterior after gaps, counts or bins.

    Examples:
        >>> truth = obc.gaussian_population(mean=[[0, 0, 0], [1, 2, 3]], cov=obc.diagonal([1, 3, 5]))
        >>> total = obc.project(truth, [[1, 1, 1]])
        >>> total.mean.tolist(), total.cov.round(3).tolist()
        ([[0.0], [6.0]], [[[9.0]], [[9.0]]])
    """
    if isinstance(thing, Classifier):
        raise ValueError(
            "thing is a classifier, which has no distribution to project. Project its model or population, take the "
            "classifier of that, and give it the points X @ A.T."
        )
    if expect("thing", thing, Model, Population).space.is_discrete:
        advice = " To keep some of them, use marginal." * (thing.space.bins is None)
        raise ValueError(f"project needs real features, but the {name_of(thing)} has {thing.space}.{advice}")
    projected, has_rank = _project(thing, _as_projection(A, thing))
    checks.require(
        has_rank,
        f"The rows of A must be linearly independent, or A x has no density, but in {thing.dtype} they are not. "
        "Drop the rows that are 0 or that combine others.",
    )
    if checks.is_marked(projected) and not _has_only_empty_marks(projected):
        wrapped(thing).diagnose()
        raise ValueError(
            f"The covariance of A x is singular or out of range in {thing.dtype}: on the scale of the features, the "
            "rows of A are nearly dependent, or too large or small. Make them orthonormal, or turn on x64."
        )
    return projected


def _has_only_empty_marks(thing: Any) -> bool:
    """Whether its only NaN is in the undefined classes of probability 0."""
    return isinstance(thing, Population) and not checks.is_marked(wrapped(thing).fill_empty_classes())
