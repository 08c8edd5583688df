"""Two-class rules given by the coefficients of their discriminant."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Space
from jaxobc.base.regions import Quadric
from jaxobc.base.types import Data, Tensor, pytree
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx


def refuse_missing(classifier: Classifier, observed: Tensor | None) -> None:
    if observed is not None:
        raise ValueError(
            f"A {type(classifier).__name__} cannot integrate out missing features, so it takes no observed=. "
            "Use a classifier from optimal_classifier or bayes_classifier."
        )


@pytree
class LinearClassifier(Classifier):
    """Class 1 where a.x + b > 0."""

    a: Tensor
    b: Tensor

    @property
    def classes(self) -> int:
        return 2

    @property
    def space(self) -> Space:
        return Space(self.a.shape[-1:])

    def is_batch(self) -> bool:
        return self.a.ndim > 1

    def unrolled(self) -> Self:
        return tx.unroll(self) if tx.is_small(2, len(self.a)) else self

    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        refuse_missing(self, observed)
        return tx.poison((self.a * x).sum() + self.b, tx.isfinite(x).all())

    def region(self) -> Quadric:
        return Quadric(None, self.a, self.b, jnp.zeros(len(self.a), self.dtype))


@pytree
class QuadraticClassifier(LinearClassifier):
    """Class 1 where x.A x + a.x + b > 0."""

    A: Tensor

    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return (linalg.matvec(self.A, x) * x).sum() + super().discriminant(x, observed)

    def region(self) -> Quadric:
        frame = jnp.ones(len(self.a), self.dtype)
        return super().region()._replace(A=linalg.symmetrise(self.A), frame=frame)


def _linear_part(a: Data, b: Data, dtype: np.dtype) -> tuple[Array, Array]:
    a, b = checks.numbers("a", a), checks.shaped("b", checks.numbers("b", b), (), "a scalar")
    if a.ndim != 1 or len(a) == 0:
        raise ValueError(f"a must have shape (D,), one coefficient a feature, but has shape {a.shape}.")
    ok = checks.finite("a", a, dtype) & checks.finite("b", b, dtype)
    return checks.cast(a, dtype, ok), checks.cast(b, dtype, ok)


def linear_classifier(a: Data, b: Data) -> LinearClassifier:
    """The two-class rule that picks class 1 where a.x + b > 0.

    Examples:
        >>> obc.predict(obc.linear_classifier(a=[1.0, 1.0], b=-0.6), [[0, 0], [1, 1]]).tolist()
        [0, 1]
    """
    return LinearClassifier(*_linear_part(a, b, checks.float_dtype(a, b)))


def quadratic_classifier(A: Data, a: Data, b: Data) -> QuadraticClassifier:
    """The two-class rule that picks class 1 where x.A x + a.x + b > 0.

    Args:
        A: (D, D), or a scalar for that multiple of I. Only its symmetric part matters.
        a: (D,).
        b: A scalar.

    Examples:
        >>> outside = obc.quadratic_classifier(A=1, a=[0, 0], b=-1)
        >>> obc.predict(outside, [[0.5, 0.5], [1, 1]]).tolist()
        [0, 1]
    """
    dtype, A = checks.float_dtype(A, a, b), checks.numbers("A", A)
    a, b = _linear_part(a, b, dtype)
    checks.fits("A", a.shape * 2, "Use fewer features.")
    ok = checks.finite("A", A, dtype)
    A = checks.shaped("A", A * np.eye(len(a)) if A.ndim == 0 else A, a.shape * 2, "to match a")
    return QuadraticClassifier(a, b, checks.cast(A, dtype, ok))
