"""Data and parameters as people hold them: with masks and missing values, or indexed by the classes' labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from jaxobc.base import checks
from jaxobc.base.frames import gaps_as_nan
from jaxobc.sklearn._tables import as_weights


def training_rows(estimator: Any, X: Any, y: Any, sample_weight: Any, **options: Any) -> tuple[np.ndarray, ...]:
    """Checked X in float64, labels and weights."""
    labels = gaps_as_nan(y)
    if isinstance(labels, list) or getattr(labels, "dtype", None) == object:  # noqa: E721
        missing = [label != label for label in np.asarray(labels, object).flat]
        checks.require(~np.array(missing, bool), lambda row: f"y is NaN, masked or missing in row {row}. Drop the row.")
    X, y = validate_data(estimator, gaps_as_nan(X), labels, dtype=np.float64, **options)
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
