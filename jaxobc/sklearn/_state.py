"""What a fitted classifier holds, and what it says of new rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from jaxobc.empirical.folds import left_out
from jaxobc.empirical.predictions import Predictions, class_numbers, predictions_of
from jaxobc.sklearn._checks import warn_of_far_rows, warn_of_training_rows
from jaxobc.sklearn._columns import as_columns
from jaxobc.sklearn._devices import OnDevice
from jaxobc.sklearn._features import feature_names, validated
from jaxobc.sklearn._fits import Fit, Recipe
from jaxobc.sklearn._inputs import as_groups, as_prevalence, checked_labels
from jaxobc.sklearn._levels import Levels, new_levels, warn_of_new_levels, with_unused_text
from jaxobc.sklearn._tables import Table


class Fitted(ClassifierMixin, OnDevice):
    """The state of a fitted classifier. One that was loaded from a file has no `_table`, and only its `_cache`."""

    classes_: np.ndarray
    features_: np.ndarray
    positive: Any
    check_level: float | None
    _table: Table | None
    _order: Any = slice(None)  # in which the rows are fitted, and dealt to the folds
    _levels: Levels = {}  # noqa: RUF012 (it is never changed in place)
    _fit: Fit
    _recipe: Recipe
    _loss: np.ndarray
    _cache: dict[str, Any]

    def _given_rows(self) -> Table:
        check_is_fitted(self)
        if self._table is None:
            raise ValueError(
                "This needs the training rows, and a classifier from obc.load has none. It predicts, and keeps error_, "
                "error_interval(), diagnostics(), summary() and evaluate(). For more, fit it again."
            )
        return self._table

    def _rows(self) -> Table:
        """As they are fitted."""
        return self._given_rows().rows(self._order).with_zeros_in(self._recipe.ignored)

    def _new_rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = as_columns(X)
        floats = [np.float64, np.float32]  # either is taken as it is, and cast a chunk at a time
        levels = with_unused_text(X, self._levels, self.features_)
        rows = validated(self, X, levels=levels, dtype=floats, ensure_all_finite="allow-nan", reset=False)
        new = new_levels(X, levels)
        if self.check_level is not None:
            warn_of_new_levels(new, lambda: feature_names(self))
            warn_of_far_rows(self._fit, rows, lambda: feature_names(self))
        return rows

    def _at_rows(self, rows: np.ndarray, function: Callable[[np.ndarray], np.ndarray], prevalence: Any) -> np.ndarray:
        c = as_prevalence(prevalence, self.classes_, self.positive)
        with self._computing():
            return self._fit.at_rows(rows, function, c)

    def _cached(self, name: str, make: Callable[[], Any]) -> Any:
        check_is_fitted(self)
        if name not in self._cache:
            with self._computing():
                self._cache[name] = make()
        return self._cache[name]

    def _on_new_rows(self, X: Any, rows: np.ndarray, y: Any, groups: Any) -> Predictions:
        """`rows` are the `_new_rows` of X."""
        labels = class_numbers("y", checked_labels(X, y, groups), self.classes_.tolist())
        weights = np.ones(len(labels))
        table = Table(rows.astype(float), labels, weights, len(self.classes_), as_groups(groups, len(labels)))
        ignored = self._recipe.ignored
        if self._table is not None and self.check_level is not None:
            warn_of_training_rows(self._rows().without_zero_weights(), table.with_zeros_in(ignored))
        logs = self._at_rows(rows, np.asarray, None)
        order, table = table.in_fixed_order(ignored)
        distinct = table.with_logs(self._fit.log_counts).distinct()
        as_one_fold = left_out(distinct, [distinct.weights], logs[order[distinct.first]])
        return predictions_of(labels, weights, logs, as_one_fold, self._loss, None)
