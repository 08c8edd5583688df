"""OBCs of the right, a wrong and a flat prior against three classical rules, and the BEE against cross-validation."""

import numpy as np

import jaxobc as obc

trials = 300
grid = {"rho": [0.0, 0.4, 0.8]}


def prior(nu: float, kappa: float, scale: float, rho: float) -> obc.Model:
    """S is `scale` times the matrix with correlation `rho`."""
    return obc.gaussian_model(nu=nu, m=[[0, 0], [1, 1]], kappa=kappa, S=scale * ((1 - rho) * np.eye(2) + rho))


def study(rho: float) -> obc.Study:
    right = prior(6, 13, 10, rho)
    wrong = prior(20, 41, 38, -0.5)
    flat = prior(0, -1, 0, 0)
    rules = {
        "right": obc.rules.optimal(right),
        "wrong": obc.rules.optimal(wrong),
        "flat": obc.rules.optimal(flat),
        "lda": obc.rules.lda(),
        "qda": obc.rules.qda(),
        "nearest mean": obc.rules.nearest_mean(),
    }
    estimators = {
        "right BEE": obc.estimators.bayesian(right),
        "wrong BEE": obc.estimators.bayesian(wrong),
        "5-fold": obc.estimators.cross_validation(5),
    }
    metrics = {"bayes": obc.metrics.bayes_error()}
    return obc.Study(
        truth=right, rules=rules, estimators=estimators, metrics=metrics, sizes=[10, 20, 40, 80], samples=256
    )
