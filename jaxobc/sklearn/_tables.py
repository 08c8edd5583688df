"""Training data on the host, padded to a few shapes so that new sizes seldom compile."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from jaxobc.base import checks
from jaxobc.base.samples import Sample
from jaxobc.empirical.counts import LogCounts
from jaxobc.empirical.folds import DistinctRows, distinct_rows, fixed_order, numbered
from jaxobc.empirical.gaps import log_bayes_factors_with_gaps
from jaxobc.inference.features import log_bayes_factors
from jaxobc.numerics.copies import copies_of


def padded_size(size: int, least: int) -> int:
    """The next power of two from `least`; past 512, the next of four steps in each doubling."""
    step = 2 ** max((size - 1).bit_length() - (3 if size > 512 else 0), 0)
    return max(least, -(-size // step) * step)


def padded(array: np.ndarray, *shape: int) -> np.ndarray:
    return np.pad(array, [(0, want - have) for want, have in zip(shape, array.shape, strict=True)])


def as_weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(rows, 1.0 if sample_weight is None else sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight")
    checks.non_negative("sample_weight", checks.shaped("sample_weight", weights, (rows,), "one a row"), weights.dtype)
    checks.require(weights.any(), "sample_weight must hold at least one weight that is not zero.")
    return weights


class Table(NamedTuple):
    """Checked float64 rows, their labels from 0 to `classes` - 1, their weights, and perhaps their groups' names."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    classes: int
    groups: np.ndarray | None = None

    def rows(self, index: Any) -> "Table":
        groups = None if self.groups is None else self.groups[index]
        return Table(self.X[index], self.y[index], self.weights[index], self.classes, groups)

    def without_zero_weights(self) -> "Table":
        return self if self.weights.all() else self.rows(self.weights > 0)

    def followed_by(self, later: "Table") -> "Table":
        checks.require((self.groups is None) == (later.groups is None), "Give groups in every batch, or in none.")
        X, y, weights = map(np.concatenate, zip(self[:3], later[:3], strict=True))
        groups = None if self.groups is None or later.groups is None else np.append(self.groups, later.groups)
        return Table(X, y, weights, self.classes, groups)

    def _numbered_groups(self) -> np.ndarray | None:
        return None if self.groups is None else numbered(self.groups)

    def in_fixed_order(self, ignored: np.ndarray | None) -> tuple[np.ndarray, "Table"]:
        """The `fixed_order` of the rows, and the table in that order, with zeros in the `ignored` columns."""
        table = self.with_zeros_in(ignored)
        order = fixed_order(table.X, table.y, table.weights, table._numbered_groups())
        return order, table.rows(order)

    def with_logs(self, log_counts: LogCounts | None) -> "Table":
        """With the logs of its counts, if it holds counts."""
        return self if log_counts is None else self._replace(X=log_counts(self.X))

    def distinct(self) -> DistinctRows:
        """Of a table without rows of weight 0."""
        return distinct_rows(self.X, self.y, self.weights, self._numbered_groups())

    def with_zeros_in(self, places: np.ndarray | None) -> "Table":
        """Those columns are made constant, so that the others keep their places."""
        if places is None:
            return self
        X = self.X.copy()
        X[:, places] = 0
        return self._replace(X=X)

    def columns(self, index: Any) -> "Table":
        return self._replace(X=self.X[:, index])

    @property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self.X).any())

    def thinned(self, most: int) -> "Table":
        """At most so many of the copies that the rows stand for, spread evenly over the classes and the table."""
        copies = copies_of(self.weights)
        order = np.argsort(self.y, kind="stable") if copies.sum() > most else np.arange(len(copies))
        places = np.linspace(0, copies.sum() - 1, int(min(most, copies.sum()))).round()
        rows = order[np.searchsorted(np.cumsum(copies[order]), places, side="right")]
        return self._replace(weights=self.weights / copies).rows(rows)

    def sample(self, pad_features: bool = True) -> Sample:
        """With rows of weight 0 added, and perhaps constant features. At least 16 of those keep the algebra dense."""
        width = self.X.shape[1]
        room = padded_size(len(self.y), 64)
        X = padded(self.X, room, padded_size(width, 16) if pad_features else width)
        arrays: Any = X, padded(self.y.astype(np.int32), room), padded(self.weights, room)
        if not self.has_gaps:
            return Sample(arrays[0], arrays[1], arrays[2], self.classes, None)
        observed: Any = ~np.isnan(X)
        return Sample(np.nan_to_num(arrays[0]), arrays[1], arrays[2], self.classes, None, observed=observed)

    def log_bayes_factors(self, shared: bool) -> np.ndarray:
        factors = log_bayes_factors_with_gaps if self.has_gaps else log_bayes_factors
        return np.asarray(factors(self.sample(), shared))[: self.X.shape[1]]


def evenly_spaced(indices: np.ndarray, most: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).round().astype(int)]


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the highest scores, in rising order. Ties, to rounding, go to the first."""
    return np.sort(np.argsort(-scores.round(9), kind="stable")[:count])
