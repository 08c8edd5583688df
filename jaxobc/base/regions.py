"""Decision regions that some populations can integrate over exactly."""

from typing import NamedTuple

from jax import Array


class Quadric(NamedTuple):
    """Class 1 is where d.A d + a.d + b > 0, for d = frame (x - origin).

    A plane has no A and no frame. Otherwise each is a matrix, a diagonal or one number for a multiple of I. A
    frame that whitens the classes keeps float32 from squaring their condition number.
    """

    A: Array | None
    a: Array
    b: Array
    origin: Array
    frame: Array | None = None


class Intervals(NamedTuple):
    """Two classes that take turns along one feature.

    Attributes:
        edges: Where the class changes, rising and padded with infinity.
        first: 1.0 if class 1 holds the far left, else 0.0.
    """

    edges: Array
    first: Array


Region = Quadric | Intervals
"""A description of two decision regions that some populations can integrate over exactly."""
