"""The OBC's true error and its estimate converge to the Bayes error of one fixed population."""

import jaxobc as obc

trials = 20_000

truth = obc.gaussian_population(mean=[[0, 0], [1.5, 0.5]], cov=[[[1, 0], [0, 1]], [[2, 0.8], [0.8, 0.6]]])
prior = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], dof=5, mean_covariance=1)
study = obc.Study(
    truth=truth,
    rules={"obc": obc.rules.optimal(prior)},
    estimators={"bee": obc.estimators.bayesian(prior)},
    metrics={"Bayes error": obc.metrics.bayes_error()},
    sizes=[4, 16, 64, 256, 1024, 16_384],
    samples=256,
)
