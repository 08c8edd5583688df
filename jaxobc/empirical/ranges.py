"""The range of the training rows, and the new rows that lie far outside it. NaN marks a gap."""

from collections.abc import Iterable

import numpy as np

from jaxobc.empirical.normalising import Columns

_FAR = 4  # a value is far out at so many times its column's radius from the mean


def far_limits(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, D): past these a value is far out. A constant column has none.

    A column's radius is the distance from its mean to its furthest value, which is rounded up to 4, 8, 16 or more
    standard deviations so that it gives no row away.
    """
    scale = np.fmax(np.fmax.reduce(abs(X), 0), 1e-300)
    unitless = X / scale
    mean = Columns(unitless).moments(weights[None]).mean
    unitless -= mean
    sd = np.sqrt(Columns(unitless).moments(weights[None]).total)
    varies = sd > 1e-15
    furthest = np.fmax.reduce(abs(unitless), 0) / np.where(varies, sd, 1)
    radius = np.where(varies, sd * 2 ** np.ceil(np.log2(np.fmax(furthest, 4))), np.inf)
    with np.errstate(over="ignore"):
        return scale * (mean + _FAR * radius * [[-1], [1]])


def far_out(limits: np.ndarray, blocks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The places of the rows that are far out in many columns, and of the columns that are so in nearly every row."""
    features = np.isfinite(limits[0]).sum()
    by_row = []
    by_column = np.zeros(limits.shape[1], int)
    for X in blocks:
        is_far = (limits[0] > X) | (limits[1] < X)
        by_row.append(is_far.sum(1))
        by_column += is_far.sum(0)
    counts = np.concatenate(by_row)
    rows = np.flatnonzero(counts > min(features / 4, 2 + features / 20))
    return rows, np.flatnonzero(by_column > max(0.9 * len(counts), 4))
