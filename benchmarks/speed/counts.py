"""Fit 100 rows of 20,000 counts and predict 100 more, after compiling: python benchmarks/speed/counts.py [features]"""

import resource
import sys
import time

import jax
import numpy as np

import jaxobc as obc

ROWS, FEATURES = 100, int(sys.argv[1]) if len(sys.argv) > 1 else 20_000

rng, y = np.random.default_rng(0), np.arange(2 * ROWS) % 2
rate = np.exp(rng.normal(3, 2.5, FEATURES) + rng.normal(0, 0.1, (2, FEATURES)))
depths = np.exp(rng.normal(0, 0.5, 2 * ROWS))


def timed(function):
    """The result, and the least wall and CPU seconds of three runs after the first."""
    result, runs = jax.block_until_ready(function()), []
    for _ in range(3):
        start = time.perf_counter(), time.process_time()
        jax.block_until_ready(function())
        runs.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    return result, np.min(runs, 0)


def row(name, make, exposed):
    s = depths if exposed else np.ones(2 * ROWS)
    X = rng.poisson(s[:, None] * rate[y] * rng.gamma(4, 1 / 4, (2 * ROWS, FEATURES)))
    train, test = (s[:ROWS], s[ROWS:]) if exposed else (None, None)
    prior = make(a=np.tile(X[:ROWS].sum(0) / s[:ROWS].sum() + 0.1, (2, 1)), b=1)
    rule, fit = timed(lambda: obc.optimal_classifier(obc.update(prior, X[:ROWS], y[:ROWS], exposure=train)))
    labels, predict = timed(lambda: obc.predict(rule, X[ROWS:], exposure=test))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"| {name} | {'yes' if exposed else 'no'} | {fit[0]:.2f} | {predict[0]:.2f} | {fit[1] + predict[1]:.2f} "
        f"| {peak:.1f} | {np.mean(np.asarray(labels) != y[ROWS:]):.2f} |"
    )


print("| model | size factors | fit, s | predict, s | both, CPU s | peak memory so far, GiB | test error |")
print("|---|---|---|---|---|---|---|")
row("Poisson", obc.poisson_model, True)
row("negative binomial, 4 sizes", obc.negative_binomial_model, False)
row("negative binomial, 4 sizes", obc.negative_binomial_model, True)
