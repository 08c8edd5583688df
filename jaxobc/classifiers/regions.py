"""A two-class rule's decision region in closed form, which exact errors start from, and its boundary on a line."""

import dataclasses
from functools import singledispatch
from typing import Any, cast

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison
from jaxobc.base.regions import Quadric, Region
from jaxobc.classifiers.bayes import BayesClassifier, stakes
from jaxobc.classifiers.polynomial import LinearClassifier, QuadraticClassifier
from jaxobc.classifiers.thresholded import ThresholdedClassifier
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.compiler.calls import jit
from jaxobc.numerics import linalg, regions
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.structured import as_dense
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.student import StudentPopulation
from jaxobc.populations.transformed import TransformedPopulation
from jaxobc.protocols import Classifier, Population
from jaxobc.protocols.classifier import is_binary


def _distance_quadric(population: EllipticalPopulation, weight: Array | float, constant: Array) -> Quadric | None:
    """weight q0 - q1 + constant, where q is the squared distance from a class, in class 0's standard frame."""
    if (whole := population.with_dense_factor()) is None:
        return None
    first, second = whole.class_roots()
    invert = dense.inverse_lower if whole.factor.full else jnp.reciprocal
    if population.factor.shared:
        stretch = jnp.ones(2, first.dtype) if whole.factor.stretch is None else whole.factor.stretch
        ratio = stretch[:1] / stretch[1:]
    else:
        ratio = dense.compose(invert(second), first)
    step = dense.act(invert(second), whole.mean[1] - whole.mean[0])
    identity = jnp.eye(population.features, dtype=first.dtype) if ratio.ndim == 2 else 1
    A = weight * identity - dense.compose(ratio.T, ratio)
    return Quadric(A, 2 * dense.act(ratio.T, step), constant - (step * step).sum(), whole.mean[0], invert(first))


@singledispatch
def odds_region(population: Population, threshold: Array) -> Region | None:
    """Shortcut: the region where log f(x | 1) - log f(x | 0) + threshold is positive."""
    return None


def linear_log_ratios(population: GaussianPopulation) -> tuple[Array, Array] | None:
    """Each later class's mean less the first's, and the slope of its log(f_y / f_0); None if the covariances differ."""
    factor = population.factor
    if not factor.shared or factor.stretch is not None:
        return None
    steps = population.mean[1:] - population.mean[:1]
    return steps, factor.solve(factor.solve(steps), transpose=True)


@odds_region.register
def _(population: GaussianPopulation, threshold: Array) -> Quadric | None:
    if (linear := linear_log_ratios(population)) is None:
        peaks = jnp.broadcast_to(population.log_peak(None), (2,))
        return _distance_quadric(population, 1.0, 2 * (threshold + (peaks[1] - peaks[0])))
    steps, slopes = linear
    a = slopes[0]
    return Quadric(None, a, threshold - (a * steps[0]).sum() / 2, population.mean[0])


def _equal_dof_quadric(population: StudentPopulation, threshold: Array) -> Quadric | None:
    peak, power = population.peak_and_power(None)
    exponent = (threshold + (peak[-1] - peak[0])) / power[0]
    return _distance_quadric(population, jnp.exp(exponent), population.dof[0] * jnp.expm1(exponent))


@odds_region.register
def _(population: StudentPopulation, threshold: Array) -> Region | None:
    if population.factor.shared:
        return _equal_dof_quadric(population, threshold)
    if population.features > 1:
        return None
    peak, power = population.peak_and_power(None)
    level = threshold + (peak[-1] - peak[0])
    widths = (as_dense(population.factor, 1) or population.factor).diagonal(1)[:, 0] * jnp.sqrt(population.dof)
    return regions.student_crossings(level, population.mean[:, 0], widths, power)


@odds_region.register
def _(population: TransformedPopulation, threshold: Array) -> Region | None:
    return population.bijector.image(odds_region(population.base, threshold))


