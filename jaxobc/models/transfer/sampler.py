"""Independent weighted draws of the target's whitened precision in the joint Wishart model.

Write the two precisions as X^T X and W^T W, for kappa by D matrices X = O T and W = E B, where O and E have
orthonormal columns and T and B are upper triangles. Without the coupling, T and B are Bartlett factors with kappa_t
and kappa_s degrees of freedom, and O is uniform. The coupling multiplies their density by exp(sum_j rho_j x_j . w_j),
whose mean is the 2F1. E is taken to be the first D axes. The proposal has three steps, and is exact where rho is 0:

1. B. Its diagonal is chi, matched to the peak and the curvature of its marginal. An entry above it is drawn jointly
   with the one coordinate of O that it trades off against.
2. O, by Gram-Schmidt on a Gaussian matrix about W diag(rho / sqrt(q)). Here the target's rows, which weigh X by
   det(T)**n_t, are replaced by a tangent, under which column j has the precision q_j.
3. T given B and O. Above the diagonal that is exactly Gaussian; on it, chi is matched again.

Gram-Schmidt's own triangle is thrown away. Its density is divided out as if step 3 had drawn it, which keeps the
weights unbiased. Keeping it as T would spread them ever wider as the target's rows grow.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.random.gamma import gamma_noise, log_gamma
from jaxobc.numerics.random.noise import Normal


def sampler_noise(side: int) -> dict[str, Any]:
    """The noise behind one draw."""
    return {"chi": gamma_noise(3, side), "normal": Normal((3, side, side))}


def _log_chi(dof: Array, log_ratio: Array) -> Array:
    """The log density of log(chi-square / dof), in a form that does not cancel at a large dof."""
    a = dof / 2
    stirling = jnp.log(a / (2 * math.pi)) / 2 - (1 / 12 - (1 / 360 - 1 / (1260 * a * a)) / (a * a)) / a
    peak = jnp.where(a > 16, stirling, a * (jnp.log(a) - 1) - jax.lax.lgamma(a))
    return peak - a * (jnp.expm1(log_ratio) - log_ratio)


def _matched(dof: Array, tilt: Array) -> tuple[Array, Array]:
    """The dof and the mean square of the chi that is most like chi(dof) tilted by exp(tilt t)."""
    peak = (tilt + jnp.sqrt(tilt * tilt + 4 * dof)) / 2
    return (dof + peak * peak) / 2, peak * peak


def _log_tilted_over_matched(dof: Array, tilt: Array, t: Array) -> Array:
    own, mean = _matched(dof, tilt)
    return _log_chi(dof, jnp.log(t * t / dof)) + tilt * t - _log_chi(own, jnp.log(t * t / mean))


def _tangent(dof: Array, rows: Array, offset: Array) -> Array:
    """q for a Gaussian column of `dof` free coordinates, whose mean has the square length `offset`."""
    gap = dof - offset
    root = jnp.sqrt(gap * gap + 4 * (dof + rows) * offset)
    return jnp.where(gap > 0, (gap + root) / (2 * (dof + rows)), 2 * offset / jnp.where(gap > 0, 1, root - gap))


class Proposal(NamedTuple):
    """What all the draws of one covariance share. Vectors are over columns, and matrices at [i, j] for i < j."""

    rho: Array
    dof: Array  # kappa - j
    target_rows: Array
    source_dof: Array
    pivot_dof: Array  # of B's diagonal, with the mean square `pivot_mean`
    pivot_mean: Array
    noise_precision: Array  # of coordinate j in the Gaussian's column i
    slope: Array  # of B[i, j] on that coordinate
    precision: Array  # of B[i, j] given it

    @staticmethod
    def of(source_kappa: Array, target_kappa: Array, kappa: Array, rho: Array) -> "Proposal":
        """For a falling rho, which leaves the later columns least to say about the earlier ones."""
        xi = rho * rho
        dof = kappa - jnp.arange(len(rho), dtype=rho.dtype)
        rows = target_kappa - kappa
        source_dof = dof + (source_kappa - kappa)
        total = dof + rows
        rest = (1 - rho) * (1 + rho)
        # At the joint peak, q is xi plus the positive root of total e**2 + linear e - constant.
        linear = xi * (total + source_dof) - dof
        constant = xi * source_dof * rest
        root = jnp.sqrt(linear * linear + 4 * total * constant)
        excess = jnp.where(
            linear < 0, (root - linear) / (2 * total), 2 * constant / jnp.where(linear < 0, 1, root + linear)
        )
        q = xi + excess
        kept = excess / q
        pull = xi * (1 / q - 1)
        mean = source_dof / kept
        offset = xi * mean
        pivot_dof = source_dof + (offset / q) ** 2 * (1 - q) / (2 * total * q + offset - dof)
        length = (dof + offset / q)[:, None]
        aligned = (xi / q * mean)[:, None] / length  # the square cosine between the ith columns of O and E
        precision = kept[None] + pull[None] * aligned
        lean = rho * jnp.sqrt(mean / q)
        slope = -(pull * jnp.sqrt(mean))[None] * lean[:, None] / (length * precision)
        noise_precision = 1 + (pull * source_dof)[None] / (precision * length)
        return Proposal(rho, dof, rows, source_dof, pivot_dof, mean, noise_precision, slope, precision)

    def draw(self, noise: Any) -> tuple[Array, Array]:
        """T^T and its log weight. The weights' mean is the 2F1."""
        side = len(self.rho)
        pairs, first, second = noise["normal"]
        chis = [{name: each[place] for name, each in noise["chi"].items()} for place in range(3)]

        log_ratio = log_gamma(self.pivot_dof / 2, chis[0])
        squares = self.pivot_mean * jnp.exp(log_ratio)
        tilted = jnp.triu(pairs, 1) / jnp.sqrt(self.noise_precision)
        above = jnp.triu(pairs.T / jnp.sqrt(self.precision) + self.slope * tilted, 1)
        gaussians = pairs**2 + pairs.T**2 - tilted**2 - above**2 - jnp.log(self.noise_precision * self.precision)
        pivots = _log_chi(self.source_dof, jnp.log(squares / self.source_dof)) - _log_chi(self.pivot_dof, log_ratio)
        means = (above + jnp.diag(jnp.sqrt(squares))) * self.rho[None]

        q = _tangent(self.dof, self.target_rows, self.rho**2 * squares)
        top = means / jnp.sqrt(q)[None] + tilted.T + jnp.triu(first)
        spare = self.dof - side  # the other kappa - D rows stand in by their Bartlett factor
        bottom = jnp.tril(first, -1) + jnp.diag(jnp.sqrt(spare) * jnp.exp(log_gamma(spare / 2, chis[1]) / 2))
        discarded = linalg.cholesky(linalg.matmul(top.T, top) + linalg.matmul(bottom, bottom.T))
        along = dense.solve_lower(False, discarded, linalg.matmul(top.T, means))  # O^T W diag(rho)

        tilt = jnp.diagonal(along)
        early = jnp.triu(along, 1)
        dof = self.dof + self.target_rows
        own, mean = _matched(dof, tilt)
        diagonal = jnp.sqrt(mean) * jnp.exp(log_gamma(own / 2, chis[2]) / 2)
        columns = (
            _log_tilted_over_matched(dof, tilt, diagonal)
            - _log_tilted_over_matched(self.dof, tilt / jnp.sqrt(q), jnp.diagonal(discarded))
            + ((early * early).sum(0) * (1 - 1 / q) + (means * means).sum(0) / q) / 2
        )
        lower = early.T + jnp.tril(second, -1) + jnp.diag(diagonal)
        return lower, jnp.triu(gaussians, 1).sum() / 2 + (pivots + columns).sum()
