"""Choosing which point to label: label gain against uncertainty sampling, for Gaussian and for discrete classes."""

import numpy as np

import jaxobc as obc

trials = 2_000
grid = {"family": ["gaussian", "discrete"]}

priors = {
    "gaussian": obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], dof=5, mean_covariance=1, shared=True),
    "discrete": obc.discrete_model(beta=np.full((2, 8), 0.5), alpha=4),
}


def study(family: str) -> obc.SequentialStudy:
    policies = {
        "random": obc.policies.random(),
        "uncertainty": obc.policies.uncertainty(),
        "label gain": obc.policies.label_gain(),
        "soft gain": obc.policies.label_gain(sharpness=10),
    }
    prior = priors[family]
    quick = {"bee": ["random"]}  # the other policies' error estimates need Gibbs sampling over the pools
    return obc.SequentialStudy(truth=prior, prior=prior, policies=policies, steps=20, pool=32, estimate_on=quick)
