"""Populations and models of some of their features."""

from functools import singledispatch
from typing import Any

from jax import Array

from jaxobc.base.protocols import Thing


@singledispatch
def marginalise(thing: Thing, features: Array) -> Any:
    """The marginal on these features."""
    raise ValueError(f"A {type(thing).__name__} on {thing.space} has no marginal.")
