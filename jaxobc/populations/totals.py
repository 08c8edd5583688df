"""Densities that are given each point's total, which cannot be added to other densities as they stand."""

from functools import singledispatch
from typing import NamedTuple

from jaxobc.base.protocols import Thing
from jaxobc.populations.members import Members


class GivenTotal(NamedTuple):
    """Marks densities that are given each point's own total. A drawn point has the total `drawn`, if that is stated."""

    drawn: int | None


@singledispatch
def given_total(thing: Thing) -> GivenTotal | None:
    """None if a population's densities, or a model's, are those of the whole point."""
    return None


def given_totals(members: Members) -> set[GivenTotal | None]:
    """The kinds of density among some members. Those of a stack are alike."""
    return set(map(given_total, members if isinstance(members, tuple) else [members]))
