"""Shortcuts: a quadric's errors from one form in each class's standard coordinates, at points or along lines.

Along a line the form is a parabola, so the normal probability of each side is exact. The lines run along the form's
gradient at the class's centre, which leaves little to the coordinates that are sampled.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.regions import Quadric
from jaxobc.classifiers.bayes import BayesClassifier
from jaxobc.classifiers.regions import QuadricClassifier, decision_region
from jaxobc.compiler.redoing import redone_if
from jaxobc.numerics import linalg, regions
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.noise import Normal, seed_of
from jaxobc.numerics.special.quadratic_form import parabola_probability
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.protocols import Classifier, Population
from jaxobc.risk.coordinates import narrowed
from jaxobc.risk.integration import Integral, PointLayout, lean_plan, mean_with_stderr, noise_means, plan

_POINTS_A_LINE = 8  # counted points that one line replaces
_POINTS_A_FLAT_LINE = 64  # the same, where the boundary is almost a plane
_POINTS_A_FLAT_STUDENT_LINE = 16  # its radius is sampled too
_MOST_CURVED = 5  # points are counted if the share of variance off the lines exceeds this times lines / samples
_WIDEST_DIAGONAL = 16  # past this a diagonal form's exact integral is the quicker


@narrowed.register
def _(classifier: QuadricClassifier, population: Population) -> tuple[Population, Classifier]:
    return population, classifier


class Forms(NamedTuple):
    """In each of two classes, class 1 is decided where z.A z + 2 b.z + c > 0 at its standard vector z."""

    population: EllipticalPopulation
    A: Array
    b: Array
    c: Array

    @staticmethod
    def of(population: Population, region: Any) -> "Forms | None":
        if not (isinstance(population, EllipticalPopulation) and isinstance(population.factor, Factor)):
            return None
        if not isinstance(region, Quadric) or region.A is None:
            return None
        copies = jax.tree.map(lambda field: jnp.stack([field, field]), region)  # or products would have the batch first
        forms = jax.vmap(regions.standardised)(copies, population.mean, population.class_roots())
        return Forms(population, *forms)

    def _means(
        self, function: Callable[..., Array], by_class: Any, side: int, seed: Array, points: PointLayout
    ) -> Array:
        """The means of ``function(a class's entry of by_class, normal draws, radius)``, (replicate, class)."""
        population = self.population

        def at_point(own: Any, noise: Any) -> Array:
            radius = 1.0 if population.degrees is None else population.standard_point(own[0], noise | {"normal": 1.0})
            return function(own[1], noise["normal"], radius)

        requests = population.declared_noise() | {"normal": Normal((side,))}
        return noise_means(
            population, self.A, requests, at_point, seed, points, (jnp.arange(2, dtype=jnp.int32), by_class)
        )

    def counted(self, seed: Array, points: PointLayout) -> Array:
        """The share of each class's points that are decided for class 1, (replicate, class)."""

        def decided(own: Any, z: Array, radius: Array) -> Array:
            A, b, c = own
            # Nested, a huge radius overflows with the right sign. Unlike a comparison, sign keeps a NaN.
            return jnp.maximum(jnp.sign(c + radius * ((b * z).sum() + radius * _quadratic_term(A, z))), 0)

        return self._means(decided, (_as_triangle(self.A), 2 * self.b, self.c), self.b.shape[1], seed, points)

    def along_lines(self, seed: Array, lines: int, samples: int) -> Array:
        """The same from so many lines; or from so many points, if the forms are so curved that those are less noisy.

        That goes by the share of a form's variance that is off its lines. In a plane the lines are always the better.
        """
        population = self.population
        A, b, c = jax.vmap(regions.reflected)(self.A, self.b, self.c)

        def on_line(own: Any, z: Array, radius: Array) -> Array:
            curvature, cross, rest, b, c = own
            nearness = 1 / radius
            height = _quadratic_term(rest, z) + nearness * nearness * c
            return parabola_probability(curvature, (cross * z).sum() + nearness * b, height)

        by_class = A[:, 0, 0], A[:, 0, 1:], _as_triangle(A[:, 1:, 1:]), b, c
        shares = self._means(on_line, by_class, population.features - 1, seed, lean_plan(population, lines))
        if population.features == 2:
            return shares

        def counted() -> Array:
            means = self.counted(seed, plan(population, samples))
            return jnp.stack([each.mean(0) for each in jnp.array_split(means, len(shares))])

        squares = linalg.sum_last(linalg.sum_last(A * A))
        off_lines = linalg.sum_last(population.c * (squares - A[:, 0, 0] ** 2) / (squares + 2 * b * b))
        return redone_if(off_lines * samples > _MOST_CURVED * lines, counted, shares)


def _as_triangle(A: Array) -> Array:
    """A triangle gives the same form in half the terms."""
    side = A.shape[1]
    return A * (np.tri(side) + np.tri(side, k=-1)).astype(A.dtype)[None] if A.ndim == 3 else A


def _quadratic_term(A: Array, z: Array) -> Array:
    return ((linalg.matvec(linalg.lower_triangle(A), z) if A.ndim == 2 else A * z) * z).sum()


def counted_forms(population: Population, classifier: Classifier) -> Forms | None:
    return Forms.of(population, classifier.quadric) if isinstance(classifier, QuadricClassifier) else None


def error_along_lines(
    population: Population, classifier: Classifier, loss: Array, key: Array, samples: int
) -> Integral | None:
    """A quadric's error, about as accurate as a count on so many points; None where lines are not the quickest way.

    The boundary between two Student classes with one scale matrix is a sphere that is usually almost flat.
    """
    forms = counted_forms(population, classifier) or Forms.of(population, decision_region(classifier))
    if forms is None or forms.population.features == 1:
        return None
    if forms.A.ndim < 3 and forms.population.features > _WIDEST_DIAGONAL:
        return None
    assumed = classifier.population if isinstance(classifier, BayesClassifier) else None
    is_flat = isinstance(assumed, EllipticalPopulation) and assumed.factor.shared
    on_flat = _POINTS_A_FLAT_LINE if forms.population.degrees is None else _POINTS_A_FLAT_STUDENT_LINE
    lines = -(-samples // (on_flat if is_flat else _POINTS_A_LINE))
    shares = forms.along_lines(seed_of(key), lines, samples)
    stakes = loss * population.c[None]
    replicates = (stakes[:1] + shares * (stakes[1:] - stakes[:1])).sum(1)
    return mean_with_stderr(replicates, jnp.ptp(stakes, axis=0).max() / samples)
