"""What differs between the covariance structures: known, spherical, diagonal and general.

Every argument has a leading axis over the groups of classes that share a covariance. The spherical structure
is given k in place of kappa.
"""

import abc
import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.memory import host_memory
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.linalg.grams import log_pivots
from jaxobc.numerics.random.gamma import bartlett, bartlett_noise, chi, gamma_noise
from jaxobc.numerics.special import log_rising
from jaxobc.numerics.sums import sum_over_sample


def _log_gamma_step(dof: Array, added: Array) -> Array:
    """log Gamma((dof + added) / 2) - log Gamma(dof / 2)."""
    return log_rising(dof / 2, added / 2)


def check_general_fits(shape: tuple[int, ...], width: int) -> None:
    """Refuse full covariances that an update and a factorisation, with their copies, would not fit in memory for."""
    remedy = "Use covariance='diagonal' or 'spherical', or select fewer features with feature_log_odds."
    checks.fits("The full covariances", shape, remedy)
    if (needed := 8 * width * math.prod(shape)) > (memory := host_memory()):
        raise ValueError(
            f"Full covariances need about {needed / 1e9:.0f} GB, but there are {memory / 1e9:.0f}. {remedy}"
        )


class Structure(abc.ABC):
    """An inverse-Wishart-like belief about a covariance on `side` features."""

    full = False

    def __init__(self, side: int) -> None:
        self.side = side

    @property
    def dof_per_point(self) -> int:
        """What one point adds to kappa and to k."""
        return 1

    def dof(self, kappa: Array) -> Array:
        """The effective density's degrees of freedom, k."""
        return kappa

    def stored(self, scatter: Array) -> Array:
        """The part of a scatter that S holds."""
        return scatter

    @abc.abstractmethod
    def root(self, S: Array, usable: Array) -> tuple[Factor, Array]:
        """The factor of S (of its trace, if spherical), or I where not `usable`; and whether S is positive definite."""

    @abc.abstractmethod
    def noise(self, groups: int) -> Any:
        """The noise behind a draw of the covariances."""

    @abc.abstractmethod
    def draw(self, root: Factor, dof: Array, noise: Any) -> Factor:
        """The factors of covariances drawn from the belief."""

    @abc.abstractmethod
    def log_evidence(self, root: Factor, dof: Array, count: Array, scatter: Array) -> Array:
        """The covariance's part of the evidence, for `count` points that add `scatter` to S."""

    @abc.abstractmethod
    def downdated(self, u: Array, v: Array, weight: Array, seen: Any) -> tuple[Array, Array]:
        """Whitened offsets (K, D) after a whitened S loses weight[group] v v^T, and the change in log det root.

        Only the `seen` features count.
        """

    def _shrink(self, loss: Array) -> Array:
        """sqrt(1 - loss), or NaN where what is left is rounding error."""
        return jnp.sqrt(poison(1 - loss, 1 - loss > linalg.pivot_tolerance(self.side, loss.dtype)))


class DiagonalStructure(Structure):
    """Independent inverse-gamma variances. S holds a diagonal."""

    def _scales(self, S: Array) -> Array:
        """Twice the scale of each inverse gamma distribution, (G, variances)."""
        return S

    def root(self, S: Array, usable: Array) -> tuple[Factor, Array]:
        scales = self._scales(S)
        definite = ((scales > linalg.least_square(scales.dtype)) & jnp.isfinite(scales)).all(-1)
        return Factor(jnp.sqrt(jnp.where((usable & definite)[:, None], scales, 1.0)), full=False), definite

    def noise(self, groups: int) -> Any:
        return gamma_noise(groups, self.side)

    def draw(self, root: Factor, dof: Array, noise: Any) -> Factor:
        return Factor(root.root / chi(dof[:, None], noise), full=False)

    def log_evidence(self, root: Factor, dof: Array, count: Array, scatter: Array) -> Array:
        scales = root.root * root.root
        dof = dof[:, None]
        added = self.dof_per_point * count[:, None]
        growth = jnp.log1p(self._scales(self.stored(scatter)) / scales)
        volume = (dof + added) / 2 * growth + added / 2 * (jnp.log(scales) + math.log(math.pi))
        return (_log_gamma_step(dof, added) - volume).sum(-1)

    def downdated(self, u: Array, v: Array, weight: Array, seen: Any) -> tuple[Array, Array]:
        squares = self._scales(self.stored((v * v)[None]))
        shrink = self._shrink(weight[:, None] * squares)
        return u / shrink, jnp.where(seen[None], jnp.log(shrink), 0).sum(-1)


