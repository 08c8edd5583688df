"""What a bijector must offer."""

import abc
import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.frames import in_label_order
from jaxobc.base.regions import Region
from jaxobc.base.spaces import Space
from jaxobc.base.things import Wrapper
from jaxobc.base.types import Data


class Bijector(abc.ABC):
    """An invertible map of the features, for use in `transform`.

    It goes from the coordinates z of what is transformed to the observed features x. It may differ by class.
    """

    @property
    def by_class(self) -> bool:
        """Whether the classes have different maps."""
        return False

    @property
    def elementwise(self) -> bool:
        """Whether each feature is mapped on its own."""
        return True

    @abc.abstractmethod
    def forward(self, z: Array, y: Array | int) -> Array:
        """x, for one point of class y."""

    @abc.abstractmethod
    def inverse(self, x: Array, y: Array | int) -> Array:
        """z, which is not finite outside the domain."""

    def log_slopes(self, x: Array, y: Array | int) -> Array:
        """Terms that sum to log |det dz/dx|: one for each feature, if the map is elementwise."""
        return jnp.log(abs(jax.jvp(lambda point: self.inverse(point, y), (x,), (jnp.ones_like(x),))[1]))

    @abc.abstractmethod
    def check_shape(self, classes: int | None, features: int) -> None:
        """Raise a `ValueError` unless the map suits so many classes and features."""

    def on(self, space: Space) -> Self:
        """The map for such points, if it left them open."""
        return self

    def select(self, features: Array) -> Self:
        """An elementwise map on some of its features."""
        return jax.tree.map(lambda leaf: leaf if leaf.shape[-1] == 1 else leaf[..., features], self)

    def image(self, region: Region | None) -> Region | None:
        """Shortcut: a region of z as a region of x."""
        return None

    def preimage(self, region: Region) -> Region | None:
        """Shortcut: a region of x as a region of z."""
        undo = self.reversed()
        return None if undo is None else undo.image(region)

    def check_centres(self, centres: Array) -> None:
        """Raise a `ValueError` if the images of classes at these centres cannot be told apart in their float type."""

    def reversed(self) -> "Bijector | None":
        """Shortcut: the inverse of an affine map, as a bijector."""
        return None

    def projected(self, A: Array) -> tuple[Array, "Bijector"]:
        """A matrix B and a bijector g, such that A forward(z) = g(B z)."""
        raise ValueError(
            "project is exact only through an affine bijector. Project before you transform, or use marginal to keep "
            "some features."
        )

    def require_elementwise(self, purpose: str) -> None:
        if not self.elementwise:
            raise ValueError(f"{purpose} needs a bijector that maps each feature on its own.")

    def pull(self, x: Array, y: Array | int, observed: Array | None = None) -> tuple[Array, Array, Array]:
        """z, log |det dz/dx| and whether x is in the domain. The first two are finite stand-ins if it is not."""
        stand_in = jax.lax.stop_gradient(self.forward(jnp.zeros_like(x), y))
        if observed is not None:
            self.require_elementwise("observed=")
            x = jnp.where(observed, x, stand_in)
        inside = jnp.isfinite(self.inverse(x, y)).all()
        x = jnp.where(inside, x, stand_in)
        slopes = self.log_slopes(x, y)
        return self.inverse(x, y), (slopes if observed is None else jnp.where(observed, slopes, 0)).sum(), inside


def check_domain(name: str, x: Array, inside: Any) -> None:
    """Raise for the first of the concrete points that is not `inside`."""
    checks.require(
        inside,
        lambda row: (
            f"Row {row} of {name}, {np.asarray(x[row])}, is outside the domain of the bijector. "
            "Drop the point, or widen the bijector's range."
        ),
    )


class Transformed(Wrapper):
    """A thing of z, carried to x by a bijector."""

    bijector: Bijector

    def marginal(self, features: Array) -> Self:
        self.bijector.require_elementwise("marginal")
        return dataclasses.replace(self, base=self.base.marginal(features), bijector=self.bijector.select(features))

    def project(self, A: Array) -> Self:
        inner, bijector = self.bijector.projected(A)
        return dataclasses.replace(self, base=self.base.project(inner), bijector=bijector)


def parameter_values(name: str, value: Data, dtype: np.dtype) -> tuple[Any, Any]:
    """A parameter given once, by feature, or by class and feature, as (1 or K, 1 or D); and whether it is finite."""
    array = checks.numbers(name, in_label_order(value, int(getattr(value, "ndim", 0) == 2)))
    if array.ndim > 2:
        raise ValueError(f"{name} must be a scalar, (features,) or (classes, features), but has shape {array.shape}.")
    return array[(None,) * (2 - array.ndim)], checks.finite(name, array, dtype)


def parameter(name: str, value: Data, dtype: np.dtype, *, positive: bool = False) -> Array:
    array, ok = parameter_values(name, value, dtype)
    if positive:
        ok &= checks.require(array > 0, lambda *at: f"{name} must be positive, but {checks.entry(name, array, at)}.")
    return checks.cast(array, dtype, ok)


def check_sizes(name: str, sizes: tuple[int, ...], wanted: tuple[int | None, ...]) -> None:
    if any(size not in (1, want) for size, want in zip(sizes, wanted, strict=True)):
        raise ValueError(f"The bijector's {name} has shape {sizes}, which does not broadcast to {wanted}.")
