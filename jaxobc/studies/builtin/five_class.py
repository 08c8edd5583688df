"""The OBC against LDA for five Gaussian classes (Dalton and Yousefi, 2015)."""

import jaxobc as obc

trials = 50_000
sizes = range(10, 141, 10)

# The OBC's mean true error, read off figure 3 in github.com/mryousefi/bayesian-classification. Good to 0.005.
curve = [0.1598, 0.1509, 0.1451, 0.142, 0.1392, 0.1366, 0.1353, 0.134, 0.1334, 0.1325, 0.1315, 0.1312, 0.1304, 0.1301]
published = {"obc": dict(zip(sizes, curve, strict=True))}

prior = obc.gaussian_model(nu=[12, 2, 2, 2, 2], m=[[0, 0], [1, 1], [-1, -1], [1, -1], [-1, 1]], kappa=6, S=0.9)
rules = {"obc": obc.rules.optimal(prior), "lda": obc.rules.lda()}
study = obc.Study(truth=prior, rules=rules, sizes=sizes, samples=256)
