"""A fitted classifier's out-of-fold scores, which are made when they are first needed."""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxobc.empirical.folds import DistinctRows
from jaxobc.empirical.left_out_error import OF_A_BLEND, OF_ONE_MODEL, OutOfFoldScores
from jaxobc.empirical.predictions import Predictions, predictions_of
from jaxobc.sklearn._checks import has_normalised_weights, small_weights
from jaxobc.sklearn._fits import refit_scores
from jaxobc.sklearn._state import Fitted

PRESELECTED = (
    "A BayesianFeatureSelector chose these features on these same rows, so any figure from them would be "
    "far too good. Drop the selector, and use the default or OptimalBayesianClassifier(select=...), which "
    "select anew in each fold. Or give the whole pipeline to jaxobc.sklearn.report."
)
ONE_GROUP = (
    "The rows of a class are all of one group, so none can be left out to show how the classifier does on "
    "new groups. For figures on new rows of the same groups, pass groups=range(len(y))."
)


class Refitting(Fitted):
    """A fitted classifier that can fit itself again without each fold."""

    def _distinct(self) -> DistinctRows:
        return self._rows().without_zero_weights().with_logs(self._fit.log_counts).distinct()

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
        recipe = self._recipe
        scores = self._cached(
            "halves" if halves else "folds", lambda: refit_scores(recipe, self._rows(), self._distinct(), halves)
        )
        knows_c = self._knows_c() or scores.deflated
        prior = OF_A_BLEND if recipe.blends else OF_ONE_MODEL
        return OutOfFoldScores(scores, self._cached("c", self._fit.expected_c), knows_c, prior)

    def _out_of_fold_logs(self) -> np.ndarray:
        """Each row's log probabilities, in the caller's order."""
        out_of_fold = self._out_of_fold()
        counts = self._given_rows().weights[self._order] > 0
        logs = np.empty((len(counts), len(self.classes_)))
        logs[counts] = out_of_fold.log_probabilities[out_of_fold.left_out.entries]
        if not counts.all():  # the fit itself never saw these
            logs[~counts] = self._at_rows(self._rows().X[~counts], np.asarray, None)
        return logs[np.argsort(np.arange(len(logs))[self._order])]

    def _predictions(self) -> Predictions:
        out_of_fold = self._out_of_fold()
        _, y, weights, *_ = self._given_rows()
        found = predictions_of(
            y, weights, self._out_of_fold_logs(), out_of_fold.left_out, self._loss, self._fold_count()
        )
        if not self._knows_c():
            return found
        return found._replace(reweighting=out_of_fold.c / np.maximum(found.prevalences, 1e-300))
