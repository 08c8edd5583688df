"""X as a checked table of numbers, and the names of its columns."""

import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing, check_array, check_X_y
from sklearn.utils.validation import validate_data

from jaxobc.base import checks
from jaxobc.base.frames import column_names, gaps_as_nan
from jaxobc.sklearn import _columns
from jaxobc.sklearn._levels import Levels, numbered_levels
from jaxobc.sklearn._text import is_number, level_name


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
            table[:, place] = numbered_levels(X, place, levels[place])
        else:
            table[:, place] = _as_numbers(X, place, columns[place][0])
    return table


def feature_names(estimator: Any) -> list[str]:
    """What a report calls each column of the fit."""
    if hasattr(estimator, "feature_names_in_"):
        return [*estimator.feature_names_in_]
    names = getattr(estimator, "_other_names", ()) or map(str, range(estimator.n_features_in_))
    return [name if name[:1].isalpha() else f"column {name}" for name in names]


def require_fitted_columns(estimator: Any, X: Any) -> None:
    """Check a frame's columns against the fit's, where scikit-learn does not.

    It ignores names that are not text, and its version 1.6 ignores all those of polars 2. A fit keeps such names as
    `_other_names`.
    """
    names = [*map(str, column_names(X))]
    if hasattr(estimator, "feature_names_in_"):
        wanted = [*estimator.feature_names_in_]
        are_text = all(isinstance(name, str) for name in column_names(X))
        is_comparable = not are_text and sorted(names) == sorted(wanted)
    else:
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
    # A frame's lists and the like count as text, so that the error names the column. scikit-learn refuses an array's.
    text_type = Collection if column_names(X) else str
    has_text = any(isinstance(each, text_type) for place in others for each in _columns.entries(X, place))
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
        estimator._other_names = [] if hasattr(estimator, "feature_names_in_") else [*map(str, column_names(X))]
    return checked
