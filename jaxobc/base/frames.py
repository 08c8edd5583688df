"""What masked arrays, Series and frames say beyond their values: their gaps, and their labels."""

import itertools
import reprlib
import sys
from collections import Counter
from typing import Any

import numpy as np

from jaxobc.base.types import Data


def gaps_as_nan(value: Data) -> Data:
    """Masked entries and pandas's NA as NaN. A frame keeps its names, and what has no gaps is left as it is."""
    if isinstance(value, list | tuple) and any(isinstance(each, list | tuple | np.ma.MaskedArray) for each in value):
        return [*map(gaps_as_nan, value)]
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return np.where(value.mask, np.nan, value.data if value.dtype.kind in "biuf" else value.data.astype(object))
    if (pandas := sys.modules.get("pandas")) is None:
        return value
    if isinstance(value, list | tuple):
        return [np.nan if each is pandas.NA else each for each in value]
    if isinstance(value, pandas.DataFrame | pandas.Series):
        plain = all(isinstance(each, np.dtype) and each != object for each in np.atleast_1d(value.dtypes))  # noqa: E721
        has_na = not plain and value.isna().to_numpy().any()
        return value.astype(object).where(value.notna(), np.nan) if has_na else value
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        value = np.asarray(value, object if pandas.isna(np.asarray(value)).any() else None)
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        return np.where(pandas.isna(value), np.nan, value)
    return np.nan if value is pandas.NA else value


def in_label_order(value: Data, axes: int = 1) -> Data:
    """A Series or frame whose first `axes` are labelled 0, 1, ... in some order, sorted by those labels."""
    for axis, labels in enumerate(getattr(value, "axes", ())[:axes]):
        if set(labels) == set(range(len(labels))):
            value = value.take(np.argsort(list(labels)), axis=axis)
    return value


def in_decision_order(loss: Data) -> Data:
    """A loss `in_label_order`. If a frame has rows beyond those labelled as its columns are, they come last."""
    loss = in_label_order(loss, 2)
    if len(axes := getattr(loss, "axes", ())) != 2:
        return loss
    rows, columns = map(list, axes)
    if not set(columns) < set(rows):
        return loss
    places = {label: place for place, label in enumerate(columns)}
    return loss.take(np.argsort([places.get(label, len(columns)) for label in rows], kind="stable"))


def column_types(value: Data) -> list[tuple[Any, Any]]:
    """The name and type of each column of a frame of pandas, polars or Arrow. An array has none."""
    if hasattr(type(value), "column_names"):
        return list(zip(value.column_names, value.schema.types, strict=True))
    return list(zip(value.columns, value.dtypes, strict=True)) if hasattr(type(value), "columns") else []


def column_names(value: Data) -> list[Any]:
    return [name for name, _ in column_types(value)]


def _is_reordered(first: Any, second: Any) -> bool:
    """Whether two indexes put the same rows in different places.

    Integers are often left over from a split or a reset, so they count only if both indexes hold the very same ones.
    """
    if len(first) != len(second) or first.equals(second):
        return False
    ours = first.tolist()
    theirs = second.tolist()
    if first.dtype.kind in "iu" or second.dtype.kind in "iu":
        return ours != theirs and Counter(ours) == Counter(theirs)
    known = set(ours)
    return any(label in known and label != own for own, label in zip(ours, theirs, strict=True))


def require_same_order(**arguments: Data) -> None:
    """Refuse Series and frames with an entry for each row, if their labels would pair them otherwise than by position.

    Either may be meant: an index may be stale, and a permutation test shuffles y on purpose.
    """
    if (pandas := sys.modules.get("pandas")) is None:
        return
    labelled = {name: each for name, each in arguments.items() if isinstance(each, pandas.Series | pandas.DataFrame)}
    for (first, ours), (name, theirs) in itertools.combinations(labelled.items(), 2):
        if _is_reordered(ours.index, theirs.index):
            raise ValueError(
                f"The index of {name} has the rows of {first} in another order. To pair them by index, pass "
                f"{name}.loc[{first}.index]; to pair them by position, pass {name}.to_numpy()."
            )


def require_same_columns(name: str, names: list[Any], wanted: list[Any], whose: str) -> None:
    """Refuse the names that are wanted, in another order."""
    if names != wanted and Counter(names) == Counter(wanted):
        raise ValueError(
            f"{name} is labelled {reprlib.repr(names)}, which are {whose} in another order. Put them in the same "
            f"order, {reprlib.repr(wanted)}."
        )
