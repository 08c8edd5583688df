"""The out-of-fold report of any estimator or pipeline."""

import warnings
from typing import Any

import numpy as np
import sklearn
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from jaxobc.base import checks
from jaxobc.base.frames import column_names, gaps_as_nan
from jaxobc.empirical.diagnostics import Diagnostics
from jaxobc.empirical.folds import DistinctRows, left_out, numbered
from jaxobc.empirical.predictions import Predictions, class_numbers
from jaxobc.sklearn._checks import ModelCheckWarning
from jaxobc.sklearn._classifier import OptimalBayesianClassifier
from jaxobc.sklearn._columns import as_columns, not_of_numbers
from jaxobc.sklearn._features import with_numbered_levels
from jaxobc.sklearn._fits import column_kinds, log_counts_of
from jaxobc.sklearn._folds import ONE_GROUP, PRESELECTED
from jaxobc.sklearn._inputs import as_groups, as_request, checked_labels, require_two_classes
from jaxobc.sklearn._levels import NEW_LEVELS, Levels, by_frequency, levels_in
from jaxobc.sklearn._selector import was_selected_on
from jaxobc.sklearn._tables import Table

_SKETCH = 64  # the random combinations of a sparse matrix's columns that tell its rows apart


def _as_numbers(X: Any, rows: int) -> tuple[np.ndarray, Levels]:
    """A table that stands for any X in making the folds."""
    if issparse(X):
        X = X @ np.random.default_rng(0).normal(size=(X.shape[1], _SKETCH))
    elif not column_names(X):
        X = as_columns(gaps_as_nan(X))
        is_text = isinstance(X, list | tuple) and isinstance(X[0], str)
        X = np.asarray(X, object if is_text else None).reshape(rows, -1)
    levels = levels_in(X, takes_any=True)
    numbers = with_numbered_levels(X, levels) if not_of_numbers(X) else np.asarray(gaps_as_nan(X), float)
    return np.where(np.isfinite(numbers), numbers, np.nan), levels


def _ordered_rows(X: Any, y: np.ndarray, groups: np.ndarray | None) -> tuple[np.ndarray, DistinctRows]:
    """The fixed order and the distinct rows, as `OptimalBayesianClassifier` finds them."""
    numbers, levels = _as_numbers(X, len(y))
    table = by_frequency(Table(numbers, y, np.ones(len(y)), y.max() + 1, groups), levels)[0]
    names = [*map(str, column_names(X))] or [f"column {place}" for place in range(numbers.shape[1])]
    kinds = column_kinds(table, [*levels], names)
    if kinds["ignored"] is not None:
        warnings.warn(
            f"These columns number the rows, and would predict the outcome in a file sorted by it: "
            f"{np.take(names, kinds['ignored']).tolist()}. Unless the estimator leaves them out, drop them.",
            ModelCheckWarning,
            stacklevel=3,
        )
    order, table = table.in_fixed_order(kinds["ignored"])
    log_counts = log_counts_of(table, kinds["categorical"]) if kinds["counts"] else None
    return order, table.with_logs(log_counts).distinct()


def _named_in(estimator: Any) -> Any:
    """The `positive` class of an `OptimalBayesianClassifier`, which may end a pipeline or be searched over."""
    if hasattr(estimator, "steps"):
        return _named_in(estimator[-1])
    if hasattr(estimator, "estimator"):
        return _named_in(estimator.estimator)
    return estimator.positive if isinstance(estimator, OptimalBayesianClassifier) else None


def _takes_groups(estimator: Any) -> bool:
    if sklearn.get_config()["enable_metadata_routing"]:
        return bool(get_routing_for_object(estimator).consumes("fit", ["groups"]))
    splits_by_them = get_routing_for_object(getattr(estimator, "cv", None)).consumes("split", ["groups"])
    return bool(splits_by_them or has_fit_parameter(estimator, "groups"))


def _scores(fit: Any, X: Any, classes: np.ndarray, called: np.ndarray) -> np.ndarray:
    """Its log probabilities, or else its decision function, or else its calls."""
    if hasattr(fit, "predict_proba"):
        own = np.log(np.maximum(np.asarray(fit.predict_proba(X), float), 1e-300))
    elif hasattr(fit, "decision_function"):
        own = np.asarray(fit.decision_function(X))
        is_by_pairs = any(isinstance(each, str) and each == "ovo" for each in fit.get_params().values())
        checks.require(own.ndim == 1 or not is_by_pairs, "The estimator must score each class: use 'ovr', not 'ovo'.")
        own = np.c_[-own, own] if own.ndim == 1 else own
    else:
        return np.eye(len(classes))[called]
    checks.require(own.shape[1] == len(fit.classes_), "The estimator must give one score for each class.")
    scores = np.full((len(own), len(classes)), np.log(1e-300))  # stays so for a class that the fold held whole
    scores[:, class_numbers("classes_", fit.classes_, classes.tolist())] = own
    return scores


