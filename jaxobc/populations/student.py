"""Student populations, which are also the effective populations of Gaussian models with unknown covariance."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_class_probabilities, for_each_class
from jaxobc.base.frames import in_label_order
from jaxobc.base.types import Data, Tensor
from jaxobc.compiler.fusion import apply_packed, materialize
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.random.gamma import gamma_noise, log_gamma
from jaxobc.numerics.random.noise import Position
from jaxobc.numerics.special import student
from jaxobc.populations.densities import relative_log_density
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.populations.located import LocatedPopulation
from jaxobc.populations.marginals import marginalise
from jaxobc.populations.scales import as_location_scale


@jax.custom_jvp
def log_kernel(u: Tensor, dof: Tensor) -> Tensor:
    """log(1 + |u|**2 / dof) along the last axis, where the square may be past the float range."""
    info = jnp.finfo(u.dtype)
    shrink, limit = 2.0 ** -(info.maxexp // 2 + 6), float(info.max) ** 0.9

    def kernel(square: Array, shrunk: Array, inverse: Array) -> Array:
        far = square > limit
        ratio = jnp.where(far, 0, square) * inverse
        total = jnp.where(far, shrunk * inverse, 1 + ratio)
        # One log serves both cases. The last term restores what 1 + ratio rounded away, as log1p would.
        return jnp.log(total) + jnp.where(far, -2 * math.log(shrink), (ratio - (total - 1)) / total)

    # XLA would move a constant factor out of the square, and so overflow it after all.
    shrunk = u * tx.where(dof > 0, shrink, 0.0)[..., None]
    return tx.apply(kernel, linalg.square_norm(u), linalg.square_norm(shrunk), 1 / dof)


@log_kernel.defjvp
def _log_kernel_jvp(primals: Any, tangents: Any) -> tuple[Tensor, Tensor]:
    """Without the guards against overflow, whose own derivatives would cost more than the kernel's."""
    (u, dof), (du, d_dof) = primals, tangents
    value = materialize(log_kernel(u, dof))
    reciprocal = materialize(tx.exp(-value / 2) / tx.sqrt(dof))  # of the root of dof + |u|**2
    v = u * reciprocal[..., None]
    return value, ((v * (2 * reciprocal)[..., None]) * du).sum(-1) - materialize(linalg.square_norm(v)) * (d_dof / dof)


def studentised(dof: Array, noise: Any) -> Tensor:
    """Normal draws over sqrt(chi-square / dof), capped where a tiny dof would overflow the features."""
    cap = 0.6 * math.log(jnp.finfo(dof.dtype).max)
    log_radius = -log_gamma(dof / 2, noise["radius"]) / 2
    return noise["normal"] * tx.exp(tx.where(log_radius > cap, cap, log_radius))  # minimum has a slower gradient


class StudentPopulation(EllipticalPopulation):
    """Multivariate t classes with probabilities `c`, centres `mean`, scale matrices `scale` and `dof`.

    Attributes:
        dof: Degrees of freedom, (K,), or (1,) when the covariance is shared.
    """

    dof: Tensor

    @property
    def scale(self) -> Array:
        """The scale matrices, (K, D, D)."""
        return self.scale_matrices()

    @property
    def degrees(self) -> Tensor:
        return self.dof

    def peak_and_power(self, observed: Tensor | None) -> tuple[Tensor, Tensor]:
        """The log density is peak - power log(1 + distance**2 / dof)."""
        log_det, dimension = self.volume(observed)
        return apply_packed(student.log_normaliser, self.dof, dimension) - log_det, (self.dof + dimension) / 2

    def log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        (peak, power), (each, x) = self.peak_and_power(observed), self.abreast(x, observed)
        return peak - power * tx.in_line(log_kernel(each.whiten(x[None] - each.mean, observed), each.dof))

    def noise(self) -> Any:
        return {"normal": Position((self.features,)), "radius": gamma_noise()}

    def standard_point(self, y: Array, noise: Any) -> Tensor:
        return studentised(tx.take(self.dof, y), noise)

    def standard_cdf(self, t: Tensor) -> Tensor:
        return tx.apply(student.t_cdf, t, self.dof)


