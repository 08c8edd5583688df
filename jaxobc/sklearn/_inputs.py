"""Data and parameters as people hold them: with masks and missing values, or named by the classes' labels."""

import reprlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing, check_array, check_consistent_length, check_X_y, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from jaxobc.base import checks
from jaxobc.base.frames import column_names, gaps_as_nan, require_same_order
from jaxobc.empirical.diagnostics import Request
from jaxobc.sklearn import _columns
from jaxobc.sklearn._columns import Levels
from jaxobc.sklearn._tables import as_weights
from jaxobc.sklearn._text import is_number, level_name, misspelt, other_spelling


def _as_numbers(X: Any, place: int, name: Any) -> list[float]:
    """A column of text that has to hold numbers, of which a blank is a gap."""
    values = _columns.entries(X, place)
    names = [level_name(int(each) if isinstance(each, bool | np.bool_) else each) for each in values]
    if odd := next((each for each in names if each is not None and not is_number(each)), None):
        raise ValueError(
            f"The column {name!r} holds values such as {odd!r}, where numbers are needed. Mend them. Categories "
            "must be text in the fit too, or for a selector or your own prior, encoded as pandas.get_dummies does."
        )
    return [np.nan if each is None else float(each) for each in names]


def with_numbered_levels(X: Any, levels: Levels) -> np.ndarray:
    """A table of floats, with NaN for gaps."""
    columns = _columns.types_of(X)
    apart = _columns.not_of_numbers(X).keys() | levels.keys()
    table = np.empty((len(X), len(columns)))
    if plain := [place for place in range(len(columns)) if place not in apart]:
        table[:, plain] = np.asarray(gaps_as_nan(_safe_indexing(X, plain, axis=1)), float)
    for place in apart:
        if place in levels:
            table[:, place] = _columns.numbered_levels(X, place, levels[place])
        else:
            table[:, place] = _as_numbers(X, place, columns[place][0])
    return table


def _other_names(X: Any) -> list[str]:
    """As text, the names of a frame's columns that scikit-learn ignores, since they are not text."""
    names = column_names(X)
    return [] if all(isinstance(name, str) for name in names) else [*map(str, names)]


def feature_names(estimator: Any) -> list[str]:
    """What a report calls each column of the fit."""
    others = getattr(estimator, "_other_names", ()) or range(estimator.n_features_in_)
    return [*getattr(estimator, "feature_names_in_", (f"column {name}" for name in others))]


def require_fitted_columns(estimator: Any, X: Any) -> None:
    """scikit-learn's check of a frame's columns, for where the names in the fit or here are not text."""
    if hasattr(estimator, "feature_names_in_"):
        names = _other_names(X)
        wanted = [*estimator.feature_names_in_]
        is_comparable = sorted(names) == sorted(wanted)
    else:
        names = [*map(str, column_names(X))]
        wanted = getattr(estimator, "_other_names", [])
        is_comparable = len(names) == len(wanted)
    if is_comparable and names != wanted:
        raise ValueError(
            f"X has the columns {reprlib.repr(names)}, but those of the fit were {reprlib.repr(wanted)}. They must "
            "have the same names in the same order. To read them by position, pass X.to_numpy()."
        )


def validated(estimator: Any, X: Any, *y: Any, levels: Levels, reset: bool = True, **options: Any) -> Any:
    """As `validate_data`, with gaps as NaN and categories as the numbers of their `levels`."""
    if not reset:
        require_fitted_columns(estimator, X)
    others = _columns.not_of_numbers(X)
    dated = [name for place, (name, dtype) in others.items() if _columns.holds_dates(X, place, dtype)]
    _columns.refuse([*map(_columns.dated, dated)])
    odd = Collection if column_names(X) else str  # scikit-learn has its own words for an array of other things
    has_text = any(isinstance(each, odd) for place in others for each in _columns.entries(X, place))
    is_mixed = has_text or bool(levels and _columns.types_of(X))
    checks.require(is_mixed or not levels, "X must be a frame or a 2-D array with the columns of the fit.")
    if is_mixed:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    numbers = with_numbered_levels(X, levels) if is_mixed else gaps_as_nan(X)
    try:
        if is_mixed:
            checked = (check_X_y if y else check_array)(numbers, *y, estimator=estimator, **options)
        else:
            checked = validate_data(estimator, numbers, *y, reset=reset, **options)
    except ValueError as error:
        if column_names(X) and "X contains infinity" in str(error):
            name = column_names(X)[np.isinf(np.asarray(numbers, float)).any(0).argmax()]
            raise ValueError(f"The column {name!r} holds infinity. Make it a number or a gap.") from None
        raise
    if reset:
        estimator._other_names = _other_names(X)
    return checked


