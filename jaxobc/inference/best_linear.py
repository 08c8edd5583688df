"""The linear classifier of least expected error."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.things import name_of
from jaxobc.base.types import Data
from jaxobc.classifiers.polynomial import LinearClassifier
from jaxobc.compiler.batching import each_of
from jaxobc.compiler.calls import jit
from jaxobc.inference.classification import as_population
from jaxobc.numerics import linalg
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.minimise import minimise
from jaxobc.numerics.random.gamma import gamma_noise
from jaxobc.numerics.random.noise import seed_of
from jaxobc.numerics.random.sobol import fill_evenly
from jaxobc.numerics.special import divide
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.located import LocatedPopulation
from jaxobc.populations.members import distinct, for_each
from jaxobc.populations.mixture import MixturePopulation, mixture
from jaxobc.populations.student import IndependentStudentPopulation, studentised
from jaxobc.populations.transformed import TransformedPopulation
from jaxobc.protocols import Model, Population
from jaxobc.risk import routes
from jaxobc.risk.errors import as_options
from jaxobc.risk.routes import Route

MAX_FEATURES = 512


def _needs_smoothing(population: Population) -> bool:
    """Whether its features are independent Student ones, under which the error of a plane has no closed form."""
    if isinstance(population, TransformedPopulation):
        return _needs_smoothing(population.base)
    return isinstance(population, IndependentStudentPopulation)


def _smoothed(population: Any, key: Array, draws: int) -> Population:
    """Such a population as a mixture of Gaussian ones: one for each draw of the features' chi-squares."""
    if isinstance(population, TransformedPopulation):
        return population.with_base(_smoothed(population.base, key, draws))
    diagonal = population.factor.diagonal(population.features)

    def gaussian(radius: Any) -> Population:
        radius = jax.tree.map(lambda each: each[None], radius)
        scales = studentised(population.feature_dof, {"normal": diagonal, "radius": radius})
        return GaussianPopulation(population.c, population.mean, Factor(scales, full=False))

    noise = fill_evenly(gamma_noise(population.features), seed_of(key), population.dtype, draws)
    return mixture(each_of(gaussian, noise, axis=-1), jnp.full(draws, 1 / draws, population.dtype))


def _location_scale(population: Population) -> tuple[Array, Array]:
    """Each class's rough centre and scale matrix, if the error of a plane is exact or can be smoothed."""
    if isinstance(population, LocatedPopulation):
        return population.mean, population.scale_matrices()
    if isinstance(population, MixturePopulation) and not any(map(_needs_smoothing, distinct(population.members))):
        centres, scales = for_each(population.members, _location_scale)
        centre = (population.shares[..., None] * centres).sum(0)
        gaps = centres - centre[None]
        return centre, (population.shares[..., None, None] * (scales + linalg.outer(gaps, gaps))).sum(0)
    if isinstance(population, TransformedPopulation) and population.bijector.reversed() is not None:
        centres, scales = _location_scale(population.base)
        slope = jax.jacfwd(population.bijector.forward)(centres[0], 0)[None]
        moved = jax.vmap(population.bijector.forward, (0, None))(centres, 0)
        return moved, linalg.matmul(linalg.matmul(slope, scales), slope.mT)
    raise ValueError(f"The error of a linear rule under this {name_of(population)} cannot be minimised.")


def _starts(gap: Array, contrast: Array) -> Array:
    """Planes (a, b) in white coordinates: across the means, and along the axes where the spreads differ most."""
    axes = dense.eigh(contrast)[1]
    length = jnp.sqrt((gap * gap).sum())
    directions = jnp.stack([jnp.where(length > 0, divide(gap, length), axes[:, 0]), axes[:, 0], axes[:, -1]])
    offsets = np.array([0, -1.5, 1.5], gap.dtype)
    planes = jnp.column_stack([jnp.repeat(directions, 3, 0), np.tile(offsets, 3)])
    return jnp.concatenate([planes, -planes])


@jit(3)
def _best_linear(population: Population, loss: Array | None, key: Array | None, route: Route) -> LinearClassifier:
    message = "The best linear classifier is found by a search that has no derivative. Stop its gradient."
    population, loss = no_derivative((population.fill_empty_classes(), loss), message)
    centres, scales = _location_scale(population)
    if _needs_smoothing(population):
        key = routes.key_for_sampling("the best linear classifier of a diagonal model", key, route)
        population = _smoothed(population, key, route.samples)
    floor = 0 if loss is None else (population.c * loss[:2].min(0)).sum()
    whiten = dense.inverse_lower(dense.cholesky(scales.mean(0)))
    middle = centres.mean(0)

    def classifier(plane: Array) -> LinearClassifier:
        a = dense.act(whiten.T, plane[:-1])
        return LinearClassifier(a, plane[-1] - (a * middle).sum())

    def error(plane: Array) -> Array:
        return routes.error(population, classifier(plane), loss, None, Route("exact")).value

    def descend(start: Array) -> Array:
        tiny = jnp.finfo(start.dtype).tiny ** 0.5
        return minimise(lambda plane: jnp.log(error(plane) - floor + tiny), start)[0]

    contrast = dense.compose(dense.compose(whiten, scales[1] - scales[0]), whiten.T)
    minima = each_of(descend, _starts(dense.act(whiten, centres[1] - centres[0]), contrast))
    constant_rules = jnp.zeros_like(minima[:2]).at[:, -1].set(np.array([-1, 1], minima.dtype))
    planes = jnp.concatenate([constant_rules, minima])
    errors = each_of(error, planes)
    return classifier(poison(planes[jnp.argmin(errors)], jnp.isfinite(errors).all()))


def best_linear_classifier(
    source: Model | Population, *, loss: Data = None, key: Array | None = None, samples: int = 1024
) -> LinearClassifier:
    """The two-class linear classifier with the least expected error.

    Under a population it has the least true error. The error is not convex in the coefficients, so this is the best
    of 18 local searches and the two constant rules.

    Args:
        source: A Gaussian or finite model, or a population of one, with at most 512 features.
        loss: As in `true_error`. A linear rule makes only its first two decisions.
        key: Needed only for a diagonal model, whose errors are averaged over `samples` drawn covariances.

    Raises:
        ValueError: If the source has other than two classes, or too many features.

    Examples:
        >>> population = obc.gaussian_population(mean=[[0], [2]], cov=1)
        >>> line = obc.best_linear_classifier(population)
        >>> print(f"{-line.b / line.a[0]:.2f}")  # where it cuts
        1.00
    """
    population = as_population(source)
    if population.classes != 2 or not population.space.shape or population.space.shape[0] > MAX_FEATURES:
        raise ValueError(
            f"best_linear_classifier needs 2 classes and at most {MAX_FEATURES} real features, but there are "
            f"{population.classes} classes and {population.space}."
        )
    return checks.explained(_best_linear(population, *as_options(population, loss, key, samples, "auto")), population)
