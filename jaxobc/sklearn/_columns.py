"""Columns of text and categories, as the numbers of their levels."""

import re
import reprlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from jaxobc.base.frames import column_types, gaps_as_nan
from jaxobc.sklearn import _text
from jaxobc.sklearn._checks import ModelCheckWarning
from jaxobc.sklearn._tables import Table

Levels = dict[int, dict[str, int]]
"""For the place of each column of categories, the number of each level."""

NEW_LEVELS = "These levels count as gaps, since the fit had no rows of them, or too few to save"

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


def _names(X: Any, place: int, known: Iterable[str] = ()) -> list[Any]:
    """Each entry's level, or None. A number or a boolean is the `known` level that a file's reader would so parse."""
    parsed = {_text.as_parsed(level): level for level in known} | {level: level for level in known}
    names = ((each, _text.level_name(each)) for each in entries(X, place))
    return [name if name is None or isinstance(each, str) else parsed.get(name, name) for each, name in names]


def _counted(X: Any, place: int, known: Iterable[str] = ()) -> Counter[str]:
    return Counter(filter(None, _names(X, place, known)))


def is_declared(dtype: Any) -> bool:
    """Whether a type says that its values are categories."""
    return bool(_CATEGORIES.match(str(dtype)))


def _is_of_pandas(dtype: Any) -> bool:
    return type(dtype).__name__ == "CategoricalDtype"


def _holds_categories(X: Any, place: int, dtype: Any) -> bool:
    """Text that is all numbers is not, and nor are declared numbers that have an order or are only two."""
    texts = {each for each in entries(X, place) if isinstance(each, str)}
    if not is_declared(dtype):
        return not all(map(_text.is_number, filter(str.strip, texts)))
    names = [*map(str, dtype.categories)] if _is_of_pandas(dtype) else [*_counted(X, place)]
    are_numbers = not texts and all(map(_text.is_number, names))
    return not (are_numbers and (getattr(dtype, "ordered", False) or len(names) <= 2))


def refuse(problems: list[str]) -> None:
    if problems:
        more = [f"{len(problems) - 10} more columns are refused too."] if len(problems) > 10 else []
        raise ValueError("\n".join(problems[:10] + more)) from None


def _problem(name: Any, words: str) -> str:
    return f"The column {name!r} {words}"


def dated(name: Any) -> str:
    return _problem(name, f"holds dates or times. {_text.AS_NUMBERS}")


def levels_in(X: Any, *, takes_any: bool = False) -> Levels:
    """Of a sample to fit. Unless it `takes_any`, what is neither numbers nor categories is refused by name."""
    levels = {}
    problems = []
    for place, (name, dtype) in not_of_numbers(X).items():
        if holds_dates(X, place, dtype):
            problems.append(dated(name))
        elif not _holds_categories(X, place, dtype):
            continue
        elif not takes_any:
            counts = _counted(X, place)
            is_trusted = is_declared(dtype) and not _text.names_its_rows(counts)
            if counts and not is_trusted and (why := _text.why_no_categories(str(name), counts)):
                problems.append(_problem(name, why))
        levels[place] = {level: number for number, level in enumerate(_counted(X, place))}
    refuse([] if takes_any else problems)
    return levels


def new_levels(X: Any, levels: Levels) -> dict[int, list[str]]:
    """Those that the columns of a fit have here, and did not have there. Another spelling of a known one is refused."""
    columns = types_of(X)
    found = {}
    problems = []
    for place, known in levels.items():
        if place < len(columns) and (new := [level for level in _counted(X, place, known) if level not in known]):
            name, dtype = columns[place]
            found[place] = new
            if not is_declared(dtype) and (spellings := _text.other_spelling(new, known)):
                problems.append(_problem(name, _text.misspelt(spellings)))
    refuse(problems)
    return found


def with_new_levels(X: Any, levels: Levels, earlier: np.ndarray) -> Levels:
    """Of a further batch, which is checked as the first was. A column that had only gaps may yet hold categories."""
    levels = {
        place: {} for place in levels_in(X) if place < earlier.shape[1] and np.isnan(earlier[:, place]).all()
    } | levels
    new = new_levels(X, levels)
    return {
        place: {level: number for number, level in enumerate([*known, *new.get(place, ())])}
        for place, known in sorted(levels.items())
    }


def with_unused_text(X: Any, levels: Levels, used: np.ndarray) -> Levels:
    """A column that the fit did not use, as when it was empty there, may hold any text."""
    unused = np.setdiff1d([*not_of_numbers(X)], used).astype(int).tolist()
    return {place: {} for place in unused if _holds_categories(X, place, None)} | levels


def refuse_identifiers(X: Any, table: Table, levels: Levels) -> None:
    """A subject's name in its repeated measures would predict its class. A declared category gets a warning."""
    columns = types_of(X) if levels else []
    for place, known in levels.items():
        seen = ~np.isnan(table.X[:, place])
        counts = np.zeros((table.classes, len(known)))
        np.add.at(counts, (table.y[seen], table.X[seen, place].astype(int)), 1)
        name, dtype = columns[place]
        if (why := _text.why_it_names_subjects(counts)) and not is_declared(dtype):
            refuse([_problem(name, f"{why} {_text.IF_CATEGORIES}")])
        elif why:
            warnings.warn(_problem(name, why), ModelCheckWarning, stacklevel=3)


def warn_of_new_levels(new: dict[int, list[str]], names: Callable[[], list[str]]) -> None:
    if new:
        listed = "; ".join(f"{reprlib.repr(levels)} in {names()[place]!r}" for place, levels in new.items())
        warnings.warn(f"{NEW_LEVELS}: {listed}.", ModelCheckWarning, stacklevel=4)


def numbered_levels(X: Any, place: int, known: dict[str, int]) -> list[float]:
    """A level that is not known is a gap."""
    return [known.get(level, np.nan) for level in _names(X, place, known)]


def by_frequency(table: Table, levels: Levels) -> tuple[Table, Levels]:
    """With the levels numbered from the commonest, so that neither their names nor the rows' order matters."""
    X = table.X.copy() if levels else table.X
    renumbered = {}
    for place, known in levels.items():
        seen = ~np.isnan(X[:, place])
        numbers = X[seen, place].astype(int)
        totals = np.bincount(numbers, table.weights[seen], len(known)).round(9)
        order = sorted(known, key=lambda level: (-totals[known[level]], level.casefold().strip(), level))
        renumbered[place] = {level: number for number, level in enumerate(order)}
        X[seen, place] = np.argsort([known[level] for level in order])[numbers]
    return table._replace(X=X), renumbered