@singledispatch
def decision_region(classifier: Classifier, level: Array | None = None) -> Region | None:
    """Shortcut: where a binary rule decides class 1, or where a two-class discriminant exceeds a finite level.

    If that is a plane, its height is the discriminant less the level.
    """
    return None


def _less(value: Array, level: Array | None) -> Array:
    return value if level is None else value - level


@decision_region.register
def _(classifier: BayesClassifier, level: Array | None = None) -> Region | None:
    if classifier.classes != 2 or (level is None and not is_binary(classifier)):
        return None
    sign, threshold = classifier.orientation()
    threshold = _less(threshold, level)
    favoured = odds_region(classifier.population.fill_empty_classes(), sign * threshold)
    return None if favoured is None else regions.oriented(favoured, sign, threshold)


@decision_region.register
def _(classifier: LinearClassifier, level: Array | None = None) -> Quadric:
    return Quadric(None, classifier.a, _less(classifier.b, level), jnp.zeros(len(classifier.a), classifier.dtype))


@decision_region.register
def _(classifier: QuadraticClassifier, level: Array | None = None) -> Quadric:
    frame = jnp.ones(len(classifier.a), classifier.dtype)
    b = _less(classifier.b, level)
    return Quadric(linalg.symmetrise(classifier.A), classifier.a, b, jnp.zeros_like(frame), frame)


@decision_region.register
def _(classifier: TransformedClassifier, level: Array | None = None) -> Region | None:
    return classifier.bijector.image(decision_region(classifier.base, level))


@decision_region.register
def _(classifier: ThresholdedClassifier, level: Array | None = None) -> Region | None:
    level = classifier.level if level is None else classifier.level + level
    endless = jnp.isinf(level)
    region = decision_region(classifier.base, jnp.where(endless, 0, level))
    return None if region is None else regions.oriented(region, (~endless).astype(level.dtype), -jnp.sign(level))


class QuadricClassifier(BayesClassifier):
    """The Bayes classifier of two Student classes with one dof, and its boundary, by which its mistakes are counted.

    The quadric is not its `decision_region`, since the exact integral costs more than a count of `samples` points.
    """

    quadric: Quadric | None = None


def with_one_dof(population: StudentPopulation, loss: Array | None) -> QuadricClassifier:
    """The Bayes classifier of two classes whose degrees of freedom are known to be equal."""
    population = dataclasses.replace(population, dof=population.dof[:1])
    sign, threshold = BayesClassifier(population, loss).orientation()
    favoured: Any = _equal_dof_quadric(population.fill_empty_classes(), sign * threshold)
    return QuadricClassifier(population, loss, cast(Quadric, regions.oriented(favoured, sign, threshold)))


def flattened(classifier: Classifier) -> tuple[BayesClassifier, Array] | None:
    """A rule whose boundary is a plane, and whether it decides as this one does; None if this cannot be a plane.

    Two classes that differ only in their centres have the boundary of Gaussian ones, if they are Gaussian or have
    equal `stakes`. The derivatives of the two rules differ even then.
    """
    if not (isinstance(classifier, BayesClassifier) and is_binary(classifier)):
        return None
    population = classifier.population
    if not (isinstance(population, EllipticalPopulation) and population.factor.shared):
        return None
    factor = population.factor
    agrees = jnp.asarray(True)
    if (stretch := factor.stretch) is not None:
        factor = dataclasses.replace(factor, root=factor.root * stretch[0], stretch=None)
        agrees = stretch[0] == stretch[-1]
    if population.degrees is not None:
        agrees &= jnp.equal(*stakes(population.c, classifier.loss))
    return BayesClassifier(GaussianPopulation(population.c, population.mean, factor), classifier.loss), agrees


@jit()
def _edges(classifier: Classifier) -> Array:
    if not is_binary(classifier):
        raise ValueError(
            f"decision_boundary needs 2 decisions, but the classifier has {classifier.decisions}. Look for changes of "
            "predict on a grid."
        )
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
        ValueError: If the classifier has other than two decisions and one feature, or no boundary in closed form.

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
