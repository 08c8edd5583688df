"""Tells categories from the other things that a column of text holds: numbers, dates, identifiers and free text."""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxobc.sklearn._row_numbers import is_named_as_identifier

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d{{1,2}}\1\d{{1,4}}\b.*|\d{{4}}[-/]\d\d|\d\d?/\d{{4}}|\d\d?:\d\d\b.*"
    rf"|(\w+,? )?(\d\d?(st|nd|rd|th)?[-/. ]*{_MONTH}|{_MONTH}[-/ ]*\d\d?(st|nd|rd|th)?)\b.*"
    rf"|\d\d?{_MONTH}\d+|{_MONTH}[-/ ]*\d{{4}}|\d{{4}}[-/ ]{_MONTH}.*",
    re.I,
)
_PLAIN_NUMBER = re.compile(r"[-+−(']?[\d\s.,']*\d[\d\s.,']*([eE][-+]?\d+)?[-)]?")
_STARTS_AS_NUMBER = re.compile(r"[-+−(<>≤≥=~$€£¥.,\s]*\d.*")
_BAND = re.compile(r"[(\[]?[\d.]+\s*([-–]|to|, )\s*[\d.]+.*")
_FEW = 6  # levels such as "10 mg" or "<65". More are measurements
_SOME = 10  # levels, from which a column can be seen to name its rows
DATE_TYPES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64

AS_NUMBERS = "Drop it, or make it a number such as an age or a number of days."
_DECLARE = "give the column a categorical type, as astype('category') does."


def level_name(value: Any) -> str | None:
    """As text, so that 1, 1.0 and "1" are one level. None for a gap, which a blank is too."""
    if value is None or value != value:
        return None
    is_whole = isinstance(value, float | np.floating) and value.is_integer()
    name = str(int(value) if is_whole else value)
    return name if name.strip() else None


def is_number(name: str) -> bool:
    try:
        return float(name) is not None
    except ValueError:
        return False


def _folded(name: str) -> str:
    """Without case, spaces, a last full stop, or the differences between Unicode's forms of one letter."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def other_spelling(names: Iterable[str], known: Iterable[str] = ()) -> str | None:
    """Words for the first name that is another spelling of an earlier or a known one."""
    known = set(known)
    spellings = {_folded(name): name for name in sorted(known)}
    for name in names:
        if name not in known and (first := spellings.setdefault(_folded(name), name)) != name:
            return f"{first!r} and {name!r}, which differ only in case, spaces or the like"
    return None


def misspelt(spellings: str) -> str:
    return f"has the levels {spellings}. Spell them alike, or if they do differ, {_DECLARE}"


def _matching(pattern: re.Pattern[str], names: Iterable[str]) -> list[str]:
    return [name for name in names if pattern.fullmatch(name.strip())]


def _numbers(names: list[str]) -> str | None:
    plain = _matching(_PLAIN_NUMBER, names)
    like = [name for name in _matching(_STARTS_AS_NUMBER, names) if not _BAND.fullmatch(name.strip())]
    if 2 * len({*like, *plain}) < len(names) or not (plain or len(like) > _FEW):
        return None
    odd = next((name for name in names if not is_number(name)), names[0])
    return (
        f"holds numbers that were read as text, because of values such as {odd!r}. Make them numbers or gaps, as "
        f"decimal=, thousands= and na_values= of pandas.read_csv do. If they are categories, {_DECLARE}"
    )


def _dates(names: list[str]) -> str | None:
    dates = _matching(_DATE, names)
    return f"holds dates or times, such as {dates[0]!r}. {AS_NUMBERS}" if 2 * len(dates) >= len(names) else None


def names_its_rows(counts: Counter[str]) -> bool:
    """Whether most entries are the only one of their level."""
    singles = sum(count == 1 for count in counts.values())
    return singles >= _SOME and 2 * singles > counts.total()


def _free_text(column: str, counts: Counter[str]) -> str | None:
    phrases = sum(count == 1 and len(name.split()) >= 3 for name, count in counts.items())
    is_prose = phrases >= _SOME / 2 and 2 * phrases > len(counts)
    if is_prose or names_its_rows(counts) or (len(counts) >= _SOME and is_named_as_identifier(column)):
        return (
            f"holds free text or identifiers: {len(counts)} different values in {counts.total()} entries. Drop it, "
            "or merge its values into a few. If it names the subjects, pass it as groups=."
        )
    return None


def why_no_categories(column: str, counts: Counter[str]) -> str | None:
    """What a column with these counts of its values holds instead, and the remedy."""
    names = [*counts]
    spellings = other_spelling(names)
    return _dates(names) or _numbers(names) or _free_text(column, counts) or (spellings and misspelt(spellings))
