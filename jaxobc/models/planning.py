"""Shortcut: what a model says in closed form of the points that it has yet to see."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any, NamedTuple

from jax import Array

from jaxobc.base.types import Sampling
from jaxobc.protocols import Model


class ClosedForm(NamedTuple):
    """A value, which is right where it `holds`. That is True if the types alone promise it."""

    value: Array
    holds: Any = True


@singledispatch
def exact_mocu(model: Model, loss: Array) -> ClosedForm | None:
    """The OBC's expected error less the expected Bayes error."""
    return None


@singledispatch
def exact_forecast(model: Model, counts: Array, bounds: tuple[int, ...], loss: Array) -> ClosedForm | None:
    """The OBC's expected error after so many more points of each class, which are at most the static `bounds`."""
    return None


Updated = Callable[[Array, Array], tuple[Array, Array]]
"""Of one more point and its label: the effective c, (K,), and the log densities at some points, (K, n)."""


@singledispatch
def rank_one_update(model: Model, points: Array, sampling: Sampling) -> Updated | None:
    """The effective population at these points after one more, with no new factorisation."""
    return None
