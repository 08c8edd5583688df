"""The OBC against plug-in rules, with diagonal covariances."""

import jaxobc as obc

trials = 20_000
grid = {"shared": [True, False]}


def study(shared: bool) -> obc.Study:
    prior = obc.gaussian_model(
        nu=[6, 2], m=[[0, 0], [1, 1]], covariance="diagonal", shared=shared, dof=5, mean_covariance=1
    )
    rules = {
        "obc": obc.rules.optimal(prior),
        "posterior means": obc.rules.plug_in(prior),
        "sample": (obc.rules.lda if shared else obc.rules.qda)(diagonal=True),
    }
    return obc.Study(truth=prior, rules=rules, sizes=[6, 10, 20, 40, 80], samples=256)
