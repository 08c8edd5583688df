"""Finds the columns that only number the rows. In a file that is sorted by outcome, they would predict it."""

import re

import numpy as np

_NAMES = re.compile(
    r"unnamed: \d+|level_0|index|row[ _.]?(names?|numbers?|nr|no)?|(.*[ _.])?id|.*(?-i:[a-z]I[Dd])", re.I
)
_SUBJECTS = re.compile(
    r"(patient|subject|participant|donor|animal|sample|record|name|mrn|pid)([ _.]?(name|code|number|nr|no))?", re.I
)
_FEWEST = 10  # distinct values
_MOST_UNNAMED = 3  # more such columns are ranks, or a design
_CHANCE = 1e-3


def is_named_as_identifier(name: str) -> bool:
    """Of a column of text."""
    return bool(_NAMES.fullmatch(name) or _SUBJECTS.fullmatch(name))


def _is_serial(values: np.ndarray, columns: int) -> bool:
    """Whether distinct whole numbers rise row by row, or lie too densely to have missed each other by chance."""
    steps = np.diff(values).astype(np.int64)
    room = np.ptp(values) / np.gcd.reduce(steps) + 1
    log_chance = np.log1p(-np.arange(len(values)) / room).sum()
    return bool((steps > 0).all() or log_chance < np.log(_CHANCE / columns))


def row_number_columns(X: np.ndarray, names: list[str]) -> np.ndarray:
    """The places of columns of whole numbers that run like serial numbers, or are named like them. Never all."""
    whole = np.flatnonzero(((X.round() == X) & (abs(X) < 2**53)).all(0))
    distinct = 1 + (np.diff(np.sort(X[:, whole], 0), axis=0) > 0).sum(0)
    named = [place for place in whole[distinct >= _FEWEST] if _NAMES.fullmatch(names[place])]
    unique = whole[distinct == max(len(X), _FEWEST)]
    serial = [place for place in unique if _is_serial(X[:, place], len(whole))]
    found = np.union1d(named, serial if len(serial) <= _MOST_UNNAMED else []).astype(int)
    return found if len(found) < X.shape[1] else found[:0]