class IndependentStudentPopulation(LocatedPopulation):
    """Classes whose features are independent t variables: the diagonal model's effective population.

    Attributes:
        dof: Degrees of freedom, (K,), or (1,) when the covariance is shared.
    """

    dof: Tensor

    @property
    def scale(self) -> Array:
        """The diagonal matrices of squared scales, (K, D, D)."""
        return self.scale_matrices()

    @property
    def feature_dof(self) -> Tensor:
        """The degrees of freedom, with an axis for the features."""
        return self.dof[:, None]

    def log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        log_det, dimension = self.volume(observed)
        kernel = log_kernel(self.whiten(x[None] - self.mean, observed)[..., None], self.dof[:, None]).sum(-1)
        return dimension * apply_packed(student.log_normaliser, self.dof, 1) - log_det - (self.dof + 1) / 2 * kernel

    def noise(self) -> Any:
        return {"normal": Position((self.features,)), "radius": gamma_noise(self.features)}

    def standard_point(self, y: Array, noise: Any) -> Tensor:
        return studentised(tx.take(self.dof, y), noise)


class UnevenStudentPopulation(IndependentStudentPopulation):
    """The same with degrees of freedom for each feature, (K, D) or (1, D): the diagonal model's after gaps."""

    @property
    def feature_dof(self) -> Tensor:
        return self.dof

    def log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        kernel = log_kernel(self.whiten(x[None] - self.mean, observed)[..., None], self.dof)
        terms = apply_packed(student.log_normaliser, self.dof, 1) - (self.dof + 1) / 2 * kernel
        return (terms if observed is None else tx.where(observed[None], terms, 0.0)).sum(-1) - self.volume(observed)[0]


def student_population(*, c: Data = None, mean: Data, scale: Data, dof: Data) -> StudentPopulation:
    """A population of multivariate t classes, whose tails are heavier than a Gaussian's.

    Args:
        c: Class probabilities, (K,). Equal by default.
        mean: Class centres, (K, D).
        scale: The scale matrices, in any form of `gaussian_population`'s `cov`. A class's covariance is
            dof / (dof - 2) times its scale.
        dof: Positive degrees of freedom: a scalar or (K,).

    Raises:
        ValueError: If the shapes disagree, `scale` is not positive definite, or `dof` is not positive.

    Examples:
        >>> cauchy = obc.student_population(mean=[[-1.0], [1.0]], scale=1.0, dof=1)
        >>> print(f"{obc.bayes_error(cauchy).value:.4f}")
        0.2500
    """
    dtype = checks.float_dtype(c, mean, scale, dof)
    (centres, factor), dof = as_location_scale(mean, "scale", scale, dtype), checks.numbers("dof", in_label_order(dof))
    classes = len(centres)
    groups = 1 if factor.shared and dof.ndim == 0 else classes  # a shared factor promises one shape for all classes
    dof = for_each_class("dof", dof, groups)
    ok = checks.finite("dof", dof, dtype) & checks.require(dof > 0, "dof must be positive.")
    factor = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (groups, *leaf.shape[1:])), factor)
    return StudentPopulation(as_class_probabilities(c, classes, dtype), centres, factor, checks.cast(dof, dtype, ok))


@marginalise.register
def _(population: IndependentStudentPopulation, features: Array) -> LocatedPopulation:
    kept = marginalise.dispatch(LocatedPopulation)(population, features)
    return kept if len(features) > 1 else StudentPopulation(kept.c, kept.mean, kept.factor, population.dof)


@marginalise.register
def _(population: UnevenStudentPopulation, features: Array) -> LocatedPopulation:
    kept, dof = marginalise.dispatch(LocatedPopulation)(population, features), population.dof[:, features]
    if len(features) > 1:
        return UnevenStudentPopulation(kept.c, kept.mean, kept.factor, dof)
    return StudentPopulation(kept.c, kept.mean, kept.factor, jnp.broadcast_to(dof[:, 0], kept.classes))


@relative_log_density.register
def _(population: StudentPopulation, x: Tensor, observed: Tensor | None = None) -> Tensor:
    if not population.factor.shared:
        return population.log_density(x, observed)
    peak, power = population.peak_and_power(observed)
    gaps, nearest, scale = population.distance_gaps(x, observed)
    ratio = gaps / (population.dof * scale * scale + nearest)  # near -1 only for a class of probability 0
    return (peak - peak[0]) - power * tx.log1p(tx.maximum(ratio, -0.999))
