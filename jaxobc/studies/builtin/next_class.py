"""Choosing which class to sample next, against random and stratified sampling, when one class is better known."""

import jaxobc as obc

trials = 2_000
grid = {"nu0": [2, 20]}  # class 1 has nu = 2


def study(nu0: float) -> obc.SequentialStudy:
    prior = obc.gaussian_model(nu=[nu0, 2], m=[[0, 0], [1, 1]], dof=[nu0 + 2, 4], mean_covariance=1)
    policies = {
        "random": obc.policies.random(),
        "stratified": obc.policies.stratified(),
        "best class": obc.policies.best_class(),
    }
    return obc.SequentialStudy(truth=prior, prior=prior, policies=policies, steps=20)
