"""Two-class rules given by the coefficients of their discriminant."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data
from jaxobc.numerics import linalg
from jaxobc.protocols import Classifier
from jaxobc.protocols.classifier import decision_by_sign, refuse_missing, two_scores


class LinearClassifier(Classifier):
    """Class 1 where a.x + b > 0."""

    a: Array
    b: Array

    @property
    def classes(self) -> int:
        return 2

    @property
    def space(self) -> Space:
        return Space(self.a.shape[-1:])

    def scores(self, x: Array) -> Array:
        return two_scores(self.discriminant(x))

    def decide(self, x: Array, observed: Array | None = None) -> Array:
        return decision_by_sign(self.discriminant(x, observed))

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        refuse_missing(self, observed)
        return poison((self.a * x).sum() + self.b, jnp.isfinite(x).all())

    def term_size(self, x: Array) -> Array:
        return abs(self.a * x).sum() + abs(self.b)

    def is_batch(self) -> bool:
        return self.a.ndim > 1


class QuadraticClassifier(LinearClassifier):
    """Class 1 where x.A x + a.x + b > 0."""

    A: Array

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        return (linalg.matvec(self.A, x) * x).sum() + super().discriminant(x, observed)

    def term_size(self, x: Array) -> Array:
        return (linalg.matvec(abs(self.A), abs(x)) * abs(x)).sum() + super().term_size(x)


def _linear_part(a: Data, b: Data, dtype: np.dtype) -> tuple[Array, Array]:
    a = checks.numbers("a", a)
    b = checks.shaped("b", checks.numbers("b", b), (), "a scalar")
    if a.ndim != 1 or len(a) == 0:
        raise ValueError(f"a must have shape (D,), one coefficient a feature, but has shape {a.shape}.")
    ok = checks.finite("a", a, dtype) & checks.finite("b", b, dtype)
    return checks.cast(a, dtype, ok), checks.cast(b, dtype, ok)


def linear_classifier(a: Data, b: Data) -> LinearClassifier:
    """A two-class linear classifier with the given coefficients.

    It picks class 1 where a.x + b > 0.

    Raises:
        ValueError: If the shapes disagree, or a coefficient is not finite.

    Examples:
        >>> obc.predict(obc.linear_classifier(a=[1.0, 1.0], b=-0.6), [[0, 0], [1, 1]]).tolist()
        [0, 1]
    """
    return LinearClassifier(*_linear_part(a, b, checks.float_dtype(a, b)))


def quadratic_classifier(A: Data, a: Data, b: Data) -> QuadraticClassifier:
    """A two-class quadratic classifier with the given coefficients.

    It picks class 1 where x.A x + a.x + b > 0.

    Args:
        A: (D, D), or a scalar for that multiple of I. Only its symmetric part matters.
        a: (D,).
        b: A scalar.

    Raises:
        ValueError: If the shapes disagree, or a coefficient is not finite.

    Examples:
        >>> outside = obc.quadratic_classifier(A=1, a=[0, 0], b=-1)
        >>> obc.predict(outside, [[0.5, 0.5], [1, 1]]).tolist()
        [0, 1]
    """
    dtype = checks.float_dtype(A, a, b)
    A = checks.numbers("A", A)
    a, b = _linear_part(a, b, dtype)
    checks.fits("A", a.shape * 2, "Use fewer features.")
    ok = checks.finite("A", A, dtype)
    A = checks.shaped("A", A * np.eye(len(a)) if A.ndim == 0 else A, a.shape * 2, "to match a")
    return QuadraticClassifier(a, b, checks.cast(A, dtype, ok))
