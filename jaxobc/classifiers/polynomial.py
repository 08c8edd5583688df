"""Two-class rules given by the coefficients of their discriminant."""

from typing import Self

import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Quadric, Space
from jaxobc.base.types import Data, Tensor, pytree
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

    def quadric(self) -> Quadric:
        return Quadric(None, self.a, self.b, tx.constant(np.zeros(len(self.a)), self.a))


def _linear_part(a: Data, b: Data, dtype: np.dtype) -> tuple[Array, Array]:
    a, b = checks.numbers("a", a), checks.shaped("b", checks.numbers("b", b), (), "a scalar")
    if a.ndim != 1 or len(a) == 0:
        raise ValueError(f"a must have shape (D,), one coefficient a feature, but has shape {a.shape}.")
    ok = checks.finite("a", a, dtype) & checks.finite("b", b, dtype)
    return checks.cast(a, dtype, ok), checks.cast(b, dtype, ok)


def linear_classifier(a: Data, b: Data) -> LinearClassifier:
    """The two-class rule that picks class 1 where a.x + b > 0.

    Example:
        >>> obc.predict(obc.linear_classifier(a=[1.0, 1.0], b=-0.6), [[0, 0], [1, 1]]).tolist()
        [0, 1]
    """
    return LinearClassifier(*_linear_part(a, b, checks.float_dtype(a, b)))
