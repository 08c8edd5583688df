"""Affine maps."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.regions import Region
from jaxobc.base.types import Data, pytree
from jaxobc.numerics import regions
from jaxobc.numerics.linalg import dense
from jaxobc.populations.bijectors.base import Bijector, check_sizes


@pytree
class Affine(Bijector):
    """x = A z + b, where A is a matrix or a diagonal."""

    A: Array
    b: Array

    @property
    def elementwise(self) -> bool:
        return self.A.ndim == self.b.ndim

    def _inverted(self) -> Array:
        return 1 / self.A if self.elementwise else dense.inverse(self.A)

    def forward(self, z: Array, y: Array | int) -> Array:
        return dense.act(self.A, z) + self.b

    def inverse(self, x: Array, y: Array | int) -> Array:
        return dense.act(self._inverted(), x - self.b)

    def log_slopes(self, x: Array, y: Array | int) -> Array:
        return super().log_slopes(x, y) if self.elementwise else -dense.log_abs_det(self.A)

    def check_shape(self, classes: int | None, features: int) -> None:
        check_sizes("b", self.b.shape, (features,))
        if self.elementwise:
            check_sizes("A", self.A.shape, (features,))
        else:
            checks.shaped("The bijector's A", self.A, (features, features), "to match the features")

    def image(self, region: Region | None) -> Region | None:
        return None if region is None else regions.mapped(region, self.A, self._inverted(), self.b)

    def projected(self, A: Array) -> tuple[Array, "Affine"]:
        inner = A * self.A[None] if self.elementwise else dense.matmul(A, self.A)
        shift = (A * self.b[None]).sum(1)
        return inner, Affine(jnp.ones_like(shift), shift)

    def reversed(self) -> "Affine":
        inverted = self._inverted()
        return Affine(inverted, -dense.act(inverted, jnp.broadcast_to(self.b, max(len(self.b), len(self.A)))))


def affine(A: Data = 1.0, b: Data = 0.0) -> Bijector:
    """A bijector that scales, mixes and shifts the features.

    It is x = A z + b. Errors that are exact stay exact under it.

    Args:
        A: An invertible matrix (D, D); a scale for each feature, (D,); or one scale.
        b: A shift, (D,) or a scalar.

    Raises:
        ValueError: If A is singular.

    Examples:
        >>> population = obc.gaussian_population(mean=[[0], [2]], cov=1)
        >>> moved = obc.transform(population, obc.affine(10, 5))
        >>> obc.predict(obc.bayes_classifier(moved), [[14], [16]]).tolist()
        [0, 1]
    """
    dtype = checks.float_dtype(A, b)
    A = checks.numbers("A", A)
    b = checks.numbers("b", b)
    if b.ndim > 1 or A.ndim > 2 or len(set(A.shape)) > 1:
        raise ValueError(f"A must be a scalar, (D,) or (D, D), and b a scalar or (D,), not {A.shape} and {b.shape}.")
    ok = checks.finite("A", A, dtype) & checks.finite("b", b, dtype)
    A = A[None] if A.ndim == 0 else A
    b = b.reshape(-1)
    invertible = A != 0
    if A.ndim == 2:
        xp = checks.namespace(A)
        try:
            inverse = np.linalg.inv(A) if xp is np else dense.inverse(A)
        except np.linalg.LinAlgError:
            inverse = np.full_like(A, np.nan)
        # The diagonal of |inverse| |A| does not change with the units on either side.
        invertible = (abs(inverse) * abs(A).T).sum(1) * np.finfo(dtype).eps < 0.25
    ok &= checks.require(invertible, f"A must be invertible, but is singular in {dtype}.")
    return Affine(checks.cast(A, dtype, ok), checks.cast(b, dtype, ok))
