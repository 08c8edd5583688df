"""Fixtures of the studies' tests."""

import pytest

from jaxobc.compiler import layout


@pytest.fixture
def as_if_long():
    """Every sweep gets the program of a long one, whatever its number of trials."""
    with layout.repeats(layout.OFTEN):
        yield
