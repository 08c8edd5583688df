"""The probability that a quadratic form in a normal or Student t vector is positive.

Write ``z = x / sqrt(w)`` with ``x`` standard normal and ``w = chi2_k / k``. In the eigenbasis of ``A``,
``w`` times the form has the moment generating function

    M(s) = prod_j (1 - 2 s l_j)^(-1/2) (1 - 2 G / k)^(-k/2),   G = s c + sum_j 2 s^2 b_j^2 / (1 - 2 s l_j),

whose last factor is ``exp(G)`` for the normal. Its singularities are all real, so the Gil-Pelaez inversion
may follow any ray ``s = r exp(i t)`` on which ``M`` dies out: ``P = (t + integral Im M dlog(r)) / pi``.
Tilting the ray off the imaginary axis turns oscillation into decay. A coarse probe finds the side on which
``M`` dies first, and where; the trapezoid rule in ``log(r)`` spends all its nodes below that radius.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxobc.numerics import dense, pairs
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.pairs import Pair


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
_NORMAL_DOF = 1e18  # Student t equals the normal to rounding here, and 1 / dof is still far from underflow.


class _Form(NamedTuple):
    """A form in its eigenbasis, by decreasing size of eigenvalue."""

    eigenvalues: Array
    b: Array
    c: Array
    drifts: Array  # Entry n is the constant left after completing the first n squares.
    dof: Array | None
    repeats: int  # Of each eigenvalue: more than 1 for a multiple of I, whose b is then its length.


def _diagonalize(A: Array, b: Array, c: Array, dof: Array | None, scale: Array) -> tuple[_Form, Array]:
    """The form of ``scale * A`` and its eigenvectors or, if ``A`` is a diagonal, the order of its entries.

    Scaling last lets forms that share ``A`` share its decomposition under ``vmap``.
    """
    repeats = len(b) // len(A)
    if repeats > 1:
        b = jnp.sqrt((b * b).sum(keepdims=True))
    values, vectors = dense.eigh(A) if A.ndim == 2 else (A, None)
    order = jnp.argsort(-jnp.abs(values))
    values, basis = scale * values[order], order if vectors is None else vectors[:, order]
    b = b[order] if vectors is None else dense.act(basis.T, b)
    drifts = jnp.cumsum(jnp.append(c, -(b * b) / jnp.where(values == 0, 1, values)))
    return _Form(values, b, c, drifts, dof, repeats), basis


def _log_mgf(form: _Form, radii: Array, direction: Pair) -> tuple[Pair, Pair]:
    """Return ``log M`` and ``log(1 - 2 G / k)`` (zero for the normal) at the points ``s = radii * direction``."""
    s, values = direction.scaled(radii), form.eigenvalues[:, None]
    row = Pair(s.real[None], s.imag[None])
    y = row.scaled(-2 * values)
    # Squares with large |s l| are completed, so that what cancels against c cancels alike at every node.
    reach = abs(row.real) + abs(row.imag)
    far, next_far = reach * abs(values) > 1, reach * abs(jnp.pad(values[1:], ((0, 1), (0, 0)))) > 1
    top = Pair(jnp.where(far, 1 / values, 2 * row.real), jnp.where(far, 0, 2 * row.imag))
    terms = top.times(pairs.reciprocal(Pair(1 + y.real, y.imag))).scaled(form.b[:, None] ** 2)
    drift = jnp.where(far[0], 0, form.c) + _total(jnp.where(far & ~next_far, form.drifts[1:, None], 0))
    g, log_det = (
        Pair(drift + _total(terms.real), _total(terms.imag)),
        Pair(*map(_total, pairs.log1p(y))).scaled(form.repeats),
    )
    if form.dof is None:
        log_m, log_base = s.times(g), s.scaled(0)
    else:
        v = g.scaled(-2 / form.dof)
        # s v can overflow; above exp(40) the 1 is lost to rounding, so the excess can be taken out of the log.
        excess = jnp.maximum(jnp.log(radii) + jnp.log(abs(v.real) + abs(v.imag)) - 40, 0)
        shrink = jnp.exp(-excess / 2)
        log_base = pairs.log1p(s.scaled(shrink).times(v.scaled(shrink)))
        log_base = Pair(log_base.real + excess, log_base.imag)
        log_m = log_base.scaled(-form.dof / 2)
    return Pair(log_m.real - log_det.real / 2, log_m.imag - log_det.imag / 2), log_base


def _total(terms: Array) -> Array:
    return tx.stored(tx.pooled(terms)[0])


def _direction(tilt: Array) -> Pair:
    return Pair(-jnp.sin(tilt), jnp.cos(tilt))


def _ray(form: _Form, for_gradient: bool) -> tuple[Array, Array, Array]:
    """Return the ray's tilt from the imaginary axis, the radii of its nodes and their weights."""
    dtype, values = form.c.dtype, form.eigenvalues
    nodes, dead, reach = _RULES[jnp.finfo(dtype).bits, form.dof is not None]
    # Radii are in units of one over the size of the form: its absolute mean plus its standard deviation.
    variance = 2 * form.repeats * jnp.sum(values**2) + 4 * jnp.sum(form.b**2)
    if form.dof is not None:  # Heavy tails widen it, and bring the first singularity in to |s| = k / 2|c|.
        variance += (2 * form.c**2 * (1 + 8 / form.dof) + 16 * jnp.sum(form.b**2)) / form.dof
    unit = 1 / (jnp.abs(form.c + form.repeats * values.sum()) + jnp.sqrt(variance))

    grid = np.repeat(2 + (reach - 2) * np.linspace(0, 1, _PROBES) ** 2, 2)
    tilts = np.tile([_TILT, -_TILT], _PROBES)
    radii = unit * jnp.asarray(np.exp(grid), dtype)
    log_m, log_base = _log_mgf(form, radii, _direction(jnp.asarray(tilts, dtype)))
    level = log_m.real
    if for_gradient:  # These integrands carry up to one more power of r, so they last longer.
        nodes *= 2
        damping = jnp.minimum(log_base.real, jnp.log1p(radii * jnp.abs(values[-1])))
        level += jnp.maximum(jnp.asarray(grid, dtype) - damping, 0)
    level = level.reshape(_PROBES, 2)
    first = jnp.argmax((level.min(1) < dead) | (jnp.arange(_PROBES) == _PROBES - 1))
    tilt = jnp.where(level[first, 0] < level[first, 1], _TILT, -_TILT).astype(dtype)
    # What never dies is a slow power law, whose imaginary part is smallest on the imaginary axis.
    tilt = jnp.where(level[first].min() < dead, tilt, 0)

    start = -math.log(-dead)  # Maps to a log(r) below `dead`; Im M is of order r there.
    step = (jnp.asarray(grid[::2], dtype)[first] - _KNEE - start) / (nodes - 1)
    t = start + step * jnp.arange(nodes, dtype=dtype)
    return tilt, unit * jnp.exp(_KNEE + t - jnp.exp(-t)), step * (1 + jnp.exp(-t)) / math.pi


