"""Workload C without jaxobc: counting the OBC's mistakes on draws from the effective densities."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import CORES
from speed.workloads import CHECKED, error_data, hyperparameters

D = 5
POINTS = 86_016  # a class. With errors near 0.23, the count then has an RMS error of 0.001


def problems():
    """For each posterior and class, the other class's distance in terms of its own draw z: |shift + stretch z|.

    A draw is a mistake where power log(1 + |z|**2) - other power log(1 + distance**2) + level is positive.
    """
    (nu, kappa, scale, m), (X, y) = hyperparameters(D), error_data(CHECKED)
    means, roots, dofs = [], [], []
    for label in range(2):
        rows = X[:, y[0] == label].astype(float)
        n, mean = rows.shape[1], rows.mean(1, keepdims=True)
        gap, centred = mean - m[label], rows - mean
        S = scale * np.eye(D) + centred.mT @ centred + nu * n / (nu + n) * gap.mT * gap
        means.append((m[label] + n / (nu + n) * gap).mT)
        roots.append(np.linalg.cholesky(S * (nu + n + 1) / (nu + n)))
        dofs.append(kappa + n - D + 1)
    means, roots, dofs = np.stack(means, 1), np.stack(roots, 1), np.array(dofs)
    peaks = [math.lgamma((k + D) / 2) - math.lgamma(k / 2) for k in dofs] - np.log(np.diagonal(roots, 0, -2, -1)).sum(
        -1
    )
    shift, stretch = (np.linalg.solve(roots[:, ::-1], each) for each in (means - means[:, ::-1], roots))
    return shift[..., 0], stretch, peaks[:, ::-1] - peaks, dofs


def vectorised_numpy(block=4096):
    def run():
        rng, (shift, stretch, level, dofs) = np.random.Generator(np.random.SFC64(0)), problems()
        shift, stretch, level, dofs = (each.astype(np.float32) for each in (shift, stretch, level, dofs))
        mistakes, power = np.zeros(CHECKED), (dofs + D) / 2
        for s, _, y in np.ndindex(CHECKED, POINTS // block, 2):
            z = rng.standard_normal((D, block), np.float32)
            z /= np.sqrt(2 * rng.standard_gamma(dofs[y] / 2, block, np.float32))
            u = stretch[s, y] @ z + shift[s, y, :, None]
            own, other = (np.log(1 + np.einsum("ib,ib->b", each, each)) for each in (z, u))
            mistakes[s] += np.count_nonzero(power[y] * own + level[s, y] > power[1 - y] * other)
        return mistakes / (2 * POINTS)

    run.warm_up = lambda: None
    return run, CHECKED


def threaded_numba():
    """One thread a core. Both classes use the same normal draws, and a short series decides most points."""
    import numba

    @numba.njit(fastmath=True, nogil=True, error_model="numpy")
    def count(rng, shift, stretch, level, dofs, points):
        z, mistakes, powers = np.empty(D), np.zeros(len(shift)), (dofs + D) / (dofs[::-1] + D)
        for s in range(len(shift)):
            inverse_odds = np.exp(-2 * level[s] / (dofs[::-1] + D))
            for _ in range(points):
                square = 0.0
                for i in range(D):
                    z[i] = rng.standard_normal()
                    square += z[i] * z[i]
                for y in range(2):
                    size, other = 1 / math.sqrt(2 * rng.standard_gamma(dofs[y] / 2)), 1.0
                    for i in range(D):
                        u = 0.0
                        for j in range(i + 1):
                            u += stretch[s, y, i, j] * z[j]
                        other += (shift[s, y, i] + size * u) ** 2
                    x, p = square * size * size, powers[y]
                    margin = 1 + p * x * (1 + (p - 1) / 2 * x) - other * inverse_odds[y]
                    if abs(margin) < 0.065 * x**3:  # the series' remainder, for 0 < p < 2
                        margin = (1 + x) ** p - other * inverse_odds[y]
                    mistakes[s] += margin > 0
        return mistakes / (2 * points)

    def run(points=POINTS):
        *each, dofs = problems()

        def part(core):
            own = (np.array_split(array, CORES)[core].copy() for array in each)
            return count(np.random.Generator(np.random.SFC64(core)), *own, dofs, points)

        with ThreadPoolExecutor(CORES) as pool:
            return np.concatenate(list(pool.map(part, range(CORES))))

    run.warm_up = lambda: run(1)
    return run, CHECKED
