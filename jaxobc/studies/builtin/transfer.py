"""Transfer from a source: the error against its relatedness and size, and what a wrong relatedness costs."""

import jaxobc as obc

trials = 2_000
grid = {"relatedness": [0.0, 0.5, 0.9, 0.99], "source_size": [20, 400]}

prior = obc.gaussian_model(nu=10, m=[[0] * 4, [0.5] * 4], kappa=10, mean_covariance=1)


def study(relatedness: float, source_size: int) -> obc.Study:
    assumed = {"right": relatedness, "assumes 0.5": 0.5, "assumes 0.99": 0.99}
    rules = {"target alone": obc.rules.optimal(prior), "pooled": obc.rules.pooled(obc.rules.optimal(prior))}
    rules |= {name: obc.rules.transfer(prior, prior, relatedness=value) for name, value in assumed.items()}
    truth = obc.two_domains(prior, prior, source_size=source_size, relatedness=relatedness)
    return obc.Study(truth=truth, rules=rules, sizes=[10], samples=128)
