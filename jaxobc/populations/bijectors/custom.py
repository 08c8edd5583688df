"""A user's own pair of functions as a bijector."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.spaces import Space
from jaxobc.base.types import pytree, static
from jaxobc.compiler.closures import PointFunctions, hoisted
from jaxobc.numerics.linalg import dense
from jaxobc.populations.bijectors.base import Bijector


@pytree
class Custom(Bijector, PointFunctions):
    """Two functions of one point that undo each other."""

    there: Callable[[Array], Array]
    back: Callable[[Array], Array]
    is_elementwise: bool = static()
    domain: Space | None = static(default=None)

    @property
    def elementwise(self) -> bool:
        return self.is_elementwise

    def outputs(self, point: Array) -> tuple[Array, Array]:
        return self.there(point), self.back(point)

    def explicit(self, point: Array) -> Self:
        return dataclasses.replace(self, there=hoisted(self.there, point), back=hoisted(self.back, point))

    def on(self, space: Space) -> Self:
        return dataclasses.replace(self, domain=space)

    def select(self, features: Array) -> Self:
        return self.on(Space((len(features),)))

    def forward(self, z: Array, y: Array | int) -> Array:
        return jnp.asarray(self.there(z), z.dtype)

    def inverse(self, x: Array, y: Array | int) -> Array:
        return jnp.asarray(self.back(x), x.dtype)

    def log_slopes(self, x: Array, y: Array | int) -> Array:
        return super().log_slopes(x, y) if self.elementwise else dense.log_abs_det(jax.jacfwd(self.inverse)(x, y))

    def check_shape(self, classes: int | None, features: int) -> None:
        z = jnp.linspace(0.2, 0.7, features)
        x = checks.shaped("The result of forward", self.forward(z, 0), z.shape, "that of a point")
        back = checks.shaped("The result of inverse", self.inverse(x, 0), z.shape, "that of a point")
        if self.elementwise:
            same = ~(abs(self.forward(z[::-1], 0)[::-1] - x) > 1e-3 * abs(x))
            checks.require(same, "elementwise=True means one function for every feature, but forward tells them apart.")
        checks.require(~(abs(back - z) > 0.05), "inverse(forward(z)) is not z: the functions do not undo each other.")


def bijector(
    forward: Callable[[Array], Array], inverse: Callable[[Array], Array], *, elementwise: bool = False
) -> Bijector:
    """A bijector made from your own function and its inverse.

    Both are differentiable functions of one point, from (D,) to (D,).

    Args:
        forward: From a thing's own coordinates z to the observed features x.
        inverse: From x to z. It must return NaN or infinity outside its domain.
        elementwise: Whether they apply one scalar function to every feature. That makes densities cheaper, and
            allows `marginal` and ``observed=``.

    Raises:
        ValueError: If `forward` or `inverse` is not a function.

    Examples:
        >>> population = obc.gaussian_population(mean=[[0], [2]], cov=1)
        >>> sinh = obc.bijector(jax.numpy.sinh, jax.numpy.arcsinh, elementwise=True)
        >>> obc.predict_proba(obc.transform(population, sinh), [1.5]).argmax().item()
        1
    """
    if not (callable(forward) and callable(inverse)):
        raise ValueError("forward and inverse must be functions.")
    return Custom(jax.tree_util.Partial(forward), jax.tree_util.Partial(inverse), bool(elementwise))
