"""Shortcut: the same count of a quadric's decisions, from one form in each class's standard coordinates."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.classifiers.regions import QuadricClassifier
from jaxobc.numerics import linalg, regions
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.protocols import Classifier, Population
from jaxobc.risk.coordinates import narrowed
from jaxobc.risk.integration import PointLayout, noise_means


@narrowed.register
def _(classifier: QuadricClassifier, population: Population) -> tuple[Population, Classifier]:
    return population, classifier


def shares_in_quadric(population: Population, classifier: Classifier, key: Array, layout: PointLayout) -> Array | None:
    """The share of each class's points that are decided for class 1, (replicate, class); None without a quadric."""
    if not (isinstance(classifier, QuadricClassifier) and isinstance(population, EllipticalPopulation)):
        return None
    if classifier.quadric is None or not isinstance(population.factor, Factor):
        return None
    side = population.features
    A, b, c = jax.vmap(regions.standardised, (None, 0, 0))(
        classifier.quadric, population.mean, population.class_roots()
    )
    if A.ndim == 3:  # a triangle gives the same form in half the terms
        A = A * (np.tri(side) + np.tri(side, k=-1)).astype(A.dtype)[None]

    def decided(own: Any, noise: Any) -> Array:
        y, (A, b, c) = own
        z = noise["normal"]
        radius = population.standard_point(y, noise | {"normal": 1.0}) if population.degrees is not None else 1.0
        bent = linalg.matvec(linalg.lower_triangle(A), z) if A.ndim == 2 else A * z
        # Nested, a huge radius overflows with the right sign. Unlike a comparison, sign keeps a NaN.
        return jnp.maximum(jnp.sign(c + radius * ((b * z).sum() + radius * (bent * z).sum())), 0)

    by_class = jnp.arange(2, dtype=jnp.int32), (A, 2 * b, c)
    return noise_means(population, classifier, population.declared_noise(), decided, key, layout, by_class)
