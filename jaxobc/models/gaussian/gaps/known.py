"""A Gaussian model of known covariance in which the belief in each mean has a precision matrix of its own."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.fields import field
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.compiler.calls import jit
from jaxobc.models.class_probabilities import ConjugateModel, check_class_prior
from jaxobc.models.gaussian.conjugate import NormalInverseWishart
from jaxobc.models.gaussian.gaps.masks import mask_of, refuse_improper, restricted
from jaxobc.numerics import linalg
from jaxobc.numerics.columns import observed_means
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.noise import Normal
from jaxobc.numerics.sums import sum_over_rows
from jaxobc.populations.gaussian import GaussianPopulation


def _root(matrices: Array) -> Array:
    return linalg.cholesky(linalg.symmetrise(matrices))


def _half_log_det(lower: Array) -> Array:
    return jnp.log(linalg.diagonal(lower)).sum(-1)


class KnownCovarianceModel(ConjugateModel):
    """A Gaussian model of known covariance after rows with gaps.

    Attributes:
        m: Expected class means, (K, D).
        precision: The inverse covariance of the belief in each class's mean, (K, D, D). Where nothing is known of a
            feature, its row is 0.
        Sigma: The known covariances: (K, D, D), or (1, D, D) if shared.
    """

    m: Array
    precision: Array = field(constraint="positive_definite")
    Sigma: Array = field(constraint="positive_definite")

    reads = ("observed",)

    @property
    def space(self) -> Space:
        return Space(self.m.shape[-1:])

    def informed(self) -> Array:
        """Whether anything is known of each mean, (K, D)."""
        return linalg.diagonal(self.precision) != 0

    def precision_root(self) -> Array:
        return _root(restricted(self.precision, self.informed()))

    def _over_rows(self, sample: Sample, centre: Array) -> tuple[Array, Array, Array]:
        """With means at `centre`: the rows' information and score by class, and their log likelihood."""

        def totals(X: Array, y: Array, weights: Array, seen: Array) -> tuple[Array, Array, Array]:
            lower = _root(restricted(self.Sigma[jnp.minimum(y, len(self.Sigma) - 1)], seen))
            inverse = jnp.where(seen[:, None], linalg.inverse_lower(lower), 0)
            u = linalg.matvec(inverse, X - centre[y])
            own = dataclasses.replace(sample, y=y, weights=weights)
            constant = seen.sum(1, dtype=u.dtype) * math.log(2 * math.pi)
            return (
                dense.einsum("kn,nij->kij", own.class_weights(), linalg.matmul(inverse.mT, inverse)),
                dense.einsum("kn,ni->ki", own.class_weights(), linalg.matvec(inverse.mT, u)),
                -(weights * ((linalg.square_norm(u) + constant) / 2 + _half_log_det(lower))).sum(),
            )

        return sum_over_rows(totals, sample.X, sample.y, sample.weights, mask_of(sample), width=self.Sigma[0].size)

    def update(self, sample: Sample, key: Array | None = None) -> Self:
        means, count = observed_means(sample.X, sample.class_weights(), mask_of(sample))
        centre = jax.lax.stop_gradient(jnp.where(count > 0, means, self.m))
        information, score, _ = self._over_rows(sample, centre)
        posterior = dataclasses.replace(self, precision=self.precision + linalg.symmetrise(information))
        lower = posterior.precision_root()
        gradient = score + linalg.matvec(self.precision, self.m - centre)
        m = centre + linalg.solve_lower(lower, linalg.solve_lower(lower, gradient), transpose=True)
        return dataclasses.replace(posterior, m=m).with_counts(sample.class_weights().sum(1), sample.sampling)

    def mean_covariance(self) -> Array:
        inverse = linalg.inverse_lower(self.precision_root())
        return linalg.matmul(inverse.mT, inverse)

    def population(self, c: Array, mean: Array, covariance: Array) -> GaussianPopulation:
        lower = _root(covariance)
        proper = self.informed().all(1) & linalg.is_definite(covariance, lower)
        c, mean = self.nan_if_improper(c, mean, proper)
        return GaussianPopulation(c, mean, Factor(lower))

    def effective(self) -> GaussianPopulation:
        return self.population(self.expected_c(), self.m, self.Sigma + self.mean_covariance())

    def declared_noise(self) -> Any:
        return {"c": self.c_noise(), "mean": Normal(self.m.shape)}

    def sample_from(self, noise: Any) -> GaussianPopulation:
        mean = self.m + linalg.solve_lower(self.precision_root(), noise["mean"], transpose=True)
        return self.population(self.draw_c(noise["c"]), mean, self.Sigma)

    def log_evidence(self, sample: Sample) -> Array:
        """Likelihood times prior over posterior, at the posterior's mean."""
        posterior = self.update(sample.with_sampling("stratified"))
        lower = self.precision_root()
        moved = linalg.square_norm(linalg.matvec(lower.mT, posterior.m - self.m)) / 2
        ratio = _half_log_det(lower) - _half_log_det(posterior.precision_root()) - moved
        labels = self.log_label_evidence(sample.class_weights().sum(1), sample.sampling)
        return poison(self._over_rows(sample, posterior.m)[2] + ratio.sum() + labels, self.informed().all())

    def marginal(self, features: Array) -> Self:
        inverse = linalg.inverse_lower(_root(self.mean_covariance()[:, features][..., features]))
        precision = jnp.where(self.informed()[:, features, None], linalg.matmul(inverse.mT, inverse), 0)
        Sigma = self.Sigma[:, features][..., features]
        return dataclasses.replace(self, m=self.m[:, features], precision=precision, Sigma=Sigma)

    def expected_population(self) -> GaussianPopulation:
        return self.population(self.expected_c(), self.m, self.Sigma)

    def has_independent_classes(self) -> bool:
        return True

    def diagnose(self) -> None:
        _check_proper(self)

    def diagnose_sample(self, sample: Sample) -> None:
        _check_proper(self, every_class=True)


@jit()
def as_known(model: NormalInverseWishart) -> KnownCovarianceModel:
    """The same belief, for a model of known covariance."""
    Sigma = model.grouped(model.Sigma)
    inverse = linalg.inverse_lower(_root(Sigma))
    precision = model.nu[:, None, None] * linalg.matmul(inverse.mT, inverse)
    return KnownCovarianceModel(model.c, model.alpha, model.m, precision, Sigma)


def _check_proper(model: KnownCovarianceModel, every_class: bool = False) -> None:
    check_class_prior(model)
    informed, possible = jax.device_get((model.informed(), model.expected_c() > 0))
    refuse_improper(informed, possible | every_class, "nu is 0 and no value has been seen")
