"""Workloads F and J without jaxobc. With a shared variance, the filter ranks features by their t statistics."""

import functools

import numpy as np
from peers.resamples import LABELS, MEMBERS, ROWS, SIGNS, blend632, folds, held_out_error, in_blocks, resamples
from scipy import special
from speed.workloads import PER_CLASS as N
from speed.workloads import genomics_truth


def sample(rng, root, shifts):
    X = (rng.standard_normal((ROWS * shifts.shape[1] // 5, 5), np.float32) @ root).reshape(2, N, -1)
    X[1] += shifts[rng.integers(2, size=N)]
    return X


def true_error(block, shifts, kept, slope, level):
    """Of the rule that decides for class 1 where the slope times the kept features exceeds the level."""
    cov = block[np.ix_(kept % 5, kept % 5)] * (kept[:, None] // 5 == kept // 5)
    sd = np.sqrt(slope @ cov @ slope)
    return (special.ndtr(-level / sd) + special.ndtr((level - shifts[:, kept] @ slope) / sd).mean()) / 2


def one_fit(block, root, shifts, rng, _):
    X = sample(rng, root, shifts)
    means = X.mean(1)
    X -= means[:, None]
    kept = np.argpartition(-((means[1] - means[0]) ** 2) / np.einsum("knd,knd->d", X, X), 5)[:5]
    rows = X[..., kept].reshape(-1, 5)
    slope = np.linalg.solve(rows.T @ rows, (means[1] - means[0])[kept])
    return [[true_error(block, shifts, kept, slope, slope @ means.mean(0)[kept])]]


def refitted(X, weights):
    """For weights (refit, row): the kept features, the slopes and the levels. All rankings are two products."""
    by_class = weights[:, None] * MEMBERS
    counts = by_class.sum(-1)
    by_class /= counts[..., None]
    shares = weights / counts.sum(1, keepdims=True)
    centred = X - X.mean(0)
    gaps, means = np.split(np.concatenate([by_class[:, 1] - by_class[:, 0], shares]) @ centred, 2)
    kept = np.argpartition(gaps * gaps / (means * means - shares @ (centred * centred)), 5, axis=1)[:, :5]
    rows = X.T[kept].mT
    centres = by_class @ rows
    offsets = rows - centres[:, LABELS]
    slopes = np.linalg.solve((offsets * shares[..., None]).mT @ offsets, np.diff(centres, axis=1).mT)[..., 0]
    levels = np.vecdot(slopes, centres.mean(1)) - np.log(counts[:, 1] / counts[:, 0])
    return kept, slopes, levels, (np.matvec(rows, slopes) - levels[:, None]) * SIGNS < 0


def with_refits(estimator, block, root, shifts, rng, _):
    drawn = folds(rng, 1, 1) if estimator == "cv" else resamples(rng, 1)
    weights = np.vstack([np.ones(ROWS), drawn[0].T], dtype=np.float32)
    *rules, is_wrong = refitted(sample(rng, root, shifts).reshape(ROWS, -1), weights)
    held_out = held_out_error(is_wrong[None], weights[None])
    estimate = held_out if estimator == "cv" else blend632(held_out, is_wrong[0].mean())
    return [true_error(block, shifts, *(each[0] for each in rules))], estimate


def numpy_loop(side=2000, estimator=None):
    block, shifts = genomics_truth(side)
    trial = functools.partial(with_refits, estimator) if estimator else one_fit
    return in_blocks(functools.partial(trial, block, np.linalg.cholesky(block).T, shifts), 2**21 // side, 1)
