"""Shortcut: the members of a finite model, to be enumerated in place of draws."""

from functools import singledispatch

from jax import Array

from jaxobc.base.protocols import Model, Population


@singledispatch
def member_weights(model: Model) -> Array | None:
    """Shortcut: the probabilities of the members of a finite model."""
    return None


@singledispatch
def member_at(model: Model, index: Array) -> Population:
    """One member of a finite model."""
    raise NotImplementedError
