"""Columns of text and categories, as the numbers of their levels."""

import reprlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxobc.sklearn import _text
from jaxobc.sklearn._checks import ModelCheckWarning
from jaxobc.sklearn._columns import (
    dated,
    entries,
    holds_categories,
    holds_dates,
    is_declared,
    not_of_numbers,
    problem,
    refuse,
    types_of,
)
from jaxobc.sklearn._tables import Table

Levels = dict[int, dict[str, int]]
"""For the place of each column of categories, the number of each level."""

NEW_LEVELS = "These levels count as gaps, since the fit had no rows of them, or too few to save"


def _names(X: Any, place: int, known: Iterable[str] = ()) -> list[Any]:
    """Each entry's level, or None. A number or a boolean is the `known` level that a file's reader would so parse."""
    parsed = {_text.as_parsed(level): level for level in known} | {level: level for level in known}
    names = ((each, _text.level_name(each)) for each in entries(X, place))
    return [name if name is None or isinstance(each, str) else parsed.get(name, name) for each, name in names]


def _counted(X: Any, place: int, known: Iterable[str] = ()) -> Counter[str]:
    return Counter(filter(None, _names(X, place, known)))


def levels_in(X: Any, *, takes_any: bool = False) -> Levels:
    """Of a sample to fit. Unless it `takes_any`, what is neither numbers nor categories is refused by name."""
    levels = {}
    problems = []
    for place, (name, dtype) in not_of_numbers(X).items():
        if holds_dates(X, place, dtype):
            problems.append(dated(name))
        elif not holds_categories(X, place, dtype):
            continue
        elif not takes_any:
            counts = _counted(X, place)
            is_trusted = is_declared(dtype) and not _text.names_its_rows(counts)
            if counts and not is_trusted and (why := _text.why_no_categories(str(name), counts)):
                problems.append(problem(name, why))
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
                problems.append(problem(name, _text.misspelt(spellings)))
    refuse(problems)
    return found


def with_new_levels(X: Any, levels: Levels, earlier: np.ndarray) -> Levels:
    """Of a further batch, which is checked as the first was. A column that had only gaps may yet hold categories."""
    were_empty = np.flatnonzero(np.isnan(earlier).all(0))
    levels = {place: {} for place in levels_in(X) if place in were_empty} | levels
    new = new_levels(X, levels)
    return {
        place: {level: number for number, level in enumerate([*known, *new.get(place, ())])}
        for place, known in sorted(levels.items())
    }


def with_unused_text(X: Any, levels: Levels, used: np.ndarray) -> Levels:
    """A column that the fit did not use, as when it was empty there, may hold any text."""
    unused = np.setdiff1d([*not_of_numbers(X)], used).astype(int).tolist()
    return {place: {} for place in unused if holds_categories(X, place, None)} | levels


def refuse_identifiers(X: Any, table: Table, levels: Levels) -> None:
    """A subject's name in its repeated measures would predict its class. A declared category gets a warning."""
    columns = types_of(X) if levels else []
    for place, known in levels.items():
        seen = ~np.isnan(table.X[:, place])
        counts = np.zeros((table.classes, len(known)))
        np.add.at(counts, (table.y[seen], table.X[seen, place].astype(int)), 1)
        name, dtype = columns[place]
        if (why := _text.why_it_names_subjects(counts)) and not is_declared(dtype):
            refuse([problem(name, f"{why} {_text.IF_CATEGORIES}")])
        elif why:
            warnings.warn(problem(name, why), ModelCheckWarning, stacklevel=3)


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
