"""Products and factorisations of matrices of nodes, as scalar recurrences."""

import functools
import operator
from collections.abc import Iterable

import numpy as np

from jaxobc.compiler.unrolling.graph import Node, grid


def _dot(left: Iterable[Node], right: Iterable[Node], zero: Node) -> Node:
    """A constant 0 is taken for the structure of a matrix, and its term is skipped."""
    terms = (a * b for a, b in zip(left, right, strict=True) if not (a.equals(0) or b.equals(0)))
    return functools.reduce(operator.add, terms, zero)


def _is_zero(vector: np.ndarray) -> bool:
    return all(entry.equals(0) for entry in vector)


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """``a @ b``. A NaN in either reaches some entry of the result, though not those where it meets a constant 0."""
    zero = a[0, 0].like(0)
    unread = [k for k in range(len(b)) if _is_zero(a[:, k]) or _is_zero(b[k])]
    entries = (sum((row[k] * column[k] for k in unread), _dot(row, column, zero)) for row in a for column in b.T)
    return grid(entries, (len(a), b.shape[1]))


def cholesky(a: np.ndarray) -> np.ndarray:
    """The lower factor, from the lower triangle. As from LAPACK, it is all NaN if a pivot is not positive."""
    graph = a[0, 0].graph
    zero = a[0, 0].like(0)
    lower = np.full(a.shape, zero)
    for i, j in zip(*np.tril_indices(len(a)), strict=True):
        rest = a[i, j] - _dot(lower[i, :j], lower[j, :j], zero)
        lower[i, j] = graph.scalar("sqrt", rest) if i == j else rest / lower[j, j]
    is_definite = graph.scalar("gt", lower[-1, -1], zero)  # an earlier failure spreads to the last pivot
    for i, j in zip(*np.tril_indices(len(a)), strict=True):
        lower[i, j] = graph.where(is_definite, lower[i, j], zero.like(np.nan))
    return lower


def solve_lower(lower: np.ndarray, b: np.ndarray, unit_diagonal: bool) -> np.ndarray:
    """Forward substitution. Zeros at the head of a column stay constants, so an inverse is triangular too."""
    zero = b[0, 0].like(0)
    x = np.full(b.shape, zero)
    for i, column in np.ndindex(b.shape):
        rest = b[i, column] - _dot(lower[i, :i], x[:i, column], zero)
        is_head = rest.equals(0) and not _is_zero(b[i:, column])
        x[i, column] = rest if unit_diagonal or is_head else rest / lower[i, i]
    return x


def first_extreme(values: np.ndarray, comparison: str, dtype: np.dtype) -> Node:
    """The first index of the least ("lt") or greatest ("gt") value, or of the first NaN."""
    graph = values[0].graph
    best = values[0]
    index = graph.constant(dtype.type(0))
    for place, value in enumerate(values[1:], 1):
        is_first_nan = graph.scalar("and", graph.scalar("ne", value, value), graph.scalar("eq", best, best))
        is_better = graph.scalar("or", graph.scalar(comparison, value, best), is_first_nan)
        best = graph.where(is_better, value, best)
        index = graph.where(is_better, index.like(place), index)
    return index


def lu(a: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Elimination with partial pivoting: both triangles in one matrix, the pivots, and the rows' permutation."""
    graph = a[0, 0].graph
    order = grid((graph.constant(np.int32(i)) for i in range(len(a))), (len(a), 1))
    rows = np.hstack([a, order])
    pivots = []
    for k in range(min(a.shape)):
        below = first_extreme(graph.each("abs", rows[k:, k]), "gt", np.dtype(np.int32))
        pivot = below + below.like(k)
        pivots.append(pivot)
        top = rows[k].copy()
        for i in range(k + 1, len(a)):
            swaps = grid([graph.scalar("eq", pivot, order[i, 0])], ())
            rows[k] = graph.each("select_n", swaps, rows[k], rows[i])
            rows[i] = graph.each("select_n", swaps, rows[i], top)
        head = rows[k, k]
        divisor = graph.where(graph.scalar("eq", head, head.like(0)), head.like(1), head)
        for i in range(k + 1, len(a)):
            rows[i, k] /= divisor
            rows[i, k + 1 : -1] -= rows[k, k + 1 : -1] * rows[i, k]
    return rows[:, :-1], grid(pivots, (len(pivots),)), rows[:, -1]
