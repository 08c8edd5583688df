"""Keeps the lines of docs/reference.md equal to the docstrings. ``python -m tests.reference_page`` rewrites them."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import jaxobc as obc

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
ENTRY = re.compile(r"^- `([\w.]+)`:.*$", re.MULTILINE)


def summary(name):
    """The first sentence of a public name's docstring."""
    if name == "__version__":
        return "The version of jaxobc."
    is_method = name.partition(".")[0] in obc.sklearn.__all__
    value = attrgetter(name)(obc.sklearn if is_method else obc)
    first_line = inspect.getdoc(value).splitlines()[0]
    return re.split(r"(?<=\.) ", first_line.replace("``", "`"))[0]


def renewed(page):
    return ENTRY.sub(lambda entry: f"- `{entry[1]}`: {summary(entry[1])}", page)


if __name__ == "__main__":
    PAGE.write_text(renewed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
