"""The exact probability of a plane, a quadric or intervals under Gaussian and Student classes."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.regions import Intervals, Quadric, Region
from jaxobc.compiler.batching import each_of
from jaxobc.numerics import linalg, regions
from jaxobc.numerics.special import both_sides
from jaxobc.numerics.special.quadratic_form import sign_probabilities
from jaxobc.populations.elliptical import EllipticalPopulation


def plane_margins(population: EllipticalPopulation, plane: Quadric) -> tuple[Array, Array]:
    """For each of two classes: the h at which `standard_cdf` is its chance of a mistake, and a fallback.

    The fallback is 0 or 1 where the rule is constant, and negative where it is not.
    """
    size = jax.lax.stop_gradient(abs(plane.a).max())
    constant = size == 0
    size = jnp.where(constant, 1, size)
    height = ((population.mean - plane.origin[None]) * plane.a[None]).sum(-1) + plane.b
    variance = linalg.square_norm(population.factor.transpose_times(plane.a[None] / size))
    sign = jnp.array([1, -1], population.dtype)
    in_range = (variance > linalg.least_square(population.dtype)) & (variance < np.inf)
    margins = sign * height / (size * jnp.sqrt(jnp.where(constant, 1.0, jnp.where(in_range, variance, np.nan))))
    mistaken = jnp.where(plane.b > 0, (1 + sign) / 2, (1 - sign) / 2)
    return margins, jnp.where(constant & ~jnp.isnan(margins), mistaken, -1.0)


def _in_quadric(population: EllipticalPopulation, quadric: Quadric) -> Array:
    def of_class(root: Array, mean: Array, stretch: Array, dof: Array | None) -> Array:
        A, b, c = regions.standardised(quadric, mean, root)
        return sign_probabilities(A, b / stretch, c / stretch / stretch, dof)

    factor = population.factor
    dof = None if population.degrees is None else jnp.broadcast_to(population.degrees, 2)
    stretch = jnp.ones(2, population.dtype) if factor.stretch is None else jnp.broadcast_to(factor.stretch, 2)
    roots = dataclasses.replace(population, factor=dataclasses.replace(factor, stretch=None)).class_roots()
    if factor.shared:  # one eigendecomposition serves both classes
        return each_of(functools.partial(of_class, roots[0]), population.mean, stretch, dof)
    return each_of(of_class, roots, population.mean, stretch, dof)


def _between(population: EllipticalPopulation, low: Array, high: Array) -> Array:
    """Each class's probability of a narrow interval, by Gauss's rule on its density."""
    nodes, weights = (each.astype(low.dtype) for each in np.polynomial.legendre.leggauss(3))
    half = (high - low) / 2
    densities = jnp.exp(each_of(population.log_density, (low + half * (1 + nodes))[:, None]))
    return half * (weights[:, None] * densities).sum(0)


def _in_intervals(population: EllipticalPopulation, intervals: Intervals) -> Array:
    finite = jnp.isfinite(intervals.edges)[:, None]
    z = (jnp.where(finite, intervals.edges[:, None], 0) - population.mean.mT) / population.factor.diagonal(1).mT
    ends = jnp.pad(jnp.where(finite, z, intervals.edges[:, None]), ((1, 1), (0, 0)), constant_values=np.inf)
    low = ends[:-1].at[0].set(-np.inf)
    high = ends[1:]
    flip = low > 0  # each piece is measured in the nearer tail, so small errors keep their digits
    bounds = jnp.where(flip[None], -jnp.stack([high, low]), jnp.stack([low, high]))
    below = each_of(population.standard_cdf, bounds.reshape(-1, 2)).reshape(bounds.shape)
    pieces = below[1] - below[0]
    edges = jnp.where(finite[:, 0], intervals.edges, 0)
    if len(edges) > 1:  # the difference cancels over a narrow piece
        narrow = finite[1:] & (pieces[1:-1] < jnp.finfo(z.dtype).eps ** 0.25 * below[1, 1:-1])
        integrated = each_of(functools.partial(_between, population), edges[:-1], edges[1:])
        pieces = pieces.at[1:-1].set(jnp.where(narrow, integrated, pieces[1:-1]))
    decided = (intervals.first + jnp.arange(len(low), dtype=low.dtype)) % 2
    return (pieces[:, :, None] * jnp.stack([1 - decided, decided], 1)[:, None]).sum(0)


def elliptical_probabilities(population: EllipticalPopulation, region: Region) -> Array | None:
    """P(decision i | class y) at [y, i], or None if a curved region meets a scale too large to hold whole."""
    if isinstance(region, Quadric) and region.A is None:
        margins, fallback = plane_margins(population, region)
        tail = jnp.where(fallback >= 0, 0.0, population.standard_cdf(jnp.where(margins > 0, -margins, margins)))
        right, wrong = both_sides(tail, (fallback > 0) | ((fallback < 0) & (margins > 0)))
        return jnp.where(jnp.eye(2, dtype=bool), right[:, None], wrong[:, None])
    dense = population.with_dense_factor()
    if dense is None:
        return None
    if population.features == 1:
        return _in_intervals(dense, regions.as_intervals(region))
    assert isinstance(region, Quadric)
    return _in_quadric(dense, region)
