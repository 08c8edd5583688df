"""Workload I in NumPy. Each block gives the true errors and the four estimates of some trials."""

import numpy as np
from peers.resamples import LABELS, MEMBERS, ROWS, SIGNS, blend632, folds, held_out_error, in_blocks, resamples
from peers.sobol import shifted_uniforms
from scipy import special
from speed.workloads import PER_CLASS as N

D = 10
MEANS = np.float32(np.outer([0, 0.5], np.ones(D)))
UPPER = np.triu_indices(D)
IS_PEER = (LABELS[:, None] == LABELS) & ~np.eye(ROWS, dtype=bool)
MEDIAN_RADIUS = np.float32(np.sqrt(2 * special.gammaincinv(D / 2, 0.5)))


def sample(rng, trials):
    return rng.standard_normal((trials, ROWS, D), np.float32) + MEANS[LABELS]


def lengths(X):
    return np.einsum("tnd,tnd->tn", X, X)


def distances(X):
    squares = lengths(X)
    return squares[:, :, None] + squares[:, None] - 2 * X @ X.mT


def kernel_widths(squares):
    nearest = np.sqrt(np.where(IS_PEER, squares, np.inf).min(-1))
    return (nearest @ MEMBERS.T)[:, LABELS] / (N * MEDIAN_RADIUS)


def solved(column_of, shape):
    """Cholesky's solution with the batch last. ``column_of(j)`` gives a column from the diagonal down, and b[j]."""
    factor = np.empty((D, D + 1, *shape), np.float32)
    for j in range(D):
        column = factor[j, j:]
        column[:-1], column[-1] = column_of(j)
        column -= np.einsum("k...,ki...->i...", factor[:j, j], factor[:j, j:])
        column /= np.sqrt(column[0])
    x = np.empty((D + 1, *shape), np.float32)
    for j in reversed(range(D)):
        x[j] = (factor[j, D] - np.einsum("k...,k...->...", factor[j, j + 1 : D], x[j + 1 : D])) / factor[j, j]
    return x


def lda_refit_error(X, means, weights):
    """The sums of all refits are one product of the weights with each row's moments."""
    offsets = X - means[:, LABELS]
    by_class = [offsets * each[:, None] for each in MEMBERS]
    ones = np.broadcast_to(MEMBERS.T, (len(X), ROWS, 2))
    moments = np.concatenate([offsets[..., UPPER[0]] * offsets[..., UPPER[1]], *by_class, ones], -1)
    sums = np.empty((moments.shape[-1], len(X), weights.shape[-1]), np.float32)
    np.matmul(moments.mT, np.float32(weights), out=sums.swapaxes(0, 1))
    squares, totals, counts = np.split(sums, [len(UPPER[0]), -2])
    totals = totals.reshape(2, D, *sums.shape[1:])
    moves = totals / counts[:, None]
    centres = moves + means.transpose(1, 2, 0)[..., None]

    def column_of(j):
        start = j * D - j * (j - 1) // 2
        scatter = squares[start : start + D - j] - np.einsum("k...,ki...->i...", moves[:, j], totals[:, j:])
        return scatter, centres[1, j] - centres[0, j]

    plane = solved(column_of, sums.shape[1:])
    plane[D] = np.log(counts[1] / counts[0]) / counts.sum(0) - (plane[:D] * centres.sum(0)).sum(0) / 2
    signed = np.concatenate([X, np.ones_like(X[..., :1])], -1) * SIGNS[:, None]
    return held_out_error(signed @ plane.swapaxes(0, 1) < 0, weights)


def lda_leave_one_out(offsets, inverse, slope, gap):
    """By Sherman and Morrison's formula, from each row's leverage and its projection on the slope."""
    leverage = np.einsum("tnd,tnd->tn", offsets @ inverse, offsets)
    along = np.matvec(offsets, slope) * SIGNS
    move = -1 / (N - 1)
    reach = 1 - move / 2
    inflation = N / (N - 1)
    margin = np.vecdot(slope, gap)[:, None] / 2 + (reach + move / 2) * along + move * reach * leverage
    margin += inflation * (along + move * leverage) * (along / 2 + reach * leverage) / (1 - inflation * leverage)
    return ((ROWS - 1) * margin < np.log(inflation)).mean(1)


def lda_block(rng, trials):
    X = sample(rng, trials)
    means = MEMBERS @ X / N
    offsets = X - means[:, LABELS]
    gap = means[:, 1] - means[:, 0]
    middle = means.mean(1, keepdims=True)
    inverse = np.linalg.inv(offsets.mT @ offsets)
    slope = np.matvec(inverse, gap)
    normal = slope / np.linalg.norm(slope, axis=1, keepdims=True)
    margins = np.matvec(X - middle, normal) * SIGNS
    return (
        special.ndtr(np.matvec(MEANS - middle, normal) * np.float32([1, -1])).mean(1),
        lda_leave_one_out(offsets, inverse, slope, gap),
        lda_refit_error(X, means, folds(rng, trials, 10)),
        blend632(lda_refit_error(X, means, resamples(rng, trials)), (margins < 0).mean(1)),
        special.ndtr(-margins / kernel_widths(distances(X))).mean(1),
    )


def three_nearest_decide(X, points):
    """At points (trial, D, point). The class whose second nearest row is the nearer has two of the three votes."""
    squares = (-2 * X) @ points
    squares += lengths(X)[..., None]
    rows = squares.reshape(len(X), 2, N, -1).transpose(2, 0, 1, 3)
    nearest = rows[0].copy()
    second = np.full_like(nearest, np.inf)
    for row in rows[1:]:
        np.minimum(second, np.maximum(nearest, row), out=second)
        np.minimum(nearest, row, out=nearest)
    return second[:, 1] < second[:, 0]


def three_nearest_refit_error(order, weights):
    """All refits take their votes from one order of each row's neighbours."""
    wanted = np.int8(3) * (weights == 0)
    for_one = np.zeros_like(weights)
    trials = np.arange(len(weights))[:, None]
    for neighbours in order.transpose(2, 0, 1)[1:]:
        votes = np.minimum(weights[trials, neighbours], wanted)
        for_one += votes * np.int8(LABELS)[neighbours, None]
        wanted -= votes
        if not wanted.any():
            break
    return held_out_error((for_one > 1) != (LABELS[:, None] > 0), weights)


def knn_block(rng, trials):
    """A block's trials share their test points and the noise of their kernels."""
    X = sample(rng, trials)
    z = np.float32(special.ndtri(shifted_uniforms(rng, D)))
    squares = distances(X)
    order = squares.argsort(-1)
    left_out, resubstituted = ((LABELS[order[..., i : i + 3]].sum(-1) > 1) != LABELS for i in (1, 0))
    spread = X.mT[:, :, None] + kernel_widths(squares)[:, None, None] * rng.standard_normal((D, 32, ROWS), np.float32)
    return (
        (three_nearest_decide(X, z).mean(1) + 1 - three_nearest_decide(X, z + np.float32(0.5)).mean(1)) / 2,
        left_out.mean(1),
        three_nearest_refit_error(order, folds(rng, trials, 10)),
        blend632(three_nearest_refit_error(order, resamples(rng, trials)), resubstituted.mean(1)),
        (three_nearest_decide(X, spread.reshape(trials, D, -1)) != np.tile(LABELS, 32)).mean(1),
    )


def vectorised_numpy(rule="lda"):
    return in_blocks(lda_block, 4096, 64) if rule == "lda" else in_blocks(knn_block, 2048, 8)
