"""A fitted classifier's rows and their out-of-fold scores, which are made when they are first needed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from jaxobc.empirical.folds import DistinctRows
from jaxobc.empirical.left_out_error import OF_A_BLEND, OF_ONE_MODEL, OutOfFoldScores
from jaxobc.sklearn._checks import has_normalised_weights, small_weights, warn_of_far_rows
from jaxobc.sklearn._columns import Levels, as_columns, new_levels, warn_of_new_levels
from jaxobc.sklearn._devices import OnDevice
from jaxobc.sklearn._fits import Fit, Recipe, refit_scores
from jaxobc.sklearn._inputs import as_prevalence, feature_names, validated
from jaxobc.sklearn._tables import Table

PRESELECTED = (
    "A BayesianFeatureSelector chose these features on these same rows, so any figure from them would be "
    "far too good. Drop the selector, and use the default or OptimalBayesianClassifier(select=...), which "
    "select anew in each fold. Or give the whole pipeline to jaxobc.sklearn.report."
)
ONE_GROUP = (
    "The rows of a class are all of one group, so none can be left out to show how the classifier does on "
    "new groups. For figures on new rows of the same groups, pass groups=range(len(y))."
)


class Refitting(ClassifierMixin, OnDevice):
    """The state of a fitted classifier. One that was loaded from a file has no `_table`, and only its `_cache`."""

    classes_: np.ndarray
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
        rows = validated(self, X, levels=self._levels, dtype=floats, ensure_all_finite="allow-nan", reset=False)
        new = new_levels(X, self._levels)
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

    def _distinct(self) -> DistinctRows:
        return self._fit.with_logs(self._rows().without_zero_weights()).distinct()

    def _fold_count(self) -> int:
        return self._cached("fold count", lambda: sum(1 for _ in self._distinct().stratified_group_folds()))

    def _bee_applies(self) -> bool:
        """Whether the rows are independent and nothing but the update saw them."""
        check_is_fitted(self)
        recipe = self._recipe
        if recipe.prior is None or recipe.select is not None or recipe.preselected:
            return False
        if self._table is None:
            return "error" not in self._cache and not self._cache.get("refusal")
        if self._table.groups is not None or has_normalised_weights(self._table):
            return False
        return not self._cached("replicates", lambda: self._distinct().has_replicates)

    def _refusal(self) -> str | None:
        """Why the sample can give no honest figures, if it cannot."""
        check_is_fitted(self)
        if self._recipe.preselected:
            return PRESELECTED
        if self._table is None:
            return self._cache.get("refusal")
        if self._table.groups is not None and not self._cached("spans groups", lambda: self._distinct().spans_units):
            return ONE_GROUP
        return small_weights(self._table) if has_normalised_weights(self._table) else None

    def _knows_c(self) -> bool:
        """Whether the class probabilities are other than the sample's shares."""
        return self._recipe.sampling == "stratified" or not self._fit.posterior.learns_c()

    def _out_of_fold(self, halves: bool = False) -> OutOfFoldScores:
        if refusal := self._refusal():
            raise ValueError(refusal)
        table = self._rows()
        recipe = self._recipe
        scores = self._cached(
            "halves" if halves else "folds", lambda: refit_scores(recipe, table, self._distinct(), halves)
        )
        knows_c = self._knows_c() or scores.deflated
        prior = OF_A_BLEND if recipe.blends else OF_ONE_MODEL
        return OutOfFoldScores(scores, self._cached("c", self._fit.expected_c), knows_c, prior)
