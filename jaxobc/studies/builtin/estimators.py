"""The bias and RMS of the Bayesian error estimate and of the classical ones, for LDA."""

import jaxobc as obc

trials = 10_000

prior = obc.gaussian_model(nu=4, m=[[0, 0], [1, 1]], dof=5, mean_covariance=1, shared=True)
estimators = {
    "bee": obc.estimators.bayesian(prior),
    "resubstitution": obc.estimators.resubstitution(),
    "bolstered": obc.estimators.bolstered(),
    "leave-one-out": obc.estimators.leave_one_out(),
    "5-fold": obc.estimators.cross_validation(5, repeats=5),
    ".632": obc.estimators.bootstrap632(50),
}
study = obc.Study(truth=prior, rules={"lda": obc.rules.lda()}, estimators=estimators, sizes=[10, 20, 40, 60])
