"""Workload L in NumPy: a table of each feature's probabilities, and errors from their characteristic function.

The last count of a table stands for all greater ones.
"""

import numpy as np
from peers.resamples import in_blocks
from scipy import special

FEATURES = 20
PER_CLASS = 10
A = 100.0
B = 10.0
SIZES = np.array([0.5, 2, 8, 32])
STEPS = np.arange(255, dtype=np.float32)
NODES = np.arange(24, dtype=np.float32) + 0.5


def tabulated(at_zero, ratios):
    return np.cumprod(np.concatenate([at_zero[..., None], ratios], -1, dtype=np.float32), -1)


def effective_tables(counts):
    """(class, feature, count), from the training counts, (class, feature, row)."""
    a = A + counts.sum(-1, keepdims=True)
    b = (B + PER_CLASS) * SIZES + 1
    orders = special.gammaln(counts[..., None] + SIZES).sum(2) - PER_CLASS * special.gammaln(SIZES)
    mass = special.betaln(a, b)
    weights = special.softmax((mass - special.betaln(A, B * SIZES + 1) + orders).sum(0), -1)
    at_zero = weights * np.exp(special.betaln(a, b + SIZES) - mass)
    a, b, size = (np.float32(each)[..., None] for each in (a, b, SIZES))
    return tabulated(at_zero, (size + STEPS) / (STEPS + 1) * (a + STEPS) / (a + b + size + STEPS)).sum(2) + 1e-30


def chances_of_one(tables, odds):
    """P(the features' log odds have a positive sum) under each set of tables, by Gil-Pelaez's inversion."""
    means = np.einsum("kdx,dx->kd", tables, odds)
    spreads = np.sqrt((np.einsum("kdx,dx->kd", tables, odds * odds) - means * means).sum(1))
    angles = odds[..., None] * (NODES * (2 * np.pi / (abs(means.sum(1)) + 8 * spreads).max()))
    by_feature = tables.swapaxes(0, 1)
    characteristic = (by_feature @ np.cos(angles) + 1j * (by_feature @ np.sin(angles))).prod(0)
    return 0.5 + characteristic.imag @ (1 / NODES) / np.pi


def trial(rng, _):
    size = rng.choice(SIZES, FEATURES)
    q = rng.beta(A, B * size + 1, (2, FEATURES))
    effective = effective_tables(rng.negative_binomial(size[:, None], 1 - q[..., None], (2, FEATURES, PER_CLASS)))
    true = tabulated((1 - q) ** size, (np.float32(size[:, None]) + STEPS) / (STEPS + 1) * np.float32(q[..., None]))
    tables = np.concatenate([true, effective])
    tables[..., -1] += 1 - tables.sum(-1)
    in_first, in_second = chances_of_one(tables, np.log(effective[1] / effective[0])).reshape(2, 2).T
    return (in_first + 1 - in_second)[:, None] / 2


def numpy_loop():
    return in_blocks(trial, 1024, 1)
