"""What the joint Wishart model knows of its two domains (Karbalayghareh, Qian and Dougherty, 2018).

The precisions of the target and the source are the diagonal blocks of a Wishart(kappa, M). M has the diagonal blocks
inverse(S), and the corner alpha S_t**(-1/2) S_s**(-1/2). The posterior is the product of two ordinary ones, whose
prior scales are S / (1 - alpha**2), times a factor that couples them. That factor's mean is 2F1(kappa_s / 2,
kappa_t / 2; kappa / 2; diag(rho**2)), where rho are the singular values of the whitened corner of inverse(M).
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.types import pytree
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.gaussian.statistics import Statistics
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense

_POLAR_STEPS = 10  # scaled Newton steps, which reach float64's precision at any condition number that it can hold


def symmetric_root(S: Array) -> Array:
    """Of a stack of matrices: the Cholesky factor, turned by its own polar factor.

    Eigenvalues would lose the features of small scale, and have no derivative where they repeat.
    """

    def step(_: int, turn: Array) -> Array:
        inverse = dense.inverse(turn).mT
        sizes = (abs(each).max((-2, -1), keepdims=True) for each in jax.lax.stop_gradient((inverse, turn)))
        balance = jnp.sqrt(jnp.divide(*sizes))
        return (turn * balance + inverse / balance) / 2

    lower = linalg.cholesky(S)
    return linalg.matmul(lower, jax.lax.fori_loop(0, _POLAR_STEPS, step, lower).mT)


@pytree
class Domains:
    """Each domain's ordinary posterior, as if the other were not there, and what their priors were.

    Attributes:
        kappa: That of both priors, (groups,).
        target_root: The symmetric roots of the target prior's S, (groups, D, D), or (groups, D) if it is diagonal.
        source_root: Those of the source's.
    """

    target: GaussianModel
    source: GaussianModel
    kappa: Array
    target_root: Array
    source_root: Array

    @staticmethod
    def of(target: GaussianModel, source: GaussianModel) -> "Domains":
        """From the two priors."""
        root: Any = symmetric_root if target.covariance == "general" else jnp.sqrt
        roots = root(jnp.stack([each.grouped(each.S) for each in (target, source)]))
        return Domains(target, source, target.grouped(target.kappa), *roots)

    @property
    def is_diagonal(self) -> bool:
        return self.target.covariance == "diagonal"

    @property
    def kappas(self) -> tuple[Array, Array, Array]:
        """Those of the source's posterior, of the target's, and of their priors, each (groups,)."""
        return self.source.grouped(self.source.kappa), self.target.grouped(self.target.kappa), self.kappa

    def after_target(self, sample: Sample | Statistics) -> Self:
        return dataclasses.replace(self, target=self.target.update(sample))

    def after_source(self, sample: Sample | Statistics) -> Self:
        return dataclasses.replace(self, source=self.source.update(sample))

    def with_drift(self, variance: Array) -> Self:
        return dataclasses.replace(self, target=self.target.with_drift(variance))

    def guard_boundary_gradient(self) -> Self:
        return dataclasses.replace(self, target=self.target.guard_boundary_gradient())

    def marginal(self, features: Array) -> "Domains":
        """Those of some of the features, if S is diagonal."""
        target = self.target.marginal(features)
        source = self.source.marginal(features)
        return Domains(target, source, self.kappa, self.target_root[:, features], self.source_root[:, features])

    def alpha(self, relatedness: Array) -> Array:
        """The relatedness of each group; NaN if it is out of range."""
        return jnp.broadcast_to(poison(relatedness, (relatedness >= 0) & (relatedness < 1)), self.kappa.shape)

    def _scale(self, model: GaussianModel, root: Array, alpha: Array) -> Array:
        odds = alpha * alpha / ((1 - alpha) * (1 + alpha))
        S = root * root if self.is_diagonal else linalg.symmetrise(linalg.matmul(root, root.mT))
        return model.grouped(model.S) + odds[(..., *(None,) * (S.ndim - 1))] * S

    def uncoupled(self, relatedness: Array) -> GaussianModel:
        """The target's ordinary factor of the posterior."""
        S = self._scale(self.target, self.target_root, self.alpha(relatedness))
        return dataclasses.replace(self.target, S=self.target.ungrouped(S))

    def coupling(self, relatedness: Array) -> tuple[Array, Array]:
        """rho, (groups, D); and R, such that R^T Lambda_t R is the precision whose jth feature is coupled by rho[j].

        R is a diagonal if S is. Otherwise rho falls, and only its derivative is right.
        """
        alpha = self.alpha(relatedness)
        gain = (alpha / ((1 - alpha) * (1 + alpha)))[:, None]
        target = self._scale(self.target, self.target_root, alpha)
        source = self._scale(self.source, self.source_root, alpha)
        if self.is_diagonal:
            rho = gain * (self.target_root / jnp.sqrt(target)) * (self.source_root / jnp.sqrt(source))
            return _below_one(rho), jnp.sqrt(target)
        target, source = linalg.cholesky(jnp.stack([target, source]))
        corner = linalg.matmul(
            dense.solve_lower(False, source, self.source_root), dense.solve_lower(False, target, self.target_root).mT
        )
        vectors = dense.eigh(linalg.matmul(corner.mT, corner))[1][..., ::-1]
        # The draws turn with the vectors, whose signs would otherwise depend on the algorithm that a batch chose.
        largest = jnp.take_along_axis(vectors, abs(vectors).argmax(-2, keepdims=True), -2)
        vectors = jnp.where(largest < 0, -vectors, vectors)
        rho = gain * jnp.sqrt(linalg.square_norm(linalg.matmul(corner, vectors).mT))
        return _below_one(rho), linalg.matmul(target, vectors)


def _below_one(rho: Array) -> Array:
    """Rounding may carry it past."""
    most = 1 - jnp.finfo(rho.dtype).eps
    return jnp.where(rho > most, most, rho)