def _invert(form: _Form) -> Array:
    tilt, radii, weights = _ray(form, for_gradient=False)
    log_m, _ = _log_mgf(form, radii, _direction(tilt))
    terms = tx.stored(weights * jnp.exp(log_m.real) * pairs.sine(log_m.imag))
    return jnp.clip(0.5 + tilt / math.pi + terms.sum(), 0, 1)


@jax.custom_jvp
def _value_and_gradient(A: Array, b: Array, c: Array, dof: Array | None, scale: Array) -> tuple[Array, list[Array]]:
    """Differentiate under the integral. ``M`` depends on ``A`` through its resolvent, so no gap divides."""
    form, basis = _diagonalize(A, b, c, dof, scale)
    tilt, radii, weights = _ray(form, for_gradient=True)
    s, log_m, log_base = map(Pair.joined, (_direction(tilt).scaled(radii), *_log_mgf(form, radii, _direction(tilt))))
    m = weights * jnp.exp(log_m)
    by_c = weights * jnp.exp(log_m - log_base + jnp.log(radii)) * _direction(tilt).joined()
    resolvent = s[:, None] / (1 - 2 * s[:, None] * form.eigenvalues[None, :])
    mean = 2 * resolvent * form.b[None, :]
    by_b = by_c[:, None] * mean
    by_values, by_offsets = form.repeats * (m[:, None] * resolvent).imag.sum(0), 2 * by_b.imag.sum(0)
    if A.ndim == 2:
        by_A = dense.einsum("ni,nj->ij", by_b, mean).imag + jnp.diag(by_values)
        gradient = [dense.einsum("ij,jk,lk->il", basis, by_A, basis), dense.einsum("ij,j->i", basis, by_offsets)]
    else:
        back = jnp.argsort(basis)
        gradient = [((by_b * mean).imag.sum(0) + by_values)[back], by_offsets[back]]
    if form.repeats > 1:
        gradient[1] *= tx.divide(b, form.b)
    gradient = [scale * gradient[0], gradient[1], by_c.imag.sum()]
    if dof is not None:
        gradient.append(-(m * (log_base + jnp.expm1(-log_base))).imag.sum() / 2)
    return _invert(form), gradient


