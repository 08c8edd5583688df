"""Shortcut: coordinates in which an error is the same and costs less."""

import dataclasses
from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxobc.base.protocols import Classifier, Population, Thing
from jaxobc.base.types import Tensor
from jaxobc.classifiers.bayes import BayesClassifier, RatioClassifier
from jaxobc.classifiers.selected import SelectedClassifier
from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.layout import pack, unrolled
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.populations.bijectors.base import Transformed
from jaxobc.populations.densities import fill_empty_classes
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.populations.located import LocatedPopulation
from jaxobc.populations.marginals import marginalise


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
    if not (
        population.classes == 2 and isinstance(factor := population.factor, Factor) and factor.shared and factor.full
    ):
        return population
    mean, one = (
        fill_empty_classes(population).mean,
        tx.constant(np.ones((1, 1)), population.mean) * jnp.ones((), population.dtype),
    )
    steps = Factor(population.factor.root).solve(mean - mean[:1])
    return dataclasses.replace(
        population, mean=materialize(steps), factor=Factor(one, population.factor.stretch, full=False)
    )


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
        return unrolled(marginalise(pack(population), classifier.selected)), classifier.base
    except ValueError:  # it has no marginal
        return population, classifier


@singledispatch
def whitened_per_class(population: Population) -> Population | None:
    """Shortcut: a stack whose y-th member has the classes y, y + 1, ... in coordinates where the first is cheap."""
    return None


@whitened_per_class.register
def _(population: LocatedPopulation) -> LocatedPopulation | None:
    if not tx.is_unrolled(population.mean) or population.classes == 1:
        return None

    def rolled(field: Tensor) -> Tensor:
        orders = [tx.Unrolled(np.roll(field.entries, -y, 0)) for y in range(population.classes)]
        return tx.apply(lambda *each: each[0] if all(type(e) is float for e in each) else jnp.array(each), *orders)

    def standardised(population: LocatedPopulation) -> LocatedPopulation:
        first, factor = population.factor.in_frame_of_first(population.classes, population.features)
        steps = first.times(population.mean[1:] - population.mean[:1])
        mean = tx.stack([tx.constant(np.zeros(population.features), steps), *materialize(steps)], steps)
        return dataclasses.replace(population, mean=mean, factor=factor)

    return jax.vmap(standardised)(jax.tree.map(rolled, population, is_leaf=tx.is_unrolled))
