"""Data and parameters as people hold them: with masks and missing values, or indexed by the classes' labels."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from jaxobc.base import checks
from jaxobc.base.frames import gaps_as_nan
from jaxobc.sklearn._tables import as_weights


def _holds_numbers(column: Any) -> bool:
    try:
        return np.asarray(column).dtype.kind not in "Mm" and np.asarray(gaps_as_nan(column), float) is not None
    except (TypeError, ValueError):
        return False


def validated(estimator: Any, X: Any, *y: Any, **options: Any) -> Any:
    """As `validate_data`, with gaps as NaN. Columns of a frame that are not numbers are refused by name."""
    try:
        return validate_data(estimator, gaps_as_nan(X), *y, **options)
    except (TypeError, ValueError):
        if names := [name for name in getattr(X, "columns", ()) if not _holds_numbers(X[name])]:
            raise ValueError(
                f"The columns {reprlib.repr(names)} hold text, categories or dates, but features must be numbers. "
                "Drop them, or encode them, as pandas.get_dummies or scikit-learn's OneHotEncoder does."
            ) from None
        raise


def unordered_columns(X: Any) -> list[Any]:
    """The names of a frame's columns that are three or more categories in no order."""
    dtypes = X.dtypes.items() if hasattr(getattr(X, "dtypes", None), "items") else ()
    return [name for name, dtype in dtypes if getattr(dtype, "ordered", True) is False and len(dtype.categories) > 2]


def _require_all(name: str, labels: Any, advice: str) -> None:
    missing = [label is None or label != label for label in np.asarray(labels, object).flat]
    checks.require(~np.array(missing, bool), lambda row: f"{name} is NaN, masked or missing in row {row}. {advice}")


def as_groups(groups: Any, rows: int) -> np.ndarray | None:
    """Names of any kind, such as numbers, text or tuples."""
    if groups is None:
        return None
    if getattr(groups, "ndim", 1) == 2 and groups.shape[1] == 1:
        groups = np.ravel(gaps_as_nan(groups))
    is_listed = np.iterable(groups) and not isinstance(groups, str | Mapping | set) and getattr(groups, "ndim", 1) == 1
    checks.require(is_listed and len(groups) == rows, f"groups must be a list of {rows} names, one for each row.")
    listed = gaps_as_nan(groups)
    names = np.fromiter(
        (tuple(each) if isinstance(each, list) else each for each in np.asarray(listed, object).tolist()), object, rows
    )
    _require_all("groups", names, "Give the row a group of its own.")
    return names


def training_rows(estimator: Any, X: Any, y: Any, sample_weight: Any, **options: Any) -> tuple[np.ndarray, ...]:
    """Checked X in float64, labels and weights."""
    labels = gaps_as_nan(y)
    if isinstance(labels, list) or getattr(labels, "dtype", None) == object:  # noqa: E721
        _require_all("y", labels, "Drop the row.")
    X, y = validated(estimator, X, labels, dtype=np.float64, **options)
    check_classification_targets(y)
    return X, y, as_weights(gaps_as_nan(sample_weight), len(y))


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
    axes, array = getattr(value, "axes", ()), checks.numbers(name, value)
    for axis, labels in enumerate(map(list, axes)):
        if set(labels) == set(wanted) and len(labels) == len(wanted):
            array = array.take([labels.index(label) for label in wanted], axis)
        elif set(labels) & set(wanted) and labels != list(range(len(labels))):
            raise ValueError(f"{name} is indexed by {labels}, but the classes are {wanted}.")
    return array


def as_prevalence(prevalence: Any, classes: np.ndarray) -> np.ndarray | None:
    """Class probabilities. One number is that of the second of two classes."""
    if prevalence is None:
        return None
    c = checks.numbers("prevalence", in_class_order("prevalence", prevalence, classes)).astype(float)
    c = np.array([1 - c, c]) if c.ndim == 0 and len(classes) == 2 else c
    is_valid = c.shape == classes.shape and (c >= 0).all() and abs(c.sum() - 1) < 1e-6
    checks.require(
        is_valid,
        f"prevalence must be a probability for each of the classes {classes.tolist()}, and sum to 1. "
        "With two classes it may be that of the second alone.",
    )
    return c
