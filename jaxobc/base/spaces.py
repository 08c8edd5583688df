"""Where points live."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.types import is_float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Space:
    """Points of shape (D,), which are floats; or of shape (), which are the integers below `bins`."""

    shape: tuple[int, ...]
    bins: int | None = None

    def point(self, dtype: np.dtype) -> jax.ShapeDtypeStruct:
        """The shape and type of one point, among floats of this type."""
        return jax.ShapeDtypeStruct(self.shape, dtype if self.bins is None else jnp.int32)

    @property
    def is_discrete(self) -> bool:
        return self.bins is not None or isinstance(self, Counts)

    def holds(self, other: "Space") -> bool:
        """Whether every point of the other space is one of these, as counts are reals."""
        return self == other or (not self.is_discrete and self.shape == other.shape)

    def resized(self, features: int) -> "Space":
        return (Counts if isinstance(self, Counts) else Reals)(features)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        if self.bins is not None:
            return f"Bins({self.bins})"
        return f"{'Counts' if self.is_discrete else 'Reals'}({', '.join(map(str, self.shape))})"

    def __str__(self) -> str:
        return f"{self.bins} bins" if self.bins else f"{self.shape[0]} {'counts' if self.is_discrete else 'features'}"


class Reals(Space):
    """The space of points with a given number of real features."""

    def __init__(self, features: int) -> None:
        super().__init__((checks.whole_number("features", features, 1, checks.MAX_ELEMENTS),))


class Counts(Space):
    """The space of points with a given number of counts.

    A count is a whole number from 0, held as a float.
    """

    def __init__(self, features: int) -> None:
        super().__init__((checks.whole_number("features", features, 1, checks.MAX_ELEMENTS),))


class Bins(Space):
    """The space of points that each fall in one numbered bin.

    A point is a single integer from 0 to ``bins - 1``.
    """

    def __init__(self, bins: int) -> None:
        super().__init__((), checks.whole_number("bins", bins, 1, checks.MAX_ELEMENTS))


def is_point(x: Array) -> Array:
    """Whether a point is free of the marks of bad input: NaN, infinity, or the bin -1."""
    return jnp.isfinite(x).all() if is_float(x) else x >= 0
