"""The log rates behind one row of Poisson-lognormal counts, and a Student t proposal at their conditional mode.

Log rates are held as offsets from log((x + 1/2) / exposure), so that counts in the millions keep their digits.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.batching import each_of, for_batch, varying_as
from jaxobc.numerics import extremes, linalg
from jaxobc.numerics.random.gamma import gamma_noise, log_gamma
from jaxobc.numerics.random.noise import Normal
from jaxobc.numerics.special.counts import log_poisson

_DOF = 8
_STEPS = 8  # of Newton's search for the mode. The proposal is valid even if they fall short


def proposal_noise(features: int) -> dict[str, Any]:
    return {"normal": Normal((features,)), "chi": gamma_noise()}


def standard_draw(noise: dict[str, Any]) -> Array:
    """One standard Student t vector."""
    return noise["normal"] * jnp.exp(-log_gamma(jnp.asarray(_DOF / 2, noise["normal"].dtype), noise["chi"]) / 2)


class Latent(NamedTuple):
    """The joint density of a row's counts and log rates, as a function of the offsets.

    Attributes:
        x: The counts, (D,); 0 where they are hidden.
        pivot: The mean counts at an offset of 0; 0 where they are hidden.
        start: The log rates there, less their mean.
        whitener: The inverse of the covariance's lower factor.
    """

    x: Array
    pivot: Array
    start: Array
    whitener: Array

    @staticmethod
    def of(x: Array, exposure: Array, observed: Array | None, mean: Array, whitener: Array) -> "Latent":
        seen = jnp.ones(x.shape, bool) if observed is None else observed
        x = jnp.where(seen, x, 0)
        start = jnp.where(seen, jnp.log((x + 0.5) / exposure) - mean, 0)
        return Latent(x, jnp.where(seen, x + 0.5, 0), start, whitener)

    def proposal(self) -> tuple[Array, Array]:
        """The mode and the lower factor of the curvature there. They depend on the counts, and on no earlier draw."""
        precision = linalg.matmul(self.whitener.T, self.whitener)

        def newton(state: tuple[Array, Array], unused: None) -> tuple[tuple[Array, Array], None]:
            offset, _ = state
            excess = self.pivot * jnp.expm1(offset)
            root = linalg.cholesky(precision + linalg.diagonal_matrix(self.pivot + excess))
            slope = (self.x - self.pivot) - excess - linalg.matvec(precision, self.start + offset)
            step = linalg.solve_lower(root, linalg.solve_lower(root, slope), transpose=True)
            rise = extremes.lowest(jnp.where(self.pivot > 0, -step, 0))  # an exponential makes a step upwards overshoot
            return (offset + step / jnp.maximum(-rise / 2, 1), root), None

        first = varying_as((jnp.zeros_like(self.x), jnp.zeros_like(precision)), self)
        return jax.lax.scan(for_batch(newton, _STEPS), first, length=_STEPS)[0]

    def log_weight(self, offset: Array, t: Array) -> Array:
        """The log of the density over the proposal's, less `log_scale`, at the offset that t stands for."""
        x, pivot, start, whitener = self
        counts = (x * offset - pivot * jnp.expm1(jnp.minimum(offset, 50))).sum()
        normal = linalg.square_norm(linalg.matvec(whitener, start + offset)) / 2
        return counts - normal + (_DOF + len(self.x)) / 2 * jnp.log1p(linalg.square_norm(t) / _DOF)

    def log_scale(self, root: Array) -> Array:
        """The terms of a log weight that no draw changes."""
        side = len(self.x)
        constant = math.lgamma(_DOF / 2) - math.lgamma((_DOF + side) / 2) + side / 2 * math.log(_DOF / 2)
        volume = jnp.log(jnp.diagonal(self.whitener) / jnp.diagonal(root))
        return (log_poisson(self.x, self.pivot) + volume).sum() + constant

    def proposed(self, mode: Array, root: Array, t: Array) -> tuple[Array, Array]:
        """The offset that a standard draw stands for, and its `log_weight`."""
        offset = mode + linalg.solve_lower(root, t, transpose=True)
        return offset, self.log_weight(offset, t)

    def log_marginal(self, draws: Array) -> Array:
        """log P(x), by importance sampling with these standard draws, (points, D)."""
        mode, root = self.proposal()
        logs = each_of(lambda t: self.proposed(mode, root, t)[1], draws)
        return self.log_scale(root) + jax.nn.logsumexp(logs) - math.log(len(draws))

    def moved(self, offset: Array, t: Array, uniform: Array) -> Array:
        """The offset after one independence Metropolis step."""
        mode, root = self.proposal()
        candidate, log_weight = self.proposed(mode, root, t)
        log_ratio = log_weight - self.log_weight(offset, linalg.matvec(root.T, offset - mode))
        return jnp.where(jnp.log(uniform) < log_ratio, candidate, offset)
