"""The contour integral for the probability that a quadratic form in a normal or Student t vector is positive.

Write ``z = x / sqrt(w)`` with ``x`` standard normal and ``w = chi2_k / k``. In the eigenbasis of ``A``,
``w`` times the form has the moment generating function

    M(s) = prod_j (1 - 2 s l_j)^(-1/2) (1 - 2 G / k)^(-k/2),   G = s c + sum_j 2 s^2 b_j^2 / (1 - 2 s l_j),

whose last factor is ``exp(G)`` for the normal. Its singularities are all real, so the inversion integral may leave the
real axis at any ``s0 > 0`` short of them, along any ray ``s = s0 + r exp(i t)`` on which ``M`` dies out:
``P(positive) = integral Im(M(s) (s - s0) / s) dlog(r) / pi``. From the saddle point of ``M(s) / s`` nothing cancels,
so a tail keeps its relative accuracy. Tilting the ray off the vertical turns oscillation into decay. A coarse probe
finds the side on which ``M`` dies first, and where; the trapezoid rule in ``log(r)`` spends all its nodes below that.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.fusion import materialize
from jaxobc.numerics.linalg import dense, sum_leading
from jaxobc.numerics.special import pairs
from jaxobc.numerics.special.pairs import Pair


class _Rule(NamedTuple):
    nodes: int  # Set by the hardest forms: perfect squares (normal), many tiny equal eigenvalues (Student).
    dead: float  # The log|M| below which the rest of the ray is negligible.
    reach: float  # The largest log(r). Student |M| can fall as slowly as r^(-k/2); float32 overflows at 88.


_RULES = {  # By (bits, is Student).
    (32, False): _Rule(80, -14.0, 50.0),
    (32, True): _Rule(144, -14.0, 80.0),
    (64, False): _Rule(192, -22.0, 60.0),
    (64, True): _Rule(256, -22.0, 110.0),
}
_TILT = math.pi / 8  # Midway between pure oscillation (0) and growth of the factor exp(2 s^2 b^2) (pi / 4).
_PROBES = 24  # Per side, spaced quadratically because most forms die within a few units of log(r).
_KNEE = -1.5  # Below this log(r), Im M is nearly linear in r and the nodes thin out double exponentially.
_SEARCH = {32: (-12.0, 32.0, 17), 64: (-12.0, 80.0, 21)}  # The range of log(s0), and the halvings of it.


class Form(NamedTuple):
    """A form in its eigenbasis, by decreasing size of eigenvalue."""

    eigenvalues: Array
    b: Array
    c: Array
    drifts: Array  # Entry n is the constant left after completing the first n squares.
    dof: Array | None
    repeats: int  # Of each eigenvalue: more than 1 for a multiple of I, whose b is then its length.


def diagonalize(A: Array, b: Array, c: Array, dof: Array | None, scale: Array) -> tuple[Form, Array]:
    """The form of ``scale * A`` and its eigenvectors or, if ``A`` is a diagonal, the order of its entries.

    Scaling last lets forms that share ``A`` share its decomposition under ``vmap``.
    """
    repeats = len(b) // len(A)
    if repeats > 1:
        b = jnp.sqrt((b * b).sum(keepdims=True))
    values, vectors = dense.eigh(A) if A.ndim == 2 else (A, None)
    order = jnp.argsort(-jnp.abs(values))
    values = scale * values[order]
    basis = order if vectors is None else vectors[:, order]
    b = b[order] if vectors is None else dense.act(basis.T, b)
    drifts = jnp.cumsum(jnp.append(c, -(b * b) / jnp.where(values == 0, 1, values)))
    return Form(materialize(values), materialize(b), materialize(c), materialize(drifts), dof, repeats), basis


def _completed(form: Form, sizes: Array) -> tuple[Array, Array]:
    """Which squares are completed at each |s|, and the constant that they leave.

    Those with large |s l| are, so that what cancels against c cancels alike at every node.
    """
    reach = sizes[None]
    values = form.eigenvalues[:, None]
    far = reach * abs(values) > 1
    next_far = reach * abs(jnp.pad(values[1:], ((0, 1), (0, 0)))) > 1
    return far, jnp.where(far[0], 0, form.c) + _total(jnp.where(far & ~next_far, form.drifts[1:, None], 0))


def _log_mgf(form: Form, s: Pair) -> tuple[Pair, Pair]:
    """Return ``log M`` and ``log(1 - 2 G / k)`` (zero for the normal) at a vector of points."""
    values = form.eigenvalues[:, None]
    row = Pair(s.real[None], s.imag[None])
    sizes = abs(s.real) + abs(s.imag)
    y = row.scaled(-2 * values)
    far, drift = _completed(form, sizes)
    top = Pair(jnp.where(far, 1 / values, 2 * row.real), jnp.where(far, 0, 2 * row.imag))
    terms = top.times(pairs.reciprocal(Pair(1 + y.real, y.imag))).scaled(form.b[:, None] ** 2)
    g = Pair(drift + _total(terms.real), _total(terms.imag))
    log_det = Pair(*map(_total, pairs.log1p(y))).scaled(form.repeats)
    if form.dof is None:
        log_m = s.times(g)
        log_base = s.scaled(0)
    else:
        v = g.scaled(-2 / form.dof)
        # s v can overflow; above exp(40) the 1 is lost to rounding, so the excess can be taken out of the log.
        excess = jnp.maximum(jnp.log(sizes) + jnp.log(abs(v.real) + abs(v.imag)) - 40, 0)
        shrink = jnp.exp(-excess / 2)
        log_base = pairs.log1p(s.scaled(shrink).times(v.scaled(shrink)))
        log_base = Pair(log_base.real + excess, log_base.imag)
        log_m = log_base.scaled(-form.dof / 2)
    return Pair(log_m.real - log_det.real / 2, log_m.imag - log_det.imag / 2), log_base


def _total(terms: Array) -> Array:
    """Fused with their sum, the terms would make a kernel too large for LLVM to vectorise."""
    return materialize(sum_leading(materialize(terms) if len(terms) > 1 and terms.shape[1:] > (1,) else terms)[0])


def _direction(tilt: Array) -> Pair:
    return Pair(-jnp.sin(tilt), jnp.cos(tilt))


def _slopes(form: Form, s: Array) -> tuple[Array, Array, Array]:
    """At a real s: whether M is finite; s times the slope of log M; and (s / the distance over which M changes)^2."""
    values = form.eigenvalues
    squares = form.b**2
    far, drift = (each[..., 0] for each in _completed(form, s[None]))
    q = 1 / (1 - 2 * s * values)
    g = s * (drift + _total(squares * q * jnp.where(far, 1 / values, 2 * s)))
    g1 = s * (drift + _total(squares * q * jnp.where(far, q / values, 2 * s * (1 + q))))
    g2 = 4 * _total(squares * (s * q) ** 2 * q)
    turns = s * values * q
    inside = 2 * s * values.max() < 1
    if form.dof is not None:  # Heavy tails bring the first singularity nearer than the curvature says.
        base = 1 - 2 * g / form.dof
        inside = inside & (base > 0)
        g1 = g1 / base
        g2 = g2 / base * (1 + 4 / form.dof) + 2 * g1**2 * (1 + 8 / form.dof) / form.dof
    return inside, form.repeats * _total(turns) + g1, 2 * form.repeats * _total(turns**2) + g2


def _saddle(form: Form) -> tuple[Array, Array]:
    """A point just short of the least M(s) / s on the positive axis, and the width of the peak across it."""
    low, high, steps = _SEARCH[jnp.finfo(form.c.dtype).bits]

    def halve(log_s: Array, step: Array) -> tuple[Array, None]:
        inside, slope, _ = _slopes(form, jnp.exp(log_s + step))
        return jnp.where(inside & (slope < 1), log_s + step, log_s), None

    widths = jnp.asarray((high - low) / 2.0 ** np.arange(1, steps + 1), form.c.dtype)
    s = materialize(jnp.exp(jax.lax.scan(halve, varying_as(jnp.full_like(form.c, low), form[:5]), widths)[0]))
    _, slope, curvature = _slopes(form, s)
    return s, materialize(s / (abs(slope - 1) + jnp.sqrt(1 + curvature)))


class Contour(NamedTuple):
    """Nodes s, and what a sum over them needs: P = sum(weights Im(exp(log_m - log_pole)))."""

    s: Pair
    log_m: Pair
    log_base: Pair
    log_pole: Pair  # log(s / (s - s0))
    weights: Array
    vanishes: Array  # P is 0, or its bound M(s0) underflows. The nodes then mean nothing.


def contour_of(form: Form, order: int) -> Contour:
    """For the integral's derivatives of this order."""
    info = jnp.finfo(form.c.dtype)
    values = form.eigenvalues
    nodes, dead, reach = _RULES[info.bits, form.dof is not None]
    saddle, unit = _saddle(form)

    def on_ray(radii: Array, tilt: Array) -> Pair:
        offsets = _direction(tilt).scaled(radii)
        return Pair(saddle + offsets.real, offsets.imag)

    # The first pair of probes is at the saddle itself.
    span = jnp.minimum(reach, math.log(info.max) - 6 - jnp.log(unit)) - 2
    grid = 2 + span * np.repeat(np.r_[0, np.linspace(0, 1, _PROBES) ** 2], 2).astype(info.dtype)
    radii = unit * jnp.exp(grid) * (np.arange(len(grid)) > 1).astype(info.dtype)
    log_m, log_base = _log_mgf(form, on_ray(radii, jnp.asarray(np.tile([_TILT, -_TILT], _PROBES + 1), info.dtype)))
    peak = log_m.real[0]
    level = log_m.real - log_m.real[0]
    if order:  # Each derivative brings up to one more power of r, so these integrands last longer.
        nodes *= 1 + order
        damping = jnp.minimum(log_base.real - log_base.real[0], jnp.log1p(radii * jnp.abs(values[-1])))
        level += order * jnp.maximum(grid - damping, 0)
    level = level[2:].reshape(_PROBES, 2)
    first = jnp.argmax((level.min(1) < dead) | (jnp.arange(_PROBES) == _PROBES - 1))
    tilt = jnp.where(level[first, 0] < level[first, 1], _TILT, -_TILT).astype(info.dtype)
    # What never dies is a slow power law, whose imaginary part is smallest on the vertical.
    tilt = jnp.where(level[first].min() < dead, tilt, 0)

    start = -math.log(-dead)  # Maps to a log(r) below `dead`; the integrand is of order r there.
    step = (grid[2::2][first] - _KNEE - start) / (nodes - 1)
    t = start + step * jnp.arange(nodes, dtype=info.dtype)
    radii = unit * jnp.exp(_KNEE + t - jnp.exp(-t))
    s = on_ray(radii, tilt)
    direction = _direction(tilt)
    log_pole = pairs.log1p(Pair(direction.real, -direction.imag).scaled(saddle / radii))
    never_positive = ((values < 0) | ((values == 0) & (form.b == 0))).all() & (form.drifts[-1] <= 0)
    vanishes = never_positive | (peak < math.log(info.tiny))
    return Contour(s, *_log_mgf(form, s), log_pole, step * (1 + jnp.exp(-t)) / math.pi, vanishes)


def invert(form: Form) -> Array:
    _, log_m, _, log_pole, weights, vanishes = contour_of(form, order=0)
    terms = materialize(weights * jnp.exp(log_m.real - log_pole.real) * pairs.sine(log_m.imag - log_pole.imag))
    return jnp.where(vanishes, 0, jnp.clip(terms.sum(), 0, 1))
