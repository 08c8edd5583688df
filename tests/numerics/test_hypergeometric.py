"""Gauss's series at a fixed number of nodes, against the whole series."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

from jaxobc.numerics.special.hypergeometric import gauss_series

GRID = itertools.product((1.1, 2, 6, 50), (0, 1, 30, 200, 1000), (0, 1, 50), (0.01, 0.6, 0.9, 0.99, 0.999))
CASES = np.array([(k + source, k + target, k, 2 * x) for k, source, target, x in GRID], "f4").astype(float) / 2


def whole_series(a, b, c, x):
    j = np.arange(int((a + b + 100) * 1.5 / (1 - x)), dtype=float)
    return logsumexp(np.r_[0, np.cumsum(np.log((a + j) * (b + j) * x / (c + j) / (1 + j)))])


def test_the_nodes_sum_to_the_whole_series(x64):
    expected = [whole_series(*case) for case in CASES]
    for dtype, tolerance in (("f8", 2e-9), ("f4", 1e-4)):
        logs = np.asarray(gauss_series(*jnp.asarray(CASES.T, dtype))[1], float)
        assert logsumexp(logs, -1) == pytest.approx(expected, rel=tolerance, abs=tolerance)
