"""OBCs with non-informative priors against LDA and QDA."""

import jaxobc as obc

trials = 20_000

truth = obc.gaussian_model(nu=[6, 2], m=[[0, 0], [1, 1]], dof=5, mean_covariance=1)
rules = {
    name: obc.rules.optimal(obc.noninformative_model(name, classes=2, features=2))
    for name in ("flat", "jeffreys", "independence_jeffreys")
}
rules |= {"lda": obc.rules.lda(), "qda": obc.rules.qda()}
study = obc.Study(truth=truth, rules=rules, sizes=[12, 20, 40, 80, 160], samples=256)
