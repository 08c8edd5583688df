"""Shortcut: a linear score of two Gaussian or Student classes, whose AUC and its spread have closed forms."""

from functools import singledispatch
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from jaxobc.base.poison import poison
from jaxobc.base.regions import Quadric
from jaxobc.classifiers.regions import decision_region
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.numerics import linalg
from jaxobc.numerics.special.beta import beta_nodes
from jaxobc.numerics.special.bivariate import location_variance, scale_covariance
from jaxobc.numerics.special.student import t_cdf
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.populations.transformed import TransformedPopulation
from jaxobc.protocols import Classifier, Population


class Projection(NamedTuple):
    """In class y the score is normal about a centre, with standard deviation scale[y] / S, for dof S**2 chi-square.

    Attributes:
        mean: The expected centres, (2,).
        gap: That of class 1 less that of class 0, which would cancel far from the origin.
        scale: (2,). 0 if the score is constant.
        dof: None if S is 1; (1,) if the classes share it; (2,) if each has its own.
        nu: How many points the belief in each centre is worth, (2,); None if the centres are known.
    """

    mean: Array
    gap: Array
    scale: Array
    dof: Array | None
    nu: Array | None = None

    def _given_split(self) -> tuple[Array, Array, Array | None]:
        """Each class's log variance given the classes' shares of one chi-square, (2, node); weights; and its dof."""
        logs = 2 * jnp.log(jnp.where(self.scale == 0, 1, self.scale))[:, None]
        if self.dof is None or len(self.dof) == 1:
            return logs, jnp.ones(1, logs.dtype), None if self.dof is None else self.dof[0]
        growth, weights = beta_nodes(*(self.dof / 2))
        return logs - growth, weights, self.dof.sum()

    def area_moments(self) -> tuple[Array, Array]:
        """The mean and the variance of the AUC, over the centres and S."""
        logs, weights, dof = self._given_split()
        top = jax.lax.stop_gradient(logs.max(0))
        variances = jnp.exp(logs - top[None])
        constant = (self.scale == 0).all()
        of_centres = 0 if self.nu is None else (variances / self.nu[:, None]).sum(0)
        h = self.gap * jnp.exp(-top / 2) * jax.lax.rsqrt(variances.sum(0) + of_centres)
        falling = jnp.where(self.gap > 0, -h, h)  # the small tail keeps its digits
        tails = ndtr(falling) if dof is None else t_cdf(falling, dof)
        tail = (weights * tails).sum()
        within = jnp.zeros_like(h)
        if self.nu is not None:
            within += location_variance(
                h, variances.sum(0) / of_centres, None if dof is None else jnp.full_like(h, dof)
            )
            within += 0 if dof is None else jax.vmap(scale_covariance, (0, None))(h[:, None], dof).ravel()
        variance = (weights * (within + (tails - tail) ** 2)).sum()
        mean = jnp.where(self.gap > 0, 1 - tail, tail)
        return jnp.where(constant, 0.5 + 0 * mean, mean), jnp.where(constant, 0 * variance, variance)


@singledispatch
def projected(population: Population, classifier: Classifier) -> Projection | None:
    """Shortcut: the law of the discriminant, if it is linear and the classes are Gaussian or multivariate t."""
    return None


@projected.register
def _(population: EllipticalPopulation, classifier: Classifier) -> Projection | None:
    plane = decision_region(classifier)
    if not (isinstance(plane, Quadric) and plane.A is None):
        return None
    size = jax.lax.stop_gradient(abs(plane.a).max())
    size = jnp.where(size == 0, 1, size)
    variance = linalg.square_norm(population.factor.transpose_times(plane.a[None] / size))
    ok = (plane.a == 0).all() | ((variance > linalg.least_square(population.dtype)) & (variance < np.inf)).all()
    scale = size * jnp.sqrt(jnp.where(variance == 0, 1, variance)) * (variance != 0).astype(size.dtype)
    mean = ((population.mean - plane.origin[None]) * plane.a[None]).sum(1) + plane.b
    gap = poison(((population.mean[1] - population.mean[0]) * plane.a).sum(), ok & ~jnp.isnan(plane.b))
    dof = None if population.degrees is None else jnp.broadcast_to(population.degrees, 2)
    return Projection(poison(mean, ok), gap, jnp.broadcast_to(scale, 2), dof)


@projected.register
def _(population: TransformedPopulation, classifier: Classifier) -> Projection | None:
    undo = population.bijector.reversed()
    return None if undo is None else projected(population.base, TransformedClassifier(classifier, undo))
