"""Coordinates in which features of any units are nearly Gaussian, with about unit variance within the classes.

This runs in NumPy, so that a first fit compiles nothing. NaN marks a gap, and every weight is positive.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxobc.populations.bijectors.johnson import Johnson

_ASINH_SCALES = (0.01, 0.5, 1.0, 2.0)  # the b of asinh(b z)
_TOTAL_SHARE = 0.15  # of a feature's total variance in its unit; the rest is its variance within the classes


def by_class(y: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    """(K, n): each row's weight in its own class, and 0 in the others."""
    return (y == np.arange(classes)[:, None]) * weights


def take_columns(X: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Columns in rising order, with no copy if they are all of them."""
    return X if len(columns) == X.shape[1] else X.take(columns, 1)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, 1)


class ColumnMoments(NamedTuple):
    """Of each column's observed entries: their weight, mean and variance, and the variance within the classes."""

    weight: np.ndarray
    mean: np.ndarray
    total: np.ndarray
    within: np.ndarray
    class_means: np.ndarray

    @property
    def varies(self) -> np.ndarray:
        return self.total > 1e-10 * (self.total + self.mean**2)

    @property
    def unit(self) -> np.ndarray:
        return np.sqrt(np.where(self.varies, _TOTAL_SHARE * self.total + (1 - _TOTAL_SHARE) * self.within, 1))

    @property
    def explained(self) -> np.ndarray:
        """The share of the variance that lies between the classes."""
        return np.where(self.varies, np.clip(1 - _ratio(self.within, self.total), 0, 1), 0)

    def ranking(self) -> np.ndarray:
        """The columns that vary, by falling likelihood ratio of unequal class means. A tie goes to the first."""
        gain = -_ratio(self.weight, self.weight.max()) * np.log1p(1e-6 - self.explained)
        order = np.argsort(-gain.round(7), kind="stable")
        return order[self.varies[order]]


class Columns:
    """Roughly standardised columns, made ready for their moments under many weightings."""

    def __init__(self, values: np.ndarray) -> None:
        gaps = np.isnan(values)
        self.observed: np.ndarray | None = 1.0 * ~gaps if gaps.any() else None
        self.filled = values if self.observed is None else np.where(gaps, 0, values)
        self.squares = self.filled**2

    def moments(self, class_weights: np.ndarray) -> ColumnMoments:
        sums = class_weights @ self.filled
        counts = class_weights.sum(1)[:, None] + 0 * sums if self.observed is None else class_weights @ self.observed
        count = counts.sum(0)
        means = _ratio(sums, counts)
        mean = _ratio(sums.sum(0), count)
        square = _ratio(class_weights.sum(0) @ self.squares, count)
        within = np.maximum(square - _ratio((sums * means).sum(0), count), 0)
        return ColumnMoments(count, mean, np.maximum(square - mean**2, 0), within, np.where(counts > 0, means, mean))


class AsinhColumns(NamedTuple):
    """The columns as u = asinh((x - xi) / lam). One that is constant to rounding has u = 0."""

    u: np.ndarray
    xi: np.ndarray
    lam: np.ndarray

    def normalised(self, moments: ColumnMoments, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """z, which is centred and in each feature's unit, at a mask of the rows."""
        z = take_columns(self.u[rows], columns)
        z -= moments.mean[columns]
        z /= moments.unit[columns]
        return z

    def bijector(self, moments: ColumnMoments, columns: Any = slice(None)) -> Johnson:
        """The map from z to the features."""
        fields: Any = -moments.mean / moments.unit, 1 / moments.unit, self.xi, self.lam
        gamma, delta, xi, lam = (each[None, columns] for each in fields)
        return Johnson(gamma, delta, xi, lam, "SU")


def inverse_transform(bijector: Any, X: np.ndarray) -> np.ndarray:
    """The z of new rows, however far out they are."""
    with np.errstate(over="ignore"):
        return bijector.gamma + bijector.delta * np.arcsinh(np.clip((X - bijector.xi) / bijector.lam, -1e300, 1e300))


def standardised(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Columns as mean + sd z, by way of their range, so that no square overflows."""
    high, low = (np.nan_to_num(each.reduce(X, 0)) for each in (np.fmax, np.fmin))
    middle = high / 2 + low / 2
    half = high / 2 - low / 2
    varies = half > 4 * np.finfo(float).eps * np.maximum(abs(high), abs(low))
    u = (X - middle) / np.where(varies, half, np.inf)
    mean = Columns(u).moments(weights[None]).mean
    u -= mean
    sd = np.sqrt(np.where(varies, Columns(u).moments(weights[None]).total, 1))
    return u / sd, middle + half * mean, np.where(varies, half, 1) * sd


def _deviance(z: np.ndarray, class_weights: np.ndarray, b: float) -> float:
    """Twice the negative log likelihood of Gaussian classes after asinh(b z), less a constant."""
    moments = Columns(np.arcsinh(b * z) / b).moments(class_weights)
    within = np.where(moments.varies, moments.within + 1e-6 * (moments.total + moments.mean**2), 1)
    return moments.weight @ np.log(within) + np.nansum(class_weights.sum(0)[:, None] * np.log1p((b * z) ** 2))


def asinh_transform(X: np.ndarray, class_weights: np.ndarray, most: int | None = None) -> AsinhColumns:
    """asinh(b z) of the standardised columns. One b is chosen by Gaussian likelihood, on at `most` so many columns."""
    z, mean, sd = standardised(X, class_weights.sum(0))
    varying = np.flatnonzero((abs(z) > 0).any(0))
    stride = 1 if most is None else len(varying) // most + 1
    judged = z[:, varying[::stride]]
    b = min(_ASINH_SCALES, key=lambda each: _deviance(judged, class_weights, each))
    return AsinhColumns(np.arcsinh(b * z), mean, sd / b)
