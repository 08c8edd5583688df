"""The probabilities that a quadratic form in a normal or Student t vector is negative and positive.

They are the integral of `contour`, and their derivatives are taken under it.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxobc.base.checks import float_dtype
from jaxobc.base.poison import poison
from jaxobc.compiler.batch_last import along_own_axis
from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.sealing import sealed
from jaxobc.numerics.derivatives import no_further_derivative
from jaxobc.numerics.linalg import dense, symmetrise
from jaxobc.numerics.special import both_sides, divide
from jaxobc.numerics.special.contour import contour_of, diagonalize, invert
from jaxobc.numerics.special.pairs import Pair

_NORMAL_DOF = 1e18  # Student t equals the normal to rounding here, and 1 / dof is still far from underflow.
_SECOND_ORDER_ONLY = (
    "The exact error of a quadratic rule has two derivatives only. Take finite differences of the Hessian."
)


Steps = list[Array]
"""One array for each of A, b and c, and for dof if there is one."""


def _resolvent(s: Array, eigenvalues: Array) -> Array:
    """s / (1 - 2 s l), as (node, eigenvalue)."""
    return s[:, None] / (1 - 2 * s[:, None] * eigenvalues[None, :].astype(s.dtype))


def _dof_slope(log_base: Array) -> Array:
    """The derivative of log M in the degrees of freedom."""
    return -(log_base + jnp.expm1(-log_base)) / 2


@jax.custom_jvp
def _value_and_gradient(A: Array, b: Array, c: Array, dof: Array | None, scale: Array) -> tuple[Array, Steps]:
    """Differentiate under the integral. ``M`` depends on ``A`` through its resolvent, so no gap divides."""
    form, basis = diagonalize(A, b, c, dof, scale)
    contour = contour_of(form, order=1)
    s, log_m, log_base, log_pole = map(Pair.joined, contour[:4])
    weights = contour.weights.astype(s.dtype)
    m = weights * jnp.exp(log_m - log_pole)
    by_c = weights * jnp.exp(log_m - log_pole - log_base + jnp.log(s))
    resolvent = _resolvent(s, form.eigenvalues)
    mean = 2 * resolvent * form.b[None, :].astype(s.dtype)
    by_b = by_c[:, None] * mean
    by_values = form.repeats * (m[:, None] * resolvent).imag.sum(0)
    by_offsets = 2 * by_b.imag.sum(0)
    if A.ndim == 2:
        by_A = dense.einsum("ni,nj->ij", by_b, mean).imag + jnp.diag(by_values)
        gradient = [dense.einsum("ij,jk,lk->il", basis, by_A, basis), dense.einsum("ij,j->i", basis, by_offsets)]
    else:
        back = jnp.argsort(basis)
        gradient = [((by_b * mean).imag.sum(0) + by_values)[back], by_offsets[back]]
    if form.repeats > 1:
        gradient[1] *= divide(b, form.b)
    gradient = [scale * gradient[0], gradient[1], by_c.imag.sum()]
    if dof is not None:
        gradient.append((m * _dof_slope(log_base)).imag.sum())
    return invert(form), [jnp.where(contour.vanishes, 0, each) for each in gradient]


def _second_order_term(A: Array, b: Array, c: Array, dof: Array | None, scale: Array) -> Callable[[Steps], Array]:
    """The quadratic term of the probability's Taylor series, as a function of steps in A, b, c and any dof.

    A step E in the eigenbasis changes log M by tr(r E) + tr(r E r E) through its determinant, and G by
    s (step_c + 2 u.step_b + u.E u + 2 v.r v). Here r is the resolvent, u = 2 r b and v = step_b + E u.
    """
    form, basis = diagonalize(A, b, c, dof, scale)
    contour = contour_of(form, order=2)
    # Where the probability vanishes the nodes mean nothing, and reverse mode would multiply their NaN by 0.
    s = jnp.where(contour.vanishes, 1j, contour.s.joined())
    log_m, log_base, log_pole = (jnp.where(contour.vanishes, 0, each.joined()) for each in contour[1:4])
    weights = jnp.where(contour.vanishes, 1, contour.weights)
    is_dense = A.ndim == 2
    r = _resolvent(s, form.eigenvalues if is_dense else jnp.broadcast_to(scale * A, b.shape))
    u = 2 * r * (form.b if is_dense else b)[None].astype(s.dtype)
    # Each of a product's two factors takes the root of the node's term, so that it dies before they overflow.
    log_root = (log_m - log_pole + jnp.log(weights).astype(s.dtype)) / 2
    root = jnp.exp(log_root)
    by_g = jnp.exp(log_root - log_base + jnp.log(s))[:, None]
    rooted = root[:, None] * r
    by_pairs = (dense.einsum("ni,nj->ij", rooted, rooted) if is_dense else (rooted * rooted).sum(0)).imag
    if dof is not None:  # bending a plane by e moves a mass of order e**dof, far away
        by_pairs = poison(by_pairs, (dof >= 2) | (A != 0).any())

    def term(steps: Steps) -> Array:
        E = scale * steps[0]
        E = dense.einsum("ji,jk,kl->il", basis, symmetrise(E), basis) if is_dense else jnp.broadcast_to(E, b.shape)
        step_b = (dense.einsum("ji,j->i", basis, steps[1]) if is_dense else steps[1])[None].astype(s.dtype)
        complex_E = E.astype(s.dtype)
        v = step_b + (dense.einsum("ij,nj->ni", complex_E, u) if is_dense else complex_E[None] * u)
        of_determinant = (rooted * (jnp.diagonal(complex_E) if is_dense else complex_E)[None]).sum(1)
        of_g = by_g[:, 0] * steps[2].astype(s.dtype) + (by_g * u * (step_b + v)).sum(1)
        linear = of_determinant + of_g
        quadratic = 2 * (by_g * v * (rooted * v)).sum(1)
        if dof is not None:
            step_dof = steps[3].astype(s.dtype)
            linear += root * _dof_slope(log_base) * step_dof
            quadratic += (of_g - root * jnp.expm1(-log_base) * step_dof / 2) ** 2 / dof.astype(s.dtype)
        return (linear * linear / 2 + quadratic).imag.sum() + (by_pairs * E * E).sum()

    return lambda steps: jnp.where(contour.vanishes, 0, term(steps))


def _along(gradient: Steps, tangents: tuple) -> Array:
    return jnp.stack([jnp.sum(g * t) for g, t in zip(gradient, tangents, strict=False)]).sum()


@_value_and_gradient.defjvp
def _value_and_gradient_jvp(primals: tuple, tangents: tuple) -> tuple[tuple[Array, Steps], tuple[Array, Steps]]:
    primals = no_further_derivative(primals, _SECOND_ORDER_ONLY)
    value, gradient = _value_and_gradient(*primals)
    steps = [*tangents[: len(gradient)]]
    _, change = jax.jvp(jax.grad(_second_order_term(*primals)), ([*map(jnp.zeros_like, gradient)],), (steps,))
    return (value, gradient), (_along(gradient, tangents), change)


@jax.custom_jvp
def _probability(A: Array, b: Array, c: Array, dof: Array | None, scale: Array) -> Array:
    return invert(diagonalize(A, b, c, dof, scale)[0])


@_probability.defjvp
def _probability_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, gradient = sealed(_value_and_gradient, *primals)
    return value, _along(gradient, tangents)


@along_own_axis
def sign_probabilities(A: ArrayLike, b: ArrayLike, c: ArrayLike, dof: ArrayLike | None = None) -> Array:
    """Return P(Q <= 0) and P(Q > 0) for ``Q = z^T A z + 2 b^T z + c``, with symmetric ``A`` (D, D) and ``b`` (D,).

    ``A`` may also be a diagonal, (D,), or a multiple of I, (1,).
    ``z`` is standard normal, or spherical Student t if ``dof`` (0.1 to infinity) is given. The error of each is below
    1e-7 in float64 and 1e-5 in float32, and below 1e-6 and 1e-3 of its own size, unless rounding the entries of the
    form moves the answer more.
    Tails with ``dof < 1`` feel even a tiny ``A``: there the bound needs a nonzero ``A`` to be
    at least 1e-18 (float32: 1e-13) of ``b`` and ``c``, and a nonzero ``b`` 1e-18 (1e-13) of ``c``.

    First and second derivatives are available in both modes; higher ones raise ``NotImplementedError``. At ``A = 0``
    the second in ``A`` is infinite if ``dof < 2``, and comes out as NaN. So is the first if ``dof <= 1``, and then
    the result has no meaning.
    """
    dtype = float_dtype(A, b, c)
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
    # The integral is taken on the side away from the mean, which is the only one that can be small.
    flipped = offset + (jnp.trace(A) if A.ndim == 2 else A.sum() * (len(b) // len(A))) > 0
    scale = materialize(jnp.ldexp(jnp.where(flipped, -1, 1).astype(dtype), -exponent))
    tail = jnp.where(constant, 0, _probability(A, b * scale, offset * scale, dof, scale))
    return poison(both_sides(tail, jnp.where(constant, c > 0, flipped)), valid)


def parabola_probability(a: Array, b: Array, c: Array) -> Array:
    """P(a Z**2 + 2 b Z + c > 0) for a standard normal Z, to an absolute accuracy. It is not differentiated."""
    a, b, c = (jnp.asarray(each) for each in (a, materialize(b), materialize(c)))
    discriminant = b * b - a * c
    root = jnp.sqrt(jnp.maximum(discriminant, 0))
    q = -(b + jnp.where(b < 0, -root, root))
    one, other = (jax.lax.erf(each * 0.5**0.5) for each in (q * (1 / abs(a)) * jnp.where(a < 0, -1, 1), c / q))
    between = abs(one - other) / 2
    crossing = jnp.where(a < 0, between, 1 - between)
    return materialize(jnp.where(discriminant > 0, crossing, jnp.maximum(jnp.sign(a + c), 0) + 0 * discriminant))
