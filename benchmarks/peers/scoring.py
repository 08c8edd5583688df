"""Workload B without jaxobc. They may assume what jaxobc may not: sorted labels, equal counts and finite data."""

import math

import numpy as np
from speed.workloads import PER_CLASS as N
from speed.workloads import hyperparameters, scoring_data

D = 10
NU, KAPPA, SCALE, M = hyperparameters(D)
S = SCALE * np.eye(D, dtype=np.float32)
PULL, SHRINK, POWER, RATIO = NU * N / (NU + N), N / (NU + N), (KAPPA + N + 1) / 2, (NU + N) / (NU + N + 1)


def discriminants(xp, X, x, m=M, S=S):
    """For stacks, in NumPy, jax.numpy or torch. Inverting the factors turns scoring into matrix products."""
    X = X.reshape(*X.shape[:-2], 2, N, D)
    mean = X.mean(-2)[..., None, :]
    gap, centred = mean - m[:, None], X - mean
    L = xp.linalg.cholesky(S + centred.mT @ centred + PULL * gap.mT * gap)
    inverse = xp.linalg.inv(L)
    u = inverse @ x.mT[..., None, :, :]
    u -= inverse @ (m[:, None] + SHRINK * gap).mT
    log_det = xp.log(xp.diagonal(L, 0, -2, -1)).sum(-1)[..., None]
    cost = POWER * xp.log(1 + RATIO * xp.einsum("...dp,...dp->...p", u, u)) + log_det
    return cost[..., 0, :] - cost[..., 1, :]


def vectorised_numpy(block=16):
    X, _, x = scoring_data()

    def run():
        return np.concatenate([discriminants(np, X[i : i + block], x[i : i + block]) for i in range(0, len(X), block)])

    return run, len(X)


def common_numpy(block=32):
    """All data sets have one set of points, so one product of their monomials with the forms gives every distance."""
    (X, _, x), upper = scoring_data(), np.triu_indices(D + 1)
    doubled = (2 - np.eye(D + 1, dtype=np.float32))[upper]

    def run():
        points, rows = np.vstack([x[0].T, np.ones_like(x[0, :, 0])]), X.reshape(-1, 2, N, D)
        monomials, mean = points[upper[0]] * points[upper[1]], rows.mean(-2, keepdims=True)
        gap, centred = mean - M[:, None], rows - mean
        L = np.linalg.cholesky(S + centred.mT @ centred + PULL * gap.mT * gap)
        inverse, log_det = np.linalg.inv(L), np.log(np.diagonal(L, 0, -2, -1)).sum(-1)
        maps = np.concatenate([inverse, -inverse @ (M[:, None] + SHRINK * gap).mT], -1)
        forms, out = (maps.mT @ maps)[..., *upper] * (RATIO * doubled), np.empty(x.shape[:2], np.float32)
        forms[..., -1] += 1
        for i in range(0, len(X), block):
            q = (forms[i : i + block].reshape(-1, len(doubled)) @ monomials).reshape(-1, 2, x.shape[1])
            out[i : i + block] = POWER * np.log(q[:, 0] / q[:, 1]) - np.diff(log_det[i : i + block])
        return out

    return run, len(X)


def plain_numpy():
    """As it is usually written: the whole batch at once, and a solve for the points."""
    X, _, x = scoring_data()

    def run():
        rows = X.reshape(-1, 2, N, D)
        mean = rows.mean(-2, keepdims=True)
        gap, centred = mean - M[:, None], rows - mean
        L = np.linalg.cholesky(S + centred.mT @ centred + PULL * gap.mT * gap)
        u = np.linalg.solve(L, (x[:, None] - (M[:, None] + SHRINK * gap)).mT)
        cost = POWER * np.log1p(RATIO * (u * u).sum(-2)) + np.log(np.diagonal(L, 0, -2, -1)).sum(-1, keepdims=True)
        return cost[:, 0] - cost[:, 1]

    return run, len(X)


def batched_torch():
    import torch

    gpu, (X, _, x) = torch.cuda.is_available(), scoring_data()
    X, x, m, scale = (torch.tensor(each, device="cuda" if gpu else "cpu") for each in (X, x, M, S))

    def run():
        blocks = zip(*(each.split(len(X) if gpu else 64) for each in (X, x)), strict=True)
        scores = torch.cat([discriminants(torch, *block, m, scale) for block in blocks])
        return scores.ravel()[:: scores.numel() // 997].cpu().numpy()  # the copy waits for the device

    return run, len(X)


def plain_jax():
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")
    X, _, x = jax.device_put(scoring_data())
    batch = jax.jit(jax.vmap(lambda X, x: discriminants(jax.numpy, X, x)))
    return lambda: batch(X, x).block_until_ready(), len(X)


def threaded_numba():
    """Points are transposed so that the inner loops vectorise; NumPy takes the logs, which Numba does not vectorise."""
    import numba

    X, _, x = scoring_data()
    single = np.float32

    @numba.njit(fastmath=True, parallel=True, error_model="numpy")
    def ratios(X, x, out, offsets):
        points = x.shape[1]
        for s in numba.prange(len(X)):
            columns, u, q = np.empty((D, points), single), np.empty(points, single), np.ones((2, points), single)
            L, inverse, mean = np.zeros((D, D)), np.zeros((D, D)), np.zeros(D)
            for p in range(points):
                for j in range(D):
                    columns[j, p] = x[s, p, j]
            offsets[s] = 0
            for y in range(2):
                rows = X[s, y * N : (y + 1) * N]
                for i in range(D):
                    mean[i] = rows[:, i].sum() / N
                    for j in range(i + 1):
                        total = PULL * (mean[i] - M[y, i]) * (mean[j] - M[y, j])
                        for r in range(N):
                            total += (rows[r, i] - mean[i]) * (rows[r, j] - mean[j])
                        for k in range(j):
                            total -= L[i, k] * L[j, k]
                        L[i, j] = math.sqrt(total + SCALE) if i == j else total / L[j, j]
                    offsets[s] += (1 - 2 * y) * math.log(L[i, i])
                    shift = 0.0
                    for j in range(i + 1):
                        total = RATIO**0.5 if i == j else 0.0
                        for k in range(j, i):
                            total -= L[i, k] * inverse[k, j]
                        inverse[i, j] = total / L[i, i]
                        shift -= inverse[i, j] * (M[y, j] + SHRINK * (mean[j] - M[y, j]))
                    for p in range(points):
                        u[p] = single(shift)
                    for j in range(i + 1):
                        weight = single(inverse[i, j])
                        for p in range(points):
                            u[p] += weight * columns[j, p]
                    for p in range(points):
                        q[y, p] += u[p] * u[p]
            for p in range(points):
                out[s, p] = q[0, p] / q[1, p]

    def run():
        out, offsets = np.empty(x.shape[:2], single), np.empty(len(x), single)
        ratios(X, x, out, offsets)
        np.log(out, out=out)
        out *= POWER
        out += offsets[:, None]
        return out

    return run, len(X)


def scikit_learn(sets=300):
    """A loop of QDA fits. QDA is another rule, so this gives a time and no answer to check."""
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    data = scoring_data(sets=sets)

    def run():
        for X, y, x in zip(*data, strict=True):
            QuadraticDiscriminantAnalysis().fit(X, y).decision_function(x)

    return run, sets