class SphericalStructure(DiagonalStructure):
    """One inverse-gamma variance for all features. S holds the mean of a diagonal."""

    @property
    def dof_per_point(self) -> int:
        return self.side

    def stored(self, scatter: Array) -> Array:
        return scatter.sum(-1) / self.side

    def _scales(self, S: Array) -> Array:
        return S[:, None] * self.side

    def noise(self, groups: int) -> Any:
        return gamma_noise(groups, 1)


class GeneralStructure(Structure):
    """An inverse-Wishart covariance. S holds a matrix."""

    full = True

    def dof(self, kappa: Array) -> Array:
        return kappa - (self.side - 1)

    def _bartlett_dofs(self, dof: Array) -> Array:
        return dof[:, None] + jnp.arange(self.side, dtype=dof.dtype)[None]

    def root(self, S: Array, usable: Array) -> tuple[Factor, Array]:
        S = jnp.where(usable[:, None, None], linalg.symmetrise(S), linalg.identity(S))
        lower = linalg.cholesky(S)
        return Factor(lower), linalg.is_definite(S, lower)

    def noise(self, groups: int) -> Any:
        return bartlett_noise(groups, self.side)

    def draw(self, root: Factor, dof: Array, noise: Any) -> Factor:
        # With rising degrees of freedom A^T A is Wishart, so the inverse's factor is lower triangular too.
        return Factor(linalg.right_divide(root.root, bartlett(self._bartlett_dofs(dof), noise)))

    def log_evidence(self, root: Factor, dof: Array, count: Array, scatter: Array) -> Array:
        growth = linalg.log_det_one_plus(linalg.whitened(root.root, scatter))
        return self.log_evidence_of_growth(growth, root.log_det(self.side, None), dof, count)

    def log_evidence_of_growth(self, growth: Array, log_det_root: Array, dof: Array, count: Array) -> Array:
        """The same, from log det S* - log det S and half of log det S."""
        kappa = dof + (self.side - 1)
        volume = (kappa + count) / 2 * growth + count * (log_det_root + self.side / 2 * math.log(math.pi))
        return _log_gamma_step(self._bartlett_dofs(dof), count[:, None]).sum(-1) - volume

    def downdated(self, u: Array, v: Array, weight: Array, seen: Any) -> tuple[Array, Array]:
        v = jnp.where(seen, v, 0)
        shrink = self._shrink(weight * linalg.square_norm(v))
        along = weight / (shrink * (1 + shrink)) * (u * v[None]).sum(-1)
        return u + along[:, None] * v[None], jnp.log(shrink)


class KnownStructure(GeneralStructure):
    """A known covariance, held in place of S. It has no degrees of freedom."""

    def noise(self, groups: int) -> Any:
        return None

    def draw(self, root: Factor, dof: Array, noise: Any) -> Factor:
        return root

    def log_evidence(self, root: Factor, dof: Array, count: Array, scatter: Array) -> Array:
        log_det_root = root.log_det(self.side, None)
        misfit = linalg.diagonal(linalg.whitened(root.root, scatter)).sum(-1)
        return -count * (log_det_root + self.side / 2 * math.log(2 * math.pi)) - misfit / 2

    def downdated(self, u: Array, v: Array, weight: Array, seen: Any) -> tuple[Array, Array]:
        return u, jnp.zeros_like(weight)


STRUCTURES: dict[str, type[Structure]] = {
    "general": GeneralStructure,
    "diagonal": DiagonalStructure,
    "spherical": SphericalStructure,
    "known": KnownStructure,
}


def growth_from_rows(lower: Array, scatter: Array, sample: Sample, prior: Sample, centre: Array, step: Array) -> Array:
    """log det S* - log det S for each group, from the rows where their scatter is nearly singular.

    Args:
        lower: The factors of S.
        scatter: S* - S, which is the scatter of the `sample` and of the `prior` means about m*.
        centre: With a small `step`, m*.
    """

    def gram_after(inverse: Array) -> Array:
        def of_rows(rows: Sample) -> Array:
            offsets = rows.X - centre[rows.y] - step[rows.y]
            weights = rows.weights[None] if len(lower) == 1 else rows.class_weights()
            columns = jnp.broadcast_to(offsets.T[None], (len(lower), *offsets.T.shape))
            z = linalg.matmul(inverse, dense.solve_lower(False, lower, columns))
            return linalg.matmul(z * weights[:, None], z.mT)

        return sum_over_sample(of_rows, sample, 4 * lower[..., 0].size) + of_rows(prior)

    return log_pivots(linalg.whitened(lower, scatter), gram_after).sum(-1)
