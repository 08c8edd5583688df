"""The tricks that steer XLA's fusion still do, as its compiled programs show."""

import re

import jax
import numpy as np

from jaxobc.compiler.fusion import materialize
from jaxobc.numerics.linalg import sum_leading


def count(operation, function, *shape):
    x = jax.ShapeDtypeStruct(shape, np.float32)
    with jax.default_device(jax.devices("cpu")[0]):
        return len(re.findall(rf" {operation}\(", jax.jit(function).lower(x).compile().as_text()))


def test_a_materialised_value_is_computed_once():
    def consumers(keep):
        return lambda x: [(value := keep(x * x * x)) + 1, value[::-1] - 2, value[1:] + value[:-1]]

    assert count("multiply", consumers(materialize), 64) == 2 < count("multiply", consumers(lambda x: x), 64)
    values = np.array([0.1, -0.0, np.inf, np.nan, 3e38], np.float32)
    np.testing.assert_array_equal(jax.jit(materialize)(values), values, equal_nan=True)


def test_a_short_sum_has_no_reduction():
    assert count("reduce", sum_leading, 4, 64) == 0 < count("reduce", sum_leading, 20, 4)