def _is_missing(label: Any) -> bool:
    if isinstance(label, tuple):
        return any(map(_is_missing, gaps_as_nan(label)))
    return label is None or label != label


def _require_all(name: str, labels: Any, advice: str) -> None:
    missing = [*map(_is_missing, np.asarray(labels, object).flat)]
    checks.require(~np.array(missing, bool), lambda row: f"{name} is NaN, masked or missing in row {row}. {advice}")


def as_groups(groups: Any, rows: int) -> np.ndarray | None:
    """Names of any kind, such as numbers, text or tuples."""
    if groups is None:
        return None
    if getattr(groups, "shape", ())[1:] == (1,):
        groups = np.ravel(np.asarray(gaps_as_nan(groups)))
    is_flat = len(getattr(groups, "shape", (rows,))) == 1
    is_listed = np.iterable(groups) and not isinstance(groups, str | Mapping | set) and is_flat
    checks.require(is_listed and len(groups) == rows, f"groups must be a list of {rows} names, one for each row.")
    listed = gaps_as_nan(groups)
    names = np.fromiter(
        (tuple(each) if isinstance(each, list) else each for each in np.asarray(listed, object).tolist()), object, rows
    )
    _require_all("groups", names, "Give the row a group of its own.")
    return names


def _as_labels(y: Any) -> Any:
    """Of their own type. scikit-learn would make floats of nullable integers and booleans, and a class of NaT."""
    if y is None or issparse(y):
        return y
    labels = gaps_as_nan(y)
    array = np.asarray(labels)
    if isinstance(labels, list | tuple) or array.dtype.kind not in "biu":
        _require_all("y", labels, "Drop the row.")
    if array.dtype.kind in "OU" and not _columns.is_declared(getattr(y, "dtype", None)):
        spellings = other_spelling(dict.fromkeys(each for each in array.ravel().tolist() if isinstance(each, str)))
        checks.require(spellings is None, lambda: f"y {misspelt(str(spellings))}")
    return array


def training_rows(estimator: Any, X: Any, y: Any, sample_weight: Any, **options: Any) -> tuple[np.ndarray, ...]:
    """Checked X in float64, labels and weights. X and the weights are copies, for an estimator to keep."""
    require_same_order(X=X, y=y, sample_weight=sample_weight)
    X, y = validated(estimator, X, _as_labels(y), dtype=np.float64, copy=True, **options)
    check_classification_targets(y)
    return X, y, as_weights(gaps_as_nan(sample_weight), len(y))


def checked_labels(X: Any, y: Any, groups: Any) -> np.ndarray:
    require_same_order(X=X, y=y, groups=groups)
    labels = column_or_1d(_as_labels(y))
    check_consistent_length(X, labels)
    check_classification_targets(labels)
    return labels


