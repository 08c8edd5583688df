"""Reads the columns of a frame or an array that may not hold numbers, and says what they hold."""

import re
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from jaxobc.base.frames import column_types, gaps_as_nan
from jaxobc.sklearn import _text

# How the names of types start, in NumPy, pandas, polars and Arrow.
_NUMBERS = re.compile(r"(u?int|float)\d|double|bool", re.I)
_CATEGORIES = re.compile("categor|enum|dictionary", re.I)
_DATES = re.compile("date|time|duration|period", re.I)


def as_columns(X: Any) -> Any:
    """A list of rows that hold text, as an array that keeps each entry's type."""
    if isinstance(X, list | tuple) and all(isinstance(row, list | tuple) for row in X):
        return np.array(X, object) if any(isinstance(each, str) for row in X for each in row) else X
    return X


def types_of(X: Any) -> list[tuple[Any, Any]]:
    """The name and type of each column. An array's are named by their places."""
    if isinstance(X, np.ndarray):
        return [(place, X.dtype) for place in range(X.shape[1])] if X.ndim == 2 else []
    return column_types(X)


def not_of_numbers(X: Any) -> dict[int, tuple[Any, Any]]:
    """By place, the name and type of the columns whose type is not one of numbers or booleans."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "biufc":
        return {}
    columns = types_of(X)
    others = {dtype for dtype in {dtype for _, dtype in columns} if not _NUMBERS.match(str(dtype))}
    return {place: column for place, column in enumerate(columns) if column[1] in others}


def entries(X: Any, place: int) -> list[Any]:
    """Of one column, as Python's own values."""
    if isinstance(X, np.ndarray):
        return gaps_as_nan(X[:, place].tolist())
    column = _safe_indexing(X, place, axis=1)
    return gaps_as_nan(column.to_pylist() if hasattr(column, "to_pylist") else column.to_list())


def holds_dates(X: Any, place: int, dtype: Any) -> bool:
    """A cast would read these in whatever unit they are held, and NaT as -9e18."""
    if _DATES.match(str(dtype)):
        return True
    return any(issubclass(kind, _text.DATE_TYPES) for kind in set(map(type, entries(X, place))))


def is_declared(dtype: Any) -> bool:
    """Whether a type says that its values are categories."""
    return bool(_CATEGORIES.match(str(dtype)))


def holds_categories(X: Any, place: int, dtype: Any) -> bool:
    """Text that is all numbers is not, and nor are declared numbers that have an order or are only two."""
    texts = {each for each in entries(X, place) if isinstance(each, str)}
    if not is_declared(dtype):
        return not all(map(_text.is_number, filter(str.strip, texts)))
    is_of_pandas = type(dtype).__name__ == "CategoricalDtype"
    names = {*filter(None, map(_text.level_name, dtype.categories if is_of_pandas else entries(X, place)))}
    are_numbers = not texts and all(map(_text.is_number, names))
    return not (are_numbers and (getattr(dtype, "ordered", False) or len(names) <= 2))


def refuse(problems: list[str]) -> None:
    if problems:
        more = [f"{len(problems) - 10} more columns are refused too."] if len(problems) > 10 else []
        raise ValueError("\n".join(problems[:10] + more)) from None


def problem(name: Any, words: str) -> str:
    return f"The column {name!r} {words}"


def dated(name: Any) -> str:
    return problem(name, f"holds dates or times. {_text.AS_NUMBERS}")
