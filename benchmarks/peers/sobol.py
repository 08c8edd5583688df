"""Sobol points for the NumPy peers."""

import functools

import numpy as np
from scipy.stats import qmc
from speed.workloads import POINTS


@functools.cache
def _words(side):
    return np.uint32(qmc.Sobol(side, scramble=False, bits=32).random(POINTS).T * 2.0**32)


def shifted_uniforms(rng, side):
    """(side, point), with a random digital shift."""
    return ((_words(side) ^ rng.integers(2**32, size=(side, 1), dtype=np.uint32)) + 0.5) / 2**32
