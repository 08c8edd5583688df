"""A row's exposure, or size factor: the known multiple of the rates that its counts were observed at."""

from functools import singledispatch
from typing import Any

from jax import Array

from jaxobc.base.protocols import Thing


@singledispatch
def at_exposure(thing: Thing, exposure: Array) -> Any:
    """The same population, model or classifier, for future points of this scalar exposure."""
    if (own := getattr(thing, "at_exposure", None)) is not None:
        return own(exposure)
    raise ValueError(f"A {type(thing).__name__} has no size factors, so it takes no exposure=.")


def for_row(thing: Thing, exposure: Array | None) -> Any:
    """`at_exposure`, if the row has one."""
    return thing if exposure is None else at_exposure(thing, exposure)
