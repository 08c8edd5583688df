"""How often a sweep's value lies within 1.96 standard errors of that of a far longer and more accurate sweep."""

import jax
import numpy as np
import xarray
from harness import heading, row

import jaxobc as obc

KEYS = 1000
TRIALS = 100, 1000
PRIOR = obc.gaussian_model(nu=4, m=[[0, 0], [1, 1], [2, 0]], kappa=8, S=5)
MEASURES = {
    "error_sd": {},
    "estimate_rms": {"estimator": "bee"},
    "estimate_mse_difference": {"estimator": "bee", "versus_estimator": "resub"},
}


def study(samples):
    estimators = {"bee": obc.estimators.bayesian(PRIOR), "resub": obc.estimators.resubstitution()}
    rules = {"obc": obc.rules.optimal(PRIOR)}
    return obc.Study(truth=PRIOR, rules=rules, estimators=estimators, sizes=[15], samples=samples)


if __name__ == "__main__":
    wanted = obc.sweep(jax.random.key(0), study(1024), 400_000)
    print(heading("trials", *(f"`{name}`" for name in MEASURES)))
    for trials in TRIALS:
        runs = [obc.sweep(jax.random.key(seed), study(16), trials) for seed in range(1, KEYS + 1)]
        runs = xarray.concat(runs, "key")
        scores = [((runs[name] - wanted[name]) / runs[f"{name}_stderr"]).sel(at) for name, at in MEASURES.items()]
        print(row(f"{trials:,}", *(f"{np.mean(abs(each.values) < 1.96):.1%}" for each in scores)), flush=True)
