"""The OBC against the histogram rule, on eight bins with Zipf-like priors."""

import numpy as np

import jaxobc as obc

trials = 200_000

zipf = 1 / np.arange(1, 9)
prior = obc.discrete_model(beta=8 * np.array([zipf, zipf[::-1]]) / zipf.sum(), alpha=4)
rules = {"obc": obc.rules.optimal(prior), "histogram": obc.rules.histogram()}
study = obc.Study(truth=prior, rules=rules, sizes=[2, 5, 10, 20, 40, 80], sampling="random")
