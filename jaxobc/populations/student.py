"""Student populations: the effective populations of Gaussian models with unknown covariance."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Population
from jaxobc.base.regions import Region
from jaxobc.base.types import Tensor, pytree
from jaxobc.numerics import linalg, regions, student
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.factors import Factor
from jaxobc.numerics.gamma import gamma_noise, log_gamma
from jaxobc.numerics.noise import Normal
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.located import LocatedPopulation
from jaxobc.populations.mixture import mixture


@jax.custom_jvp
def _log_kernel(u: Tensor, dof: Tensor) -> Tensor:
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


@_log_kernel.defjvp
def _log_kernel_jvp(primals: Any, tangents: Any) -> tuple[Tensor, Tensor]:
    """Without the guards against overflow, whose own derivatives would cost more than the kernel's."""
    (u, dof), (du, d_dof) = primals, tangents
    value = tx.stored(_log_kernel(u, dof))
    reciprocal = tx.stored(tx.exp(-value / 2) / tx.sqrt(dof))  # of the root of dof + |u|**2
    v = u * reciprocal[..., None]
    return value, ((v * (2 * reciprocal)[..., None]) * du).sum(-1) - tx.stored(linalg.square_norm(v)) * (d_dof / dof)


def _studentised(dof: Array, noise: Any) -> Tensor:
    """Normal draws over sqrt(chi-square / dof), capped where a tiny dof would overflow the features."""
    cap = 0.6 * math.log(jnp.finfo(dof.dtype).max)
    log_radius = -log_gamma(dof / 2, noise["radius"]) / 2
    return noise["normal"] * tx.exp(tx.where(log_radius > cap, cap, log_radius))  # minimum has a slower gradient


@pytree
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

    def _peak_and_power(self, observed: Tensor | None) -> tuple[Tensor, Tensor]:
        """The log density is peak - power log(1 + distance**2 / dof)."""
        log_det, dimension = self.volume(observed)
        return tx.together(student.log_normaliser, self.dof, dimension) - log_det, (self.dof + dimension) / 2

    def log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        peak, power = self._peak_and_power(observed)
        return peak - power * _log_kernel(self.whiten(x[None] - self.mean, observed), self.dof)

    def relative_log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        if not self.factor.shared:
            return self.log_density(x, observed)
        peak, power = self._peak_and_power(observed)
        gaps, nearest, scale = self.distance_gaps(x, observed)
        ratio = gaps / (self.dof * scale * scale + nearest)  # near -1 only for a class of probability 0
        return (peak - peak[0]) - power * tx.log1p(tx.maximum(ratio, -0.999))

    def noise(self) -> Any:
        return {"normal": Normal((self.features,)), "radius": gamma_noise()}

    def standard_point(self, y: Array, noise: Any) -> Tensor:
        return _studentised(tx.take(self.dof, y), noise)

    def standard_cdf(self, t: Tensor) -> Tensor:
        return tx.apply(student.t_cdf, t, self.dof)

    def boundary(self, threshold: Array) -> Region | None:
        peak, power = self._peak_and_power(None)
        level = threshold + (peak[1] - peak[0])
        if self.factor.shared:
            exponent = level / power[0]
            return self.distance_quadric(jnp.exp(exponent), self.dof[0] * jnp.expm1(exponent))
        if self.features > 1:
            return None
        widths = self.factor.diagonal(1)[:, 0] * tx.sqrt(self.dof)
        return regions.student_crossings(level, *tx.pack((self.mean[:, 0], widths, power)))


@pytree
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

    def log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        log_det, dimension = self.volume(observed)
        kernel = _log_kernel(self.whiten(x[None] - self.mean, observed)[..., None], self.dof[:, None]).sum(-1)
        return dimension * tx.together(student.log_normaliser, self.dof, 1) - log_det - (self.dof + 1) / 2 * kernel

    def noise(self) -> Any:
        return {"normal": Normal((self.features,)), "radius": gamma_noise(self.features)}

    def standard_point(self, y: Array, noise: Any) -> Tensor:
        return _studentised(tx.take(self.dof, y), noise)

    def select(self, features: Array) -> LocatedPopulation:
        kept = super().select(features)
        return kept if len(features) > 1 else StudentPopulation(kept.c, kept.mean, kept.factor, self.dof)

    def smoothing_noise(self) -> Any:
        return gamma_noise(self.features)

    def smoothed(self, noise: Any) -> Population:
        """Given each feature's chi-square draw, the classes are Gaussian."""

        def gaussian(radius: Any) -> Population:
            radius = jax.tree.map(lambda draws: draws[None], radius)
            scales = _studentised(self.dof[:, None], {"normal": self.factor.diagonal(self.features), "radius": radius})
            return GaussianPopulation(self.c, self.mean, Factor(scales, full=False))

        members = jax.vmap(gaussian, -1)(noise)
        return mixture(members, jnp.full(len(members.c), 1 / len(members.c), self.dtype))
