"""Class means and covariance-like arguments, whose rank alone gives their meaning."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxobc.base import checks
from jaxobc.base.frames import in_label_order
from jaxobc.base.types import Data
from jaxobc.numerics.linalg import dense
from jaxobc.populations.structures import BlockDiagonal, Diagonal, LowRank


@dataclasses.dataclass(frozen=True)
class Matrices:
    """One matrix or one for each class, kept as compactly as it was given.

    Attributes:
        values: Matrices (G, D, D) if `full`, else diagonals (G, D), or (G, 1) for multiples of I.
        ok: Whether the checks passed; only a traced failure can be false.
    """

    name: str
    values: Any
    side: int
    full: bool
    by_class: bool
    ok: Any

    def diagonals(self) -> Any:
        xp = checks.namespace(self.values)
        values = xp.diagonal(self.values, axis1=-2, axis2=-1) if self.full else self.values
        return xp.broadcast_to(values, (len(values), self.side))

    def matrices(self) -> Any:
        return self.values if self.full else self.diagonals()[:, None, :] * np.eye(self.side)[None]


def as_centres(name: str, value: Data, dtype: np.dtype) -> jax.Array:
    """Checked class means, which set the numbers of classes and features."""
    array = checks.numbers(name, in_label_order(value))
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(
            f"{name} must have shape (classes, features), but has shape {array.shape}. "
            "With one feature, write [[-1.0], [1.0]]."
        )
    return checks.cast(array, dtype, checks.finite(name, array, dtype))


def check_semidefinite(whose: Callable[[int], str], stack: Any, dtype: np.dtype, definite: bool) -> Any:
    """Test symmetry and eigenvalues on the scale of the diagonal, so that units do not matter."""
    xp = checks.namespace(stack)
    side = stack.shape[-1]
    eps = float(max(np.finfo(dtype).eps, np.finfo(stack.dtype).eps))
    stack = jax.lax.stop_gradient(stack) if xp is not np else stack.astype(np.float64)
    root = xp.sqrt(abs(xp.diagonal(stack, axis1=-2, axis2=-1)))
    scale = root[:, :, None] * root[:, None, :]
    ok = checks.require(
        abs(stack - stack.mT) <= eps**0.5 * scale,
        lambda group, i, j: (
            f"{whose(group)} is not symmetric: entries [{i}, {j}] and [{j}, {i}] "
            "differ. Pass a covariance-like matrix, not its factor."
        ),
    )
    scaled = xp.where(scale > 0, stack / xp.where(scale > 0, scale, 1), xp.sign(stack))
    least = (np.linalg.eigvalsh(scaled) if xp is np else dense.eigh(scaled)[0])[:, 0]
    return ok & checks.require(
        least > eps if definite else least >= -8 * side * eps,
        lambda group: (
            f"{whose(group)} is not positive {'' if definite else 'semi'}definite in "
            f"{dtype}: scaled to a unit diagonal, its least eigenvalue is {checks.shown(least[group])}. "
            "Add a multiple of the identity."
        ),
    )


def as_matrices(
    name: str, value: Data, shape: tuple[int, ...], dtype: np.dtype, *, diagonal: bool = False, definite: bool = False
) -> Matrices:
    """Read a scalar, (D, D) or (K, D, D); with `diagonal`, (D,) or (K, D). `shape` is (K, D)."""
    if isinstance(value, BlockDiagonal | LowRank):
        raise ValueError(f"{name} takes a whole matrix or obc.diagonal. Blocks and low ranks are for populations.")
    value, diagonal = (value.variances, True) if isinstance(value, Diagonal) else (value, diagonal)
    by_rows = diagonal and getattr(value, "ndim", 0) == 2
    array = checks.numbers(name, in_label_order(value, int(by_rows)))
    classes, side = shape
    once = (side,) if diagonal else (side, side)
    if array.shape not in ((), once, (classes, *once)):
        raise ValueError(
            f"{name} must be a scalar or have shape {once} or {(classes, *once)}, for {classes} classes and "
            f"{side} features, but has shape {array.shape}."
        )
    by_class = array.ndim > len(once)
    full = array.ndim > 0 and not diagonal
    stack = array.reshape(1, 1) if array.ndim == 0 else array if by_class else array[None]
    ok = checks.finite(name, array, dtype)
    if full:
        ok &= check_semidefinite(lambda y: f"{name} of class {y}" if by_class else name, stack, dtype, definite)
    else:
        ok &= checks.require(
            array > 0 if definite else array >= 0,
            lambda *at: (
                f"{name} must be positive {'' if definite else 'semi'}definite, but {checks.entry(name, array, at)}."
            ),
        )
    return Matrices(name, stack, side, full, by_class, ok)


def resolved(name: str, value: Data, scale_name: str, variances: Any, dtype: np.dtype) -> Any:
    """Require that rounding to `dtype` moves the centres by at most 1% of their range, or of a standard deviation."""
    centres = checks.points(name, value)
    if centres.dtype.kind == "f" and centres.dtype.itemsize <= dtype.itemsize:
        return True
    if checks.is_traced(centres):
        lost, spread = checks.rounding(centres, np.ones((len(centres), 1), bool), dtype)
    else:
        centres = centres.astype(float)
        lost = np.abs(centres.astype(dtype) - centres).max(0)
        spread = np.ptp(centres, axis=0)
    variances = variances.min(0)
    return checks.require(
        (variances == 0) | (100 * lost <= spread) | ((100 * lost) ** 2 <= variances),
        lambda column: (
            f"Column {column} of {name} is near {centres[0, column]:.9g}, where {dtype} cannot resolve "
            f"the scale of {scale_name}. Centre the feature, or turn on x64 and give float64 arrays."
        ),
    )
