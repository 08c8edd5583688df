"""Tells categories from the other things that a column of text holds: numbers, dates, identifiers and free text."""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxobc.sklearn._row_numbers import is_named_as_identifier

_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
_DAY = r"\d\d?(st|nd|rd|th)?"
_YEAR = r"(19|20)\d\d"
_DATE = re.compile(
    "|".join(
        [
            r"\d{1,4}([-/.])\d\d?\1\d{1,4}(\D.*)?",  # 2020-01-05 and 5/1/20, with any time
            rf"{_YEAR}\d{{4}}T\d+.*|{_YEAR}[-/][01]\d|\d\d?/{_YEAR}|{_YEAR}年.*",
            rf"(\w+,? )?({_DAY}[-/. ]*{_MONTH}|{_MONTH}[-/. ]*\d+(st|nd|rd|th)?)([^a-z].*)?",  # 05JAN2020 and Jan 5
            rf"\d\d?\.? [^\W\d]+\.? {_YEAR}.*|{_YEAR}[-/ ]{_MONTH}.*",  # a month's name in any language
            r"\d\d?:[0-5]\d\b.*",
        ]
    ),
    re.I,
)
_PLAIN_NUMBER = re.compile(r"[-+−(']?[\s.,]*\d[\d\s.,']*([eE][-+]?\d+)?[-)%]?|[<>≤≥=\s]+\d*[.,]\d+")
_STARTS_AS_NUMBER = re.compile(r"[-+−(<>≤≥=~$€£¥.,\s]*\d.*")
_BAND = re.compile(r"[(\[]?[\d.]+\s*([-–]|to|, )\s*[\d.]+.*")
_FEW = 6  # levels such as "10 mg" or "<65". More are measurements
_SOME = 10  # levels, from which a column can be seen to name its rows
_CHANCE = 1e-3
DATE_TYPES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64

AS_NUMBERS = "Drop it, or make it a number such as an age or a number of days."
_DECLARE = "give the column a categorical type, as pandas's astype('category') does."
IF_CATEGORIES = f"If it holds categories, {_DECLARE}"
_AS_GROUPS = "Drop it, and if it names the subjects, pass it as groups=."


def level_name(value: Any) -> str | None:
    """As text, so that 1, 1.0 and "1" are one level. None for a gap, which a blank is too."""
    if value is None or value != value:
        return None
    is_whole = isinstance(value, float | np.floating) and value.is_integer()
    name = str(int(value) if is_whole else value)
    return name if name.strip() else None


def is_number(name: str) -> bool:
    try:
        float(name)
    except ValueError:
        return False
    return True


def as_parsed(name: str) -> str:
    """The name that a level gets where a file has only numbers or booleans in its column."""
    if name.casefold() in ("true", "false"):
        return name.capitalize()
    return (level_name(float(name)) or name) if is_number(name) else name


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
    """Why these levels look like measurements, if they do. Ranges such as 40-49 are categories."""
    plain = _matching(_PLAIN_NUMBER, names)
    like = [name for name in _matching(_STARTS_AS_NUMBER, names) if not _BAND.fullmatch(name.strip())]
    are_most = 2 * len({*like, *plain}) >= len(names) and (plain or len(like) > _FEW)
    have_fractions = sum("." in name or "," in name for name in plain) >= 2
    if not (are_most or have_fractions or len(plain) > _FEW):
        return None
    odd = next((name for name in names if not is_number(name)), names[0])
    return (
        f"holds numbers that were read as text, because of values such as {odd!r}. Make them numbers or gaps, as "
        f"the options of read_csv for decimal commas and missing values do. {IF_CATEGORIES}"
    )


def _dates(names: list[str]) -> str | None:
    dates = _matching(_DATE, names)
    return f"holds dates or times, such as {dates[0]!r}. {AS_NUMBERS}" if 2 * len(dates) >= len(names) else None


def names_its_rows(counts: Counter[str]) -> bool:
    """Whether most entries are the only one of their level."""
    singles = sum(count == 1 for count in counts.values())
    return singles >= _SOME and 2 * singles > counts.total()


def _free_text(column: str, counts: Counter[str]) -> str | None:
    phrases = sum(count == 1 and len(name.split()) >= 4 for name, count in counts.items())
    is_prose = phrases >= _SOME / 2 and 2 * phrases > len(counts)
    are_serial = len(counts) > _FEW and all(re.search(r"\d{4}", name) for name in counts)
    if is_prose or are_serial or names_its_rows(counts) or (len(counts) >= _SOME and is_named_as_identifier(column)):
        finding = f"holds free text or identifiers: {len(counts)} different values in {counts.total()} entries."
        return f"{finding} {_AS_GROUPS} {IF_CATEGORIES}"
    return None


def why_it_names_subjects(counts: np.ndarray) -> str | None:
    """From the counts (K, levels): whether many levels each lie in one class, as they would not by chance."""
    sizes = counts.sum(0)
    repeated = sizes[sizes > 1]
    if len(repeated) <= _FEW or ((counts > 0).sum(0) > 1).any():
        return None
    shares = counts.sum(1, keepdims=True) / sizes.sum()
    if (shares**repeated).sum(0).prod() > _CHANCE:
        return None
    return f"has {np.count_nonzero(sizes)} levels that each lie in one class, as identifiers do. {_AS_GROUPS}"


def doubt_about_levels(names: list[str]) -> str | None:
    """Words of warning if a categorical type may be a mistake, as it is when a whole frame was cast to one."""
    if spellings := other_spelling(names):
        return f"has {spellings}, and which are kept apart. If they are one, spell them alike."
    if len(names) >= _SOME and not all(name.isdigit() for name in names) and (_dates(names) or _numbers(names)):
        return f"is taken for {len(names)} categories, but looks like numbers or dates, such as {names[0]!r}."
    return None


def why_no_categories(column: str, counts: Counter[str]) -> str | None:
    """What a column with these counts of its values holds instead, and the remedy."""
    names = [*counts]
    spellings = other_spelling(names)
    return _dates(names) or _numbers(names) or _free_text(column, counts) or (spellings and misspelt(spellings))
