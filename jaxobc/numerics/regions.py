"""The geometry of quadrics and intervals: changes of variable, and crossings on a line."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.regions import Intervals, Quadric, Region
from jaxobc.compiler.fusion import materialize
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.roots import monotone_roots, moving_with, quadratic_roots
from jaxobc.numerics.special import is_double
from jaxobc.numerics.special.polynomials import horner

_LEAST_SLOPE = 1e-15  # of the curvature. The square of a lesser one may have underflowed


def oriented(region: Region, sign: Array, otherwise: Array) -> Region:
    """The region if sign is 1, its complement if -1; if 0, everything or nothing as `otherwise` is positive."""
    if isinstance(region, Intervals):
        first = jnp.where(sign == 0, (otherwise > 0).astype(sign.dtype), (1 - sign) / 2 + sign * region.first)
        return Intervals(jnp.where(sign == 0, jnp.inf, region.edges), first)
    b = sign * region.b + jnp.where(sign == 0, otherwise, 0)
    return region._replace(A=None if region.A is None else sign * region.A, a=sign * region.a, b=b)


def standardised(quadric: Quadric, centre: Array, root: Array) -> tuple[Array, Array, Array]:
    """A, b and c such that the quadric at centre + root z is z.A z + 2 b.z + c."""
    assert quadric.A is not None and quadric.frame is not None
    offset = dense.act(quadric.frame, centre - quadric.origin)
    stretch = dense.compose(quadric.frame, root)
    image = dense.act(quadric.A, offset)
    A = dense.compose(stretch.T, dense.compose(quadric.A, stretch))
    return A, dense.act(stretch.T, image + quadric.a / 2), (offset * (image + quadric.a)).sum() + quadric.b


def reflected(A: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
    """z.A z + 2 b.z + c at about unit size, reflected so that b lies along the first axis; and that entry for b."""
    A = A if A.ndim == 2 else linalg.diagonal_matrix(jnp.broadcast_to(A, b.shape))
    size = dense.combined(jnp.maximum, jnp.maximum(abs(b), abs(linalg.diagonal(A))), 0)[0]
    A, b, c = (materialize(each * (1 / jnp.where(size > 0, size, 1))) for each in (A, b, c))
    length = materialize(jnp.sqrt(linalg.square_norm(b)) * jnp.where(b[0] < 0, -1, 1).astype(b.dtype))
    first = np.eye(1, len(b), dtype=b.dtype)[0]
    mirror = jnp.where(abs(length) > _LEAST_SLOPE, b / length, first) + first
    mirror = materialize(mirror * jax.lax.rsqrt(mirror[0]))  # the reflection is I less its outer square
    image = dense.act(A, mirror)
    image = materialize(image - mirror * linalg.sum_last(image * mirror) / 2)
    return materialize(A - linalg.outer(mirror, image) - linalg.outer(image, mirror)), -length, c


def _placed(roots: Array, first: Array, origin: Array, unit: Array) -> Intervals:
    """Intervals in u as intervals in origin + unit u."""
    found = jnp.isfinite(roots)
    edges = jnp.sort(jnp.where(found, origin + unit * jnp.where(found, roots, 0), jnp.inf))
    turns = jnp.where(unit < 0, found.sum(dtype=first.dtype), 0)
    return Intervals(edges, poison((first + turns) % 2, jnp.isfinite(origin + unit)))


def as_intervals(region: Region) -> Intervals:
    """A region of one feature as intervals."""
    if isinstance(region, Intervals):
        return region
    a = region.a[0]
    b = region.b
    origin = region.origin[0]
    A = jnp.zeros_like(a) if region.A is None else region.A.reshape(())
    roots = quadratic_roots(A, a, b)
    first = jnp.where(A != 0, A > 0, jnp.where(a != 0, a < 0, b > 0)).astype(a.dtype)
    unit = jnp.ones_like(a) if region.frame is None else 1 / region.frame.reshape(())
    return _placed(roots, poison(first, ~jnp.isnan(A + a + b)), origin, unit)


def mapped(region: Region, matrix: Array, inverse: Array, shift: Array) -> Region:
    """The image of a region under x = matrix z + shift."""
    if isinstance(region, Intervals):
        return _placed(region.edges, region.first, shift[0], matrix.reshape(()))
    origin = dense.act(matrix, region.origin) + shift
    if region.frame is None:
        return region._replace(a=dense.act(inverse.T, region.a), origin=origin)
    return region._replace(frame=dense.compose(region.frame, inverse), origin=origin)


def _student_gap(terms: tuple[Array, ...], u: Array) -> Array:
    """level + p log(1 + u**2) - q log(1 + r (u - d)**2)."""
    level, p, q, d, r = terms
    near = u * u
    wide = r * (u - d) ** 2
    excess = ((1 - r) * near + r * d * (2 * u - d)) / (1 + wide)  # far out, the two logs would cancel
    direct = jnp.log1p(near) - jnp.log1p(wide)
    difference = jnp.where(excess > -0.5, jnp.log1p(jnp.maximum(excess, -0.5)), direct)
    return level + (p - q) * jnp.log1p(near) + q * difference


def student_crossings(level: Array, centres: Array, widths: Array, powers: Array) -> Intervals:
    """Where level + p0 L0 - p1 L1 is positive, for L = log(1 + ((x - centre) / width)**2) of two classes.

    Its slope has the sign of a cubic, so it has at most four monotone pieces. The search reaches 1e15 widths of
    the narrower class in float32, and 1e100 in float64.
    """
    swap = widths[1] < widths[0]  # measure from the narrower class
    centres, widths, powers = (jnp.where(swap, pair[::-1], pair) for pair in (centres, widths, powers))
    level = jnp.where(swap, -level, level)
    p, q = powers
    d = (centres[1] - centres[0]) / widths[0]
    r = (widths[0] / widths[1]) ** 2
    terms = level, p, q, d, r
    gap = functools.partial(_student_gap, terms)
    reach = 1e100 if is_double(level) else 1e15
    cubic = jax.lax.stop_gradient([q * r * d, p * (1 + r * d * d) - q * r, r * d * (q - 2 * p), r * (p - q)])
    turns = monotone_roots(lambda u: horner(cubic, u), quadratic_roots(3 * cubic[3], 2 * cubic[2], cubic[1]), reach)
    roots = moving_with(_student_gap, terms, monotone_roots(gap, turns, reach))
    left = jax.lax.stop_gradient(gap(jnp.asarray(-reach, level.dtype)))
    first = jnp.where(swap, left <= 0, left > 0).astype(level.dtype)
    return _placed(roots, poison(first, ~jnp.isnan(left)), centres[0], widths[0])
