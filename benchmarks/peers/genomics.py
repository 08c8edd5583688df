"""Workload F without jaxobc."""

import numpy as np
from scipy import special
from speed.workloads import PER_CLASS as N
from speed.workloads import genomics_truth


def numpy_loop(side=2000):
    """With equal classes and a shared variance, the filter ranks features by their t statistics."""
    (block, shifts), trials = genomics_truth(side), 2**21 // side
    root = np.linalg.cholesky(block).T

    def trial(rng):
        X = (rng.standard_normal((2 * N * side // 5, 5), np.float32) @ root).reshape(2, N, side)
        X[1] += shifts[rng.integers(2, size=N)]
        means = X.mean(1)
        X -= means[:, None]
        kept = np.argpartition(-((means[1] - means[0]) ** 2) / np.einsum("knd,knd->d", X, X), 5)[:5]
        rows = X[..., kept].reshape(-1, 5)
        a = np.linalg.solve(rows.T @ rows, (means[1] - means[0])[kept])
        cov = block[np.ix_(kept % 5, kept % 5)] * (kept[:, None] // 5 == kept // 5)
        middle, sd = a @ means.mean(0)[kept], np.sqrt(a @ cov @ a)
        return (special.ndtr(-middle / sd) + special.ndtr((middle - shifts[:, kept] @ a) / sd).mean()) / 2

    def run():
        rng = np.random.Generator(np.random.SFC64(0))
        return np.mean([trial(rng) for _ in range(trials)])

    run.warm_up = lambda: None
    return run, trials
