"""A fitted classifier's rows and their out-of-fold scores, which are made when they are first needed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from jaxobc.empirical.folds import DistinctRows
from jaxobc.empirical.left_out_error import OF_A_BLEND, OF_ONE_MODEL, OutOfFoldScores
from jaxobc.sklearn._checks import has_normalised_weights, small_weights
from jaxobc.sklearn._devices import OnDevice
from jaxobc.sklearn._fits import Fit, Recipe, refit_scores
from jaxobc.sklearn._tables import Table


class Refitting(ClassifierMixin, OnDevice):
    """The state of a fitted classifier. One that was loaded from a file has no `_table`, and only its `_cache`."""

    classes_: np.ndarray
    _table: Table | None
    _fit: Fit
    _recipe: Recipe
    _loss: np.ndarray
    _cache: dict[str, Any]

    def _given_rows(self) -> Table:
        check_is_fitted(self)
        if self._table is None:
            raise ValueError(
                "This needs the training rows, and a classifier from obc.load has none. It predicts, and keeps error_, "
                "error_interval(), diagnostics() and summary(). For more, fit it again."
            )
        return self._table

    def _rows(self) -> Table:
        table = self._given_rows()
        return self._recipe.without_ignored(table)

    def _cached(self, name: str, make: Callable[[], Any]) -> Any:
        check_is_fitted(self)
        if name not in self._cache:
            with self._computing():
                self._cache[name] = make()
        return self._cache[name]

    def _distinct(self) -> DistinctRows:
        return self._fit.as_modelled(self._rows().without_zero_weights()).distinct()

    def _fold_count(self) -> int:
        return self._cached("fold count", lambda: sum(1 for _ in self._distinct().stratified_group_folds()))

    def _spans_groups(self) -> bool:
        """Whether at least two classes each have rows in several groups."""
        rows = self._distinct()
        labels = np.unique([rows.y, rows.units], axis=1)[0]
        return bool((np.bincount(labels) > 1).sum() >= 2)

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
            return (
                "A BayesianFeatureSelector chose these features on these same rows, so any figure from them would be "
                "far too good. Drop the selector, and use the default or OptimalBayesianClassifier(select=...), which "
                "select anew in each fold. Or cross-validate the whole pipeline."
            )
        if self._table is None:
            return self._cache.get("refusal")
        if self._table.groups is not None and not self._cached("spans groups", self._spans_groups):
            return (
                "The rows of a class are all of one group, so none can be left out to show how the classifier does on "
                "new groups. For figures on new rows of the same groups, fit with groups=range(len(y))."
            )
        return small_weights(self._table) if has_normalised_weights(self._table) else None

    def _out_of_fold(self, halves: bool = False) -> OutOfFoldScores:
        if refusal := self._refusal():
            raise ValueError(refusal)
        table = self._rows()
        recipe = self._recipe
        scores = self._cached(
            "halves" if halves else "folds", lambda: refit_scores(recipe, table, self._distinct(), halves)
        )
        knows_c = recipe.sampling == "stratified" or not self._fit.posterior.learns_c() or scores.deflated
        prior = OF_A_BLEND if recipe.blends else OF_ONE_MODEL
        return OutOfFoldScores(scores, self._cached("c", self._fit.expected_c), knows_c, prior)
