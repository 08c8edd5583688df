"""A population carried through an invertible map."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.populations.base import BuiltinPopulation, class_log_densities, draw_point, is_pathwise, point_noise
from jaxobc.populations.bijectors.base import Transformed, check_domain
from jaxobc.populations.densities import diagnose_points, fill_empty_classes, in_support, relative_log_density


class TransformedPopulation(Transformed, BuiltinPopulation):
    """The distribution of the bijector's image of points from `base`."""

    @property
    def c(self) -> Array:
        return self.base.c

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        if not self.bijector.by_class:
            z, log_slope, inside = self.bijector.pull(x, 0, observed)
            return jnp.where(inside, class_log_densities(self.base, z, observed) + log_slope, -np.inf)
        z, log_slopes, inside = self._pull_by_class(x, observed)
        own = jnp.diagonal(jax.vmap(lambda point: class_log_densities(self.base, point, observed))(z))
        return jnp.where(inside, own + log_slopes, -jnp.inf)

    def _pull_by_class(self, x: Array, observed: Array | None) -> tuple[Array, Array, Array]:
        labels = jnp.arange(self.classes if self.bijector.by_class else 1)
        return jax.vmap(self.bijector.pull, (None, 0, None))(x, labels, observed)

    def noise(self) -> Any:
        return point_noise(self.base)

    def point(self, y: Array, noise: Any) -> Array:
        return self.bijector.forward(draw_point(self.base, y, noise), y)


@relative_log_density.register
def _(population: TransformedPopulation, x: Array, observed: Array | None = None) -> Array:
    if population.bijector.by_class:
        return population.log_density(x, observed)
    z, _, inside = population.bijector.pull(x, 0, observed)
    return jnp.where(inside, relative_log_density(population.base, z, observed), -np.inf)


@in_support.register
def _(population: TransformedPopulation, x: Array, observed: Array | None = None) -> Array:
    z, _, inside = population._pull_by_class(x, observed)
    return (inside & jax.vmap(in_support, (None, 0, None))(population.base, z, observed)).any()


@fill_empty_classes.register
def _(population: TransformedPopulation) -> TransformedPopulation:
    return dataclasses.replace(population, base=fill_empty_classes(population.base))


@diagnose_points.register
def _(population: TransformedPopulation, x: Array, observed: Array | None) -> None:
    check_domain("x", x, jax.vmap(in_support, (None, 0, 0))(population, x, observed))


@is_pathwise.register
def _(population: TransformedPopulation) -> bool:
    return is_pathwise(population.base)
