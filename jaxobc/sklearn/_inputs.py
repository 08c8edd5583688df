"""Labels, groups and parameters as people hold them: with masks and missing values, or named by the classes' labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from jaxobc.base import checks
from jaxobc.base.frames import gaps_as_nan, require_same_order
from jaxobc.empirical.diagnostics import Request
from jaxobc.sklearn import _columns
from jaxobc.sklearn._features import validated
from jaxobc.sklearn._tables import as_weights
from jaxobc.sklearn._text import misspelt, other_spelling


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