def _fold_of_each(rows: DistinctRows, held: list[np.ndarray]) -> np.ndarray:
    """For each row of a sample without weights. Rows that are equal by chance are dealt in turn."""
    by_place = np.argsort(rows.place, kind="stable")
    earlier = np.argsort(by_place) - (np.cumsum(rows.weights) - rows.weights)[rows.place]
    return (np.cumsum(held, 0).round()[:, rows.place] <= earlier).sum(0)


def _training_rows(y: np.ndarray, folds: np.ndarray, fold: int) -> np.ndarray:
    """The other folds' rows, less a few so that every fit has the same class counts (Austin and others, 2025).

    Otherwise a fit lacks most of the class that it is then scored on, and a constant classifier's AUC is under 0.5.
    """
    kept = folds != fold
    for label in range(y.max() + 1):
        rows = np.flatnonzero(y == label)
        held = np.bincount(folds[rows], minlength=fold + 1)
        if 2 * held.max() <= len(rows):
            others = rows[folds[rows] != fold]
            from_the_next = np.argsort((folds[others] - fold) % (folds.max() + 1), kind="stable")
            kept[others[from_the_next[: held.max() - held[fold]]]] = False
    return kept


def report(
    estimator: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    positive: Any = None,
    level: float = 0.95,
    prevalence: float | None = None,
    threshold: float | None = None,
) -> Diagnostics:
    """Cross-validated error, AUC and calibration of any scikit-learn classifier, with intervals.

    It is fitted anew in each of ten folds. They are those of `OptimalBayesianClassifier`: they keep together a group,
    and copies and near replicates, and do not depend on the order of the rows. Every figure is counted from the
    out-of-fold predictions. Use `versus` on the result for a paired comparison with a baseline.

    Args:
        estimator: A scikit-learn classifier, pipeline or search. It is cloned, and left as it is. Without
            `predict_proba` it gets no Brier score or calibration, and its AUC is that of its `decision_function`.
        X: Whatever its `fit` takes, with a row for each case.
        y: The labels.
        groups: Each row's subject. They are passed on to a `fit` that asks for them.
        positive: As in `OptimalBayesianClassifier.diagnostics`, and so are the other options. By default it is the
            `positive` of such a classifier, also at the end of a pipeline.

    Examples:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from sklearn.dummy import DummyClassifier
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> ours, baseline = (obc.sklearn.report(each, X, y) for each in (GaussianNB(), DummyClassifier()))
        >>> ours.versus(baseline)["error"].high < 0
        True
    """
    checks.require(
        hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator),
        f"estimator must be a scikit-learn classifier, or a pipeline of one, not a {type(estimator).__name__}.",
    )
    checks.require(not get_tags(estimator).input_tags.pairwise, "X must hold features, and not a precomputed kernel.")
    checks.require(not was_selected_on(X), PRESELECTED)
    labels = checked_labels(X, y, groups)
    classes, numbers = np.unique(labels, return_inverse=True)
    require_two_classes(numbers, np.ones(len(numbers)))
    request = as_request(classes, _named_in(estimator) if positive is None else positive, level, prevalence, threshold)
    subjects = as_groups(groups, len(labels))
    order, rows = _ordered_rows(X, numbers, subjects)
    checks.require(rows.spans_units, ONE_GROUP if groups is not None else "At least two classes need two rows each.")
    held = [*rows.stratified_group_folds()]
    folds = _fold_of_each(rows, held)
    X = X.tocsr() if issparse(X) else X
    calls = []
    scores = []
    for fold, out in enumerate(held):
        train = order[_training_rows(numbers[order], folds, fold)]
        options = {"groups": numbered(subjects[train])} if subjects is not None and _takes_groups(estimator) else {}
        fit = clone(estimator).fit(_safe_indexing(X, train), labels[train], **options)
        test = _safe_indexing(X, order[rows.first[out > 0]])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", NEW_LEVELS, ModelCheckWarning)  # as a fold's rare levels are
            calls.append(class_numbers("What the estimator predicts", np.ravel(fit.predict(test)), classes.tolist()))
            scores.append(_scores(fit, test, classes, calls[-1]))
    checks.require(not np.isnan(np.concatenate(scores)).any(), "The estimator gave NaN as a score.")
    found = left_out(rows, held, np.concatenate(scores))
    entries = found.entries[np.argsort(order)]
    called = np.concatenate(calls)[entries]
    weights = np.ones(len(numbers))
    predictions = Predictions(
        y=numbers,
        weights=weights,
        scores=found.log_densities[entries],
        are_probabilities=hasattr(fit, "predict_proba"),
        called=called,
        decided=called,
        loss=1 - np.eye(len(classes)),
        effects=found.effects(numbers, weights),
        reweighting=np.ones(len(classes)),
        folds=len(held),
    )
    return request.counted_from(predictions)