@_value_and_gradient.defjvp
def _refuse_second_derivatives(primals: tuple, tangents: tuple) -> tuple:
    raise NotImplementedError(
        "The exact error of a quadratic rule has first derivatives only. Take finite differences of the gradient."
    )


@jax.custom_jvp
def _probability(A: Array, b: Array, c: Array, dof: Array | None, scale: Array) -> Array:
    return _invert(_diagonalize(A, b, c, dof, scale)[0])


@_probability.defjvp
def _probability_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, gradient = _value_and_gradient(*primals)
    return value, jnp.stack([jnp.sum(g * t) for g, t in zip(gradient, tangents, strict=False)]).sum()


@jax.jit
def probability_positive(A: ArrayLike, b: ArrayLike, c: ArrayLike, dof: ArrayLike | None = None) -> Array:
    """Return ``P(z^T A z + 2 b^T z + c > 0)`` for symmetric ``A`` (D, D), ``b`` (D,) and scalar ``c``.

    ``A`` may also be a diagonal, (D,), or a multiple of I, (1,).
    ``z`` is standard normal, or spherical Student t if ``dof`` (0.1 to infinity) is given. The absolute
    error is below 1e-7 in float64 and 1e-5 in float32, unless rounding the entries of the form moves the
    answer more. Tails with ``dof < 1`` feel even a tiny ``A``: there the bound needs a nonzero ``A`` to be
    at least 1e-18 (float32: 1e-13) of ``b`` and ``c``, and a nonzero ``b`` 1e-18 (1e-13) of ``c``.

    First derivatives are available in both modes; higher ones raise ``NotImplementedError``. Where the true
    derivative is infinite (in ``A`` at ``A = 0`` with ``dof <= 1``, say) the result has no meaning.
    """
    dtype = jnp.promote_types(jnp.result_type(A, b, c, float), jnp.float32)
    A, b, c = (jnp.asarray(x, dtype) for x in (A, b, c))
    if b.ndim != 1 or A.shape not in ((1,), b.shape, b.shape * 2) or c.ndim != 0:
        raise ValueError(f"Expected A (D, D), b (D,) and scalar c; got {A.shape}, {b.shape}, {c.shape}.")
    size = jnp.maximum(jnp.abs(A).max(), jnp.abs(b).max())
    valid = jnp.isfinite(A).all() & jnp.isfinite(b).all() & ~jnp.isnan(c)
    if dof is not None:
        dof = jnp.minimum(jnp.asarray(dof, dtype), _NORMAL_DOF)
        valid &= dof > 0
    constant = (size == 0) | jnp.isinf(c)
    offset = jnp.where(constant, 1, c)
    # Scaling by a power of two rounds nothing, so a perfect square stays one.
    exponent = jnp.frexp(jax.lax.stop_gradient(jnp.maximum(size, jnp.abs(offset))))[1]
    scale = jnp.ldexp(jnp.ones((), dtype), -exponent)
    p = _probability(A, b * scale, offset * scale, dof, scale)
    return jnp.where(constant, c > 0, p) * jnp.where(valid, 1, jnp.nan).astype(dtype)
