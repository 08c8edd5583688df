"""Student populations, which are also the effective populations of Gaussian models with unknown covariance."""

import math
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_class_probabilities, for_each_class
from jaxobc.base.frames import in_label_order
from jaxobc.base.types import Data
from jaxobc.numerics.linalg.factors import of_class
from jaxobc.numerics.random.gamma import gamma_noise, log_gamma
from jaxobc.numerics.random.noise import Position
from jaxobc.numerics.special import student
from jaxobc.numerics.special.student import log_kernel
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.populations.located import LocatedPopulation
from jaxobc.populations.scales import as_location_scale


def studentised(dof: Array, noise: Any) -> Array:
    """Normal draws over sqrt(chi-square / dof), capped where a tiny dof would overflow the features."""
    cap = 0.6 * math.log(jnp.finfo(dof.dtype).max)
    log_radius = -log_gamma(dof / 2, noise["radius"]) / 2
    return noise["normal"] * jnp.exp(jnp.where(log_radius > cap, cap, log_radius))  # minimum has a slower gradient


class StudentPopulation(EllipticalPopulation):
    """Multivariate t classes with probabilities `c`, centres `mean`, scale matrices `scale` and `dof`.

    Attributes:
        dof: Degrees of freedom, (K,), or (1,) when the covariance is shared.
    """

    dof: Array

    @property
    def scale(self) -> Array:
        """The scale matrices, (K, D, D)."""
        return self.scale_matrices()

    @property
    def degrees(self) -> Array:
        return self.dof

    def peak_and_power(self, observed: Array | None) -> tuple[Array, Array]:
        """The log density is peak - power log(1 + distance**2 / dof)."""
        log_det, dimension = self.volume(observed)
        return student.log_normaliser(self.dof, dimension) - log_det, (self.dof + dimension) / 2

    def standard_point(self, y: Array, noise: Any) -> Array:
        return studentised(of_class(self.dof, y), noise)

    def standard_cdf(self, t: Array) -> Array:
        return student.t_cdf(t, self.dof)

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        peak, power = self.peak_and_power(observed)
        return peak - power * log_kernel(self.whiten(x[None] - self.mean, observed), self.dof)

    def relative_log_density(self, x: Array, observed: Array | None = None) -> Array:
        if not self.factor.shared:
            return self.log_density(x, observed)
        peak, power = self.peak_and_power(observed)
        gaps, nearest, scale = self.distance_gaps(x, observed)
        ratio = gaps / (self.dof * scale * scale + nearest)  # near -1 only for a class of probability 0
        return (peak - peak[0]) - power * jnp.log1p(jnp.maximum(ratio, -0.999))

    def declared_noise(self) -> Any:
        return {"normal": Position((self.features,)), "radius": gamma_noise()}


class IndependentStudentPopulation(LocatedPopulation):
    """Classes whose features are independent t variables: the diagonal model's effective population.

    Attributes:
        dof: Degrees of freedom, (K,), or (1,) when the covariance is shared.
    """

    dof: Array

    @property
    def scale(self) -> Array:
        """The diagonal matrices of squared scales, (K, D, D)."""
        return self.scale_matrices()

    @property
    def feature_dof(self) -> Array:
        """The degrees of freedom, with an axis for the features."""
        return self.dof[:, None]

    def standard_point(self, y: Array, noise: Any) -> Array:
        return studentised(of_class(self.dof, y), noise)

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        log_det, dimension = self.volume(observed)
        kernel = log_kernel(self.whiten(x[None] - self.mean, observed)[..., None], self.dof[:, None]).sum(-1)
        return dimension * student.log_normaliser(self.dof, 1) - log_det - (self.dof + 1) / 2 * kernel

    def declared_noise(self) -> Any:
        return {"normal": Position((self.features,)), "radius": gamma_noise(self.features)}

    def marginal(self, features: Array) -> LocatedPopulation:
        kept = super().marginal(features)
        return kept if len(features) > 1 else StudentPopulation(kept.c, kept.mean, kept.factor, self.dof)

    def project(self, A: Array) -> NoReturn:
        raise ValueError(
            "The effective population of a diagonal model has independent t features, whose sums have no density in "
            "closed form, so it has no exact projection. Use a general or spherical covariance, or marginal to keep "
            "some features."
        )


class UnevenStudentPopulation(IndependentStudentPopulation):
    """The same with degrees of freedom for each feature, (K, D) or (1, D): the diagonal model's after gaps."""

    @property
    def feature_dof(self) -> Array:
        return self.dof

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        kernel = log_kernel(self.whiten(x[None] - self.mean, observed)[..., None], self.dof)
        terms = student.log_normaliser(self.dof, 1) - (self.dof + 1) / 2 * kernel
        return (terms if observed is None else jnp.where(observed[None], terms, 0.0)).sum(-1) - self.volume(observed)[0]

    def marginal(self, features: Array) -> LocatedPopulation:
        kept = super().marginal(features)
        dof = self.dof[:, features]
        if len(features) > 1:
            return UnevenStudentPopulation(kept.c, kept.mean, kept.factor, dof)
        return StudentPopulation(kept.c, kept.mean, kept.factor, jnp.broadcast_to(dof[:, 0], kept.classes))


def student_population(*, c: Data = None, mean: Data, scale: Data, dof: Data) -> StudentPopulation:
    """A population of heavy-tailed classes, each a multivariate t.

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
    centres, factor = as_location_scale(mean, "scale", scale, dtype)
    dof = checks.numbers("dof", in_label_order(dof))
    classes = len(centres)
    groups = 1 if factor.shared and dof.ndim == 0 else classes  # a shared factor promises one shape for all classes
    dof = for_each_class("dof", dof, groups)
    ok = checks.finite("dof", dof, dtype) & checks.require(dof > 0, "dof must be positive.")
    factor = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (groups, *leaf.shape[1:])), factor)
    return StudentPopulation(as_class_probabilities(c, classes, dtype), centres, factor, checks.cast(dof, dtype, ok))
