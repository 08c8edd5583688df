"""Bayesian feature filtering as a scikit-learn selector."""

import zlib
from typing import Any, Self

import numpy as np
import scipy.special
from scipy.sparse import issparse
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from jaxobc.base import checks
from jaxobc.base.frames import column_types, gaps_as_nan
from jaxobc.sklearn._devices import OnDevice
from jaxobc.sklearn._features import require_fitted_columns
from jaxobc.sklearn._inputs import require_two_classes, training_rows
from jaxobc.sklearn._tables import Table, evenly_spaced, highest

_MARK = "chosen by jaxobc on these rows"  # in a dtype's metadata, which copies, frames and scalers keep


def was_selected_on(X: Any) -> bool:
    """Whether a selector chose these columns on these rows."""
    dtypes = [getattr(X, "dtype", None), *(dtype for _, dtype in column_types(X))]
    return any(_MARK in (getattr(dtype, "metadata", None) or ()) for dtype in dtypes)


def _checksums(X: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(row.astype(np.float64).tobytes()) for row in X], np.uint32)


class _Marking(SelectorMixin):
    _checksums = np.zeros(0, np.uint32)  # of the training rows

    def transform(self, X: Any) -> Any:
        """Reduce X to the selected features. A masked entry counts as NaN."""
        require_fitted_columns(self, X)
        X = gaps_as_nan(X)
        kept = super().transform(X)
        if issparse(X) or self.get_support().all():
            return kept
        rows = np.asarray(X)
        if np.isin(_checksums(rows[evenly_spaced(np.arange(len(rows)), 64)]), self._checksums).mean() < 0.25:
            return kept
        kept = np.asarray(kept)
        dtype = kept.dtype if kept.dtype.kind == "f" else np.float64
        return kept.astype(np.dtype(dtype, metadata={_MARK: True}))


class BayesianFeatureSelector(_Marking, OnDevice):
    """A scikit-learn selector of the features most likely to differ between classes.

    It ranks them by `jaxobc.feature_log_odds`, and takes only numbers without gaps.

    An error estimate from the rows that chose the features would be far too low. So the selector marks those rows in
    what it returns, and an `OptimalBayesianClassifier` that is fitted to them predicts, but refuses to report.
    Cross-validate the whole pipeline, or use ``OptimalBayesianClassifier(select=...)``. The mark is in the array's
    dtype. It survives slices, pandas frames, imputers and scalers, but not a step that builds a new array, such as PCA
    or polars output.

    Args:
        count: The most features to keep. None keeps those that more probably differ than not.
        probability: The prior probability that a feature differs.
        shared: Whether only the means may differ, and not the variances.
        device: Where to compute, such as "gpu" or "gpu:1". By default the CPU, unless JAX_PLATFORMS leaves it out.

    Attributes:
        scores_: Each feature's posterior log odds of differing.
        probabilities_: The same as probabilities.
    """

    def __init__(
        self, count: int | None = 10, *, probability: float = 0.01, shared: bool = False, device: str | None = None
    ) -> None:
        self.count = count
        self.probability = probability
        self.shared = shared
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Score the features."""
        if self.count is not None:
            checks.whole_number("count", self.count, 1, 2**63)
        chance = checks.share("probability", self.probability)
        X, y, weights = training_rows(self, X, y, sample_weight, levels={})
        classes, labels = np.unique(y, return_inverse=True)
        require_two_classes(labels, weights)
        table = Table(X, labels, weights, len(classes))
        with self._computing():
            factors = table.log_bayes_factors(checks.one_of("shared", self.shared, (True, False)))
        self._checksums = _checksums(X)
        self.scores_ = factors + scipy.special.logit(chance)
        self.probabilities_ = scipy.special.expit(self.scores_)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        if self.count is None:
            return self.scores_ > 0
        return np.isin(np.arange(len(self.scores_)), highest(self.scores_, int(self.count)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
