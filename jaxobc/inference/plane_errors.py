"""What the search for the best plane asks of a population: where to start, and an error that is smooth."""

import dataclasses
from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.things import name_of
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.gamma import gamma_noise
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.located import LocatedPopulation
from jaxobc.populations.members import for_each, member_of
from jaxobc.populations.mixture import MixturePopulation, mixture
from jaxobc.populations.student import IndependentStudentPopulation, studentised
from jaxobc.populations.transformed import TransformedPopulation
from jaxobc.protocols import Population


@singledispatch
def location_scale(population: Population) -> tuple[Array, Array]:
    """Each class's rough centre and scale matrix, if the error of a plane is exact or can be smoothed."""
    raise ValueError(f"The error of a linear rule under this {name_of(population)} cannot be minimised.")


@location_scale.register
def _(population: LocatedPopulation) -> tuple[Array, Array]:
    return population.mean, population.scale_matrices()


@location_scale.register
def _(population: MixturePopulation) -> tuple[Array, Array]:
    members = population.members if isinstance(population.members, tuple) else [member_of(population.members, 0)]
    if any(smoothing_noise(member) is not None for member in members):
        return location_scale.dispatch(Population)(population)
    centres, scales = for_each(population.members, lambda member: location_scale(member))
    centre = (population.shares[..., None] * centres).sum(0)
    gaps = centres - centre[None]
    return centre, (population.shares[..., None, None] * (scales + linalg.outer(gaps, gaps))).sum(0)


@location_scale.register
def _(population: TransformedPopulation) -> tuple[Array, Array]:
    if population.bijector.reversed() is None:
        return location_scale.dispatch(Population)(population)
    centres, scales = location_scale(population.base)
    slope = jax.jacfwd(population.bijector.forward)(centres[0], 0)[None]
    moved = jax.vmap(population.bijector.forward, (0, None))(centres, 0)
    return moved, linalg.matmul(linalg.matmul(slope, scales), slope.mT)


@singledispatch
def smoothing_noise(population: Population) -> Any:
    """The noise that `smoothed` takes, or None if the error of a plane needs no smoothing."""
    return None


@smoothing_noise.register
def _(population: IndependentStudentPopulation) -> Any:
    return gamma_noise(population.features)


@smoothing_noise.register
def _(population: TransformedPopulation) -> Any:
    return smoothing_noise(population.base)


@singledispatch
def smoothed(population: Population, noise: Any) -> Population:
    """An approximation under which the error of a plane is exact. The last axis of the noise counts draws."""
    return population


@smoothed.register
def _(population: IndependentStudentPopulation, noise: Any) -> Population:
    """Given each feature's chi-square draw, the classes are Gaussian."""

    def gaussian(radius: Any) -> Population:
        radius = jax.tree.map(lambda draws: draws[None], radius)
        scales = studentised(
            population.feature_dof, {"normal": population.factor.diagonal(population.features), "radius": radius}
        )
        return GaussianPopulation(population.c, population.mean, Factor(scales, full=False))

    members = jax.vmap(gaussian, -1)(noise)
    return mixture(members, jnp.full(len(members.c), 1 / len(members.c), population.dtype))


@smoothed.register
def _(population: TransformedPopulation, noise: Any) -> Population:
    return dataclasses.replace(population, base=smoothed(population.base, noise))
