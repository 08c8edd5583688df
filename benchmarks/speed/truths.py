"""Time and memory of a trial of a genomics study, against the number of features of its structured truth.

Usage: cd benchmarks && python -m speed.truths
"""

import json
import resource
import sys
import time

import numpy as np
from harness import in_process

TRIALS = 128


def measure(form, side):
    import jax

    import jaxobc as obc

    covariances = {
        "diagonal": obc.diagonal(np.ones(side)),
        "blocks of 5": obc.block_diagonal(np.tile(0.2 * np.eye(5) + 0.8, (side // 5, 1, 1))),
        "rank 5": obc.low_rank(np.ones(side), 0.3 * np.random.default_rng(0).standard_normal((side, 5))),
    }
    truth = obc.gaussian_population(mean=np.outer([0, 1.5], np.arange(side) < 20), cov=covariances[form])
    study = obc.Study(truth=truth, rules={"lda": obc.rules.filtered(10, obc.rules.lda())}, sizes=[60])
    for _ in range(2):
        start = time.perf_counter()
        obc.sweep(jax.random.key(0), study, TRIALS, progress=False)
    each = (time.perf_counter() - start) / TRIALS
    return f"{1000 * each:.1f} ms, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB"


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2], int(sys.argv[3]))))
    else:
        print("| a trial, and peak memory | D = 2,000 | 20,000 |\n|---|--:|--:|")
        for form in ("diagonal", "blocks of 5", "rank 5"):
            cells = (in_process(__file__, "--measure", form, str(side)) for side in (2000, 20_000))
            print(f"| {form} | {' | '.join(cells)} |", flush=True)
