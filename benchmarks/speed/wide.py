"""Time and memory against the number of features, and the check's false alarms.

Usage: cd benchmarks && python -m speed.wide
"""

import json
import resource
import sys
import time
import warnings

import numpy as np
from harness import in_process


def measure(covariance, side):
    import jax

    import jaxobc as obc
    from jaxobc.sklearn import OptimalBayesianClassifier

    y = np.arange(100) % 2
    X = np.random.default_rng(0).standard_normal((100, side), np.float32) + np.float32(0.1) * y[:, None].astype("f4")

    def core():
        posterior = obc.update(obc.gaussian_model(nu=1, m=np.zeros((2, side)), dof=5, S=3, covariance=covariance), X, y)
        error = obc.estimate_error(posterior, key=jax.random.key(0), samples=256)
        return jax.block_until_ready((obc.predict_proba(posterior, X), error))

    run = (lambda: OptimalBayesianClassifier().fit(X, y).predict_proba(X)) if covariance == "estimator" else core
    run()
    start = time.perf_counter()
    run()
    return f"{time.perf_counter() - start:.2f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB"


def first_fit():
    """Seconds for a fit and a prediction at 40 by 10, after the imports; and for the error estimate after those."""
    from jaxobc.sklearn import OptimalBayesianClassifier

    X, start = np.random.default_rng(0).normal(size=(40, 10)), time.perf_counter()
    (fitted := OptimalBayesianClassifier().fit(X, np.arange(40) % 2)).predict(X)
    middle, _ = time.perf_counter(), fitted.error_
    return f"{middle - start:.2f} s, and {time.perf_counter() - middle:.2f} s more for error_"


def false_alarms(rows, side, correlation, repeats=500):
    """How often the default estimator's check rejects two Gaussian classes with one covariance."""
    from jaxobc.sklearn import OptimalBayesianClassifier

    rng, y = np.random.default_rng(0), np.arange(rows) % 2
    root = np.linalg.cholesky(correlation ** abs(np.subtract.outer(range(side), range(side))))
    samples = (rng.normal(size=(rows, side)) @ root.T + y[:, None] for _ in range(repeats))
    return np.mean([OptimalBayesianClassifier().fit(X, y).model_check_.p_value <= 0.01 for X in samples])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2], int(sys.argv[3]))))
    elif sys.argv[1:] == ["--first"]:
        print(json.dumps(first_fit()))
    else:
        print("The estimator's first fit:", in_process(__file__, "--first"), end="\n\n")
        print("| 100 rows | 5,000 features | 25,000 | 50,000 |\n|---|--:|--:|--:|")
        for name in ("diagonal", "spherical", "estimator"):
            cells = (in_process(__file__, "--measure", name, str(side)) for side in (5000, 25_000, 50_000))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        print("\n| rows | features | correlation of neighbours | false alarms |\n|--:|--:|--:|--:|")
        for case in [(20, 4, 0.0), (40, 10, 0.0), (40, 10, 0.9), (20, 30, 0.9), (200, 5, 0.5)]:
            print("| {} | {} | {} | {:.1%} |".format(*case, false_alarms(*case)), flush=True)
