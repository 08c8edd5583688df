"""An OBC whose prior has its means misplaced, held weakly or firmly, against the right one and LDA."""

import numpy as np

import jaxobc as obc

trials = 20_000
grid = {"shift": [0.0, 1.0, 2.0], "nu": [1, 16]}

means = np.array([[0, 0], [1, 1]])
truth = obc.gaussian_model(nu=4, m=means, dof=5, mean_covariance=1, shared=True)


def study(shift: float, nu: float) -> obc.Study:
    prior = obc.gaussian_model(nu=nu, m=means + np.array([shift, 0]), dof=5, mean_covariance=1, shared=True)
    rules = {"assumed": obc.rules.optimal(prior), "right": obc.rules.optimal(truth), "lda": obc.rules.lda()}
    return obc.Study(truth=truth, rules=rules, sizes=[6, 20, 80, 320])
