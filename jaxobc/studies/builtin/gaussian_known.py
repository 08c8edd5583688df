"""The OBC against plug-in rules, with known covariances."""

import jaxobc as obc

trials = 20_000
grid = {"shared": [True, False]}


def study(shared: bool) -> obc.Study:
    prior = obc.gaussian_model(
        nu=[6, 2],
        m=[[0, 0], [1, 1]],
        covariance="known",
        shared=shared,
        Sigma=1 if shared else [[[1, 0], [0, 1]], [[2, 1], [1, 1]]],
    )
    rules = {
        "obc": obc.rules.optimal(prior),
        "posterior means": obc.rules.plug_in(prior),
        "nearest mean": obc.rules.nearest_mean(),
    }
    return obc.Study(truth=prior, rules=rules, sizes=[6, 10, 20, 40, 80], samples=256)
