"""The switch that turns shortcuts off, so that tests can hold each to the plain path, which defines the answer."""

import contextlib
import typing
from typing import Literal

import jax

Shortcut = Literal[
    "unrolling",  # small matrices as grids of scalars
    "batch-last",  # stacks of matrices with the stack as their last axis
    "drawn statistics",  # a Gaussian sample's means and scatter in place of its points
    "padding",  # all of a study's sizes in one loop, with rows of weight 0
    "stages",  # a sweep's trial as several programs, each of which is compiled once
    "planes",  # an OBC that concrete counts show to be linear, or a quadric
    "shared posteriors",  # an estimator that borrows its rule's posterior
    "shared refits",  # a resampling estimator's refits from one product, or from one set of distances
    "exact routes",  # closed forms for errors, their variances and left-out densities
    "lines",  # in a sweep, a quadric's error along a few lines
    "fewer points",  # in a sweep, the least risk on a quarter of the points of a count
    "tables",  # in a sweep, counts and their densities from a table for each feature
    "coordinates",  # integrating in whitened, untransformed or selected coordinates
    "products",  # distances from many centres, and tallies under many weights, by matrix products
    "low rank",  # a posterior's scale as a diagonal and a factor
    "rank-one updates",  # a Gaussian model after one more point, with no new factorisation
    "strata",  # quasi-random normal draws whose tails are known beforehand
    "caches",  # traced and compiled programs kept between calls
]
ALL: tuple[Shortcut, ...] = typing.get_args(Shortcut)

_off = jax.make_user_context(frozenset())  # part of the key of every cache of JAX's


def state() -> frozenset[Shortcut]:
    """The shortcuts that are off, for the key of a cache that is not JAX's."""
    return _off.value


def is_on(shortcut: Shortcut) -> bool:
    return shortcut not in _off.value


def turned_off(*shortcuts: Shortcut) -> contextlib.AbstractContextManager[None]:
    """A context in which this thread does without these shortcuts."""
    if unknown := set(shortcuts) - set(ALL):
        raise ValueError(f"There is no shortcut {unknown.pop()!r}.")
    return _off(_off.value | frozenset(shortcuts))
