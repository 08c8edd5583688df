"""Shortcut: coordinates in which an error is the same and costs less."""

import dataclasses
from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp

from jaxobc.base.things import Thing
from jaxobc.classifiers.bayes import BayesClassifier, RatioClassifier
from jaxobc.classifiers.selected import SelectedClassifier
from jaxobc.compiler.layout import FEW, is_short
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.populations.bijectors.base import Transformed
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.populations.located import LocatedPopulation
from jaxobc.protocols import Classifier, Population


@singledispatch
def untransformed(thing: Thing) -> Any:
    """A simpler population with the same Bayes error, or a simpler model whose OBC has the same errors."""
    return thing


@untransformed.register
def _(thing: Transformed) -> Any:
    return thing if thing.bijector.by_class else untransformed(thing.base)


@untransformed.register
def _(population: EllipticalPopulation) -> EllipticalPopulation:
    """Two classes in the coordinates of a shared root, where their Bayes classifier is a sphere or a plane.

    Among more, a far first class would round away the gaps between the others.
    """
    factor = population.factor
    if not (population.classes == 2 and isinstance(factor, Factor) and factor.shared and factor.full):
        return population
    mean = population.fill_empty_classes().mean
    steps = Factor(factor.root).solve(mean - mean[:1])
    unit = Factor(jnp.ones((1, 1), population.dtype), factor.stretch, full=False)
    return dataclasses.replace(population, mean=steps, factor=unit)


@singledispatch
def narrowed(classifier: Classifier, population: Population) -> tuple[Population, Classifier]:
    """Shortcut: a simpler population and classifier with the same errors, as on the features that are read."""
    return population, classifier


@narrowed.register
def _(classifier: BayesClassifier, population: Population) -> tuple[Population, Classifier]:
    if population is not classifier.population:
        return population, classifier
    simpler = untransformed(population)
    kind = RatioClassifier if isinstance(classifier, RatioClassifier) else BayesClassifier
    return simpler, kind(simpler, classifier.loss)


@narrowed.register
def _(classifier: SelectedClassifier, population: Population) -> tuple[Population, Classifier]:
    try:
        return population.marginal(classifier.selected), classifier.base
    except ValueError:  # it has no marginal
        return population, classifier


def whitened_per_class(population: Population) -> LocatedPopulation | None:
    """Shortcut: a stack whose y-th member has the classes y, y + 1, ... in the first one's standard coordinates.

    None unless the population is located and small.
    """
    if not (isinstance(population, LocatedPopulation) and isinstance(population.factor, Factor)):
        return None
    classes, side = population.mean.shape
    if not (1 < classes <= FEW and is_short((classes, side, side))):
        return None

    def view(y: int) -> LocatedPopulation:
        rolled = jax.tree.map(lambda field: jnp.roll(field, -y, 0), population)
        full = rolled.factor.full
        roots = rolled.factor.matrix(side) if full else rolled.factor.diagonal(side)
        whitener = Factor(roots[:1], full=full).inverse()
        roots = jnp.broadcast_to(roots, (classes, *roots.shape[1:]))
        roots = linalg.matmul(whitener.root, roots) if full else whitener.root * roots
        mean = whitener.times(rolled.mean - rolled.mean[:1])
        return dataclasses.replace(rolled, mean=mean, factor=Factor(roots, full=full))

    return jax.tree.map(lambda *fields: jnp.stack(fields), *map(view, range(classes)))


def with_standard_first(view: LocatedPopulation) -> LocatedPopulation:
    """One of those members, with its first class's zero mean and unit factor as constants, which cost nothing."""
    roots = view.factor.root
    unit = linalg.identity(roots) if view.factor.full else jnp.ones_like(roots[:1])
    factor = dataclasses.replace(view.factor, root=jnp.concatenate([unit, roots[1:]]))
    return dataclasses.replace(view, mean=jnp.pad(view.mean[1:], ((1, 0), (0, 0))), factor=factor)