def class_numbers(name: str, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := set(labels.tolist()) - set(places):
        raise ValueError(f"{name} holds the label {unknown.pop()!r}, which is not among the classes {[*places]}.")
    return np.array([places[label] for label in labels.tolist()])


def require_two_classes(labels: np.ndarray, weights: np.ndarray) -> None:
    checks.require(np.ptp(labels[weights > 0]) > 0, "At least 2 classes are needed, but the sample has 1 class.")


def in_class_order(name: str, value: Any, classes: np.ndarray) -> Any:
    """A dict, Series or frame that is indexed by the classes' labels, as an array in their order.

    An index of 0, 1, ..., or one that names no class, says nothing, and then the entries are taken as they stand.
    """
    wanted = classes.tolist()
    if isinstance(value, Mapping):
        checks.require(set(value) == set(wanted), f"{name} has the keys {list(value)}, but the classes are {wanted}.")
        return [value[label] for label in wanted]
    axes = getattr(value, "axes", ())
    array = checks.numbers(name, value)
    for axis, labels in enumerate(map(list, axes)):
        if set(labels) == set(wanted) and len(labels) == len(wanted):
            array = array.take([labels.index(label) for label in wanted], axis)
        elif set(labels) & set(wanted) and labels != list(range(len(labels))):
            raise ValueError(f"{name} is indexed by {labels}, but the classes are {wanted}.")
    return array


def loss_in_class_order(loss: Any, classes: np.ndarray) -> tuple[Any, list[Any]]:
    """A loss `in_class_order`; and the labels of a frame's rows that are no class, which are put last."""
    wanted = classes.tolist()
    rows = list(loss.index) if len(getattr(loss, "axes", ())) == 2 else []
    if not set(wanted) < set(rows) or rows == list(range(len(rows))):
        return in_class_order("loss", loss, classes), []
    further = [label for label in rows if label not in wanted]
    return in_class_order("loss", loss.loc[wanted + further].reset_index(drop=True), classes), further


def further_labels(decisions: int, named: list[Any], classes: np.ndarray) -> list[Any]:
    """What `predict` gives for the decisions that are no class: their rows' numbers, if those are the classes' too."""
    labels = classes.tolist()
    if labels == list(range(len(labels))) or decisions == len(labels):
        return list(range(len(labels), decisions))
    if not named or any(isinstance(each, str) != isinstance(labels[0], str) for each in named):
        raise ValueError(
            f"loss has {decisions} rows for the classes {labels}, so predict needs a label for each further decision. "
            "Give a frame whose index has the classes and then those labels: text if the classes are, else numbers."
        )
    return named


def positive_place(positive: Any, classes: np.ndarray) -> int | None:
    """Its place among the classes. Unless it is named, only labels such as 0 and 1 have one."""
    labels = classes.tolist()
    if positive is None:
        return 1 if labels in ([0, 1], [-1, 1]) else None
    checks.require(
        np.ndim(positive) == 0 and positive in labels,
        f"positive must be one of the classes {labels}, not {positive!r}.",
    )
    return labels.index(positive)


def required_place(positive: Any, classes: np.ndarray) -> int:
    if (place := positive_place(positive, classes)) is None:
        raise ValueError(
            f"Which of the classes {classes.tolist()} is positive, the one that the test looks for? Pass positive=, or "
            "name it once, in OptimalBayesianClassifier(positive=...) or with set_params, which needs no new fit."
        )
    return place


def as_request(classes: np.ndarray, positive: Any, level: Any, prevalence: Any, threshold: Any) -> Request:
    """Three classes or more need no positive one, unless there is a prevalence or a threshold."""
    is_mean = positive is None and prevalence is None and threshold is None and len(classes) > 2
    return Request(
        classes,
        None if is_mean else required_place(positive, classes),
        checks.share("level", level),
        None if prevalence is None else checks.share("prevalence", prevalence),
        None if threshold is None else checks.share("threshold", threshold),
    )


def as_prevalence(prevalence: Any, classes: np.ndarray, positive: Any) -> np.ndarray | None:
    """Class probabilities. One number is that of the positive one of two classes."""
    if prevalence is None:
        return None
    c = checks.numbers("prevalence", in_class_order("prevalence", prevalence, classes)).astype(float)
    if c.ndim == 0 and len(classes) == 2:
        c = np.where(np.arange(2) == required_place(positive, classes), c, 1 - c)
    is_valid = c.shape == classes.shape and (c >= 0).all() and abs(c.sum() - 1) < 1e-6
    checks.require(
        is_valid,
        f"prevalence must be a probability for each of the classes {classes.tolist()}, and sum to 1. "
        "With two classes it may be that of the positive one alone.",
    )
    return c
