"""Recognises a table of counts, such as reads of genes, and takes its logs at a common depth. NaN marks a gap."""

from typing import NamedTuple

import numpy as np

from jaxobc.empirical.normalising import Columns, by_class

_FEWEST_WHOLE = 10  # columns; fewer are as likely to be scores or ages
_FEWEST_FRACTIONAL = 40  # fewer are as likely to be measurements, each in its own unit
_SKEWNESS = 0.5  # that the median column must pass
_LOW = 0.2  # the share of the positive counts whose mean is added before the log


def are_counts(X: np.ndarray) -> bool:
    """Whether the table has many columns from 0 upwards, with long tails.

    Raw intensities pass too. An image's pixels have no long tails, and nor have logs.
    """
    X = X[:: len(X) // 1024 + 1, :: X.shape[1] // 2048 + 1]
    is_unsigned = ~(X < 0).any(0)
    X = X[:, is_unsigned & (X > 0).any(0)]
    if is_unsigned.mean() < 0.9 or X.shape[1] < _FEWEST_WHOLE:
        return False
    values = X[X > 0]
    if (values % 1).any() and X.shape[1] < _FEWEST_FRACTIONAL:
        return False
    deviations = X / np.nanmax(X, 0)
    deviations -= np.nanmean(deviations, 0)
    is_skewed = np.nanmean(deviations**3, 0) > _SKEWNESS * np.nanmean(deviations**2, 0) ** 1.5
    return bool(is_skewed.mean() > 0.5 and values.max() / 10 > np.median(values))


class LogCounts(NamedTuple):
    """The map from counts to log(1 + count / (depth floor)).

    Attributes:
        means: Each column's mean in training, to a factor of 2. 0 marks a column of no counts, which stays as it is.
        scaled: Whether each column is divided by the row's depth.
        floor: A small count.
    """

    means: np.ndarray
    scaled: np.ndarray
    floor: float

    def depths(self, X: np.ndarray) -> np.ndarray:
        """Each row's total over a typical one. A column's weight is its mean to the power -1/2, so that none rules."""
        weights = np.where(self.scaled, self.means, np.inf) ** -0.5
        totals = (np.fmax(X, 0) * weights).sum(1)
        typical = (~np.isnan(X) * (self.means * weights)).sum(1)
        return np.divide(totals, typical, out=np.ones(len(X)), where=totals > 0)[:, None]

    def are_too_small(self, X: np.ndarray) -> bool:
        """Whether no entry comes near the larger counts of training, as none does among their logs."""
        return bool(np.fmax.reduce(X, None) < self.means.max() / 20)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        counts = X / np.where(self.scaled, self.depths(X), 1)
        logs = np.log(self.floor + abs(counts)) - np.log(self.floor)
        return np.where(self.means > 0, np.copysign(logs, counts), X)


def _floor(X: np.ndarray, weights: np.ndarray) -> float:
    """The mean of the lowest positive counts."""
    X = X[:, :: X.shape[1] // 2048 + 1]
    values = X[X > 0]
    shares = np.broadcast_to(weights[:, None], X.shape)[X > 0]
    is_low = values <= np.quantile(values, _LOW, weights=shares, method="inverted_cdf")
    return float(np.average(values[is_low], weights=shares[is_low]))


def learn_log_counts(X: np.ndarray, y: np.ndarray, weights: np.ndarray, classes: int) -> LogCounts | None:
    """Rows are brought to one depth if that narrows the classes, unless depth is what best tells them apart."""
    is_count = np.fmin.reduce(X, 0) >= 0
    is_count &= np.fmax.reduce(X, 0) > 0
    if not is_count.any():
        return None
    floor = _floor(X[:, is_count], weights)
    means = weights @ np.nan_to_num(X) / np.maximum(weights @ ~np.isnan(X), 1e-300)
    # The rounding keeps a file from giving away a count that one subject alone has.
    means = is_count * floor * 2 ** np.log2(np.maximum(means / floor, 1)).round()
    plain = LogCounts(means, np.zeros_like(is_count), floor)
    scaled = LogCounts(means, is_count, floor)
    class_weights = by_class(y, weights, classes)
    before, after, depth = (
        Columns(each).moments(class_weights) for each in (plain(X), scaled(X), np.log(scaled.depths(X)))
    )
    narrows = np.mean((after.within < before.within)[is_count]) > 0.5
    if not narrows or depth.explained[0] > after.explained.max():
        return plain
    return scaled._replace(scaled=is_count & (after.within < 2 * before.within))  # not such a column as age
