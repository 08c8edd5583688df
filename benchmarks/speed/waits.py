"""Workloads R and Q, whose time is nearly all spent before the first result."""

import numpy as np

SIZES = 10, 20, 40, 80
CORRELATIONS = 0.0, 0.4, 0.8
TRIALS = 300


def robustness(rho, sizes=SIZES, rules=None, estimators=None):
    """Workload R at one correlation, with any further rules and estimators."""
    import jaxobc as obc

    def correlated(r):
        return (1 - r) * np.eye(2) + r

    m = [[0, 0], [1, 1]]
    right = obc.gaussian_model(nu=6, m=m, kappa=13, S=10 * correlated(rho))
    wrong = obc.gaussian_model(nu=20, m=m, kappa=41, S=38 * correlated(-0.5))
    flat = obc.gaussian_model(nu=0, m=m, kappa=-1, S=0)
    own_rules = {
        "right": obc.rules.optimal(right),
        "wrong": obc.rules.optimal(wrong),
        "flat": obc.rules.optimal(flat),
        "lda": obc.rules.lda(),
        "qda": obc.rules.qda(),
        "nearest mean": obc.rules.nearest_mean(),
    }
    own_estimators = {
        "right BEE": obc.estimators.bayesian(right),
        "wrong BEE": obc.estimators.bayesian(wrong),
        "5-fold": obc.estimators.cross_validation(5),
    }
    return obc.Study(
        truth=right,
        rules=own_rules | (rules or {}),
        estimators=own_estimators | (estimators or {}),
        metrics={"bayes": obc.metrics.bayes_error()},
        sizes=sizes,
        samples=256,
    )


def swept(**edits):
    import jax

    import jaxobc as obc

    def study(rho):
        return robustness(rho, **edits)

    return obc.sweep(jax.random.key(0), study, TRIALS, grid={"rho": CORRELATIONS}, progress=False)


def first_calls():
    """Workload Q: its calls by name, each of which needs those before it."""
    import jax

    import jaxobc as obc

    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    X = rng.standard_normal((40, 5)) + 0.5 * y[:, None]
    key = jax.random.key(0)
    prior = obc.gaussian_model(nu=5, m=np.outer([0, 0.5], np.ones(5)), kappa=15, S=9)
    held = {}

    def update():
        held["posterior"] = obc.update(prior, X, y)
        return held["posterior"].m

    def bee(model):
        return obc.estimate_error(obc.update(model, X, y), key=key).value

    return {
        "update": update,
        "predict_proba": lambda: obc.predict_proba(held["posterior"], X),
        "estimate_error": lambda: obc.estimate_error(held["posterior"], key=key).value,
        "estimate_rms": lambda: obc.estimate_rms(held["posterior"], key=key).value,
        "the BEE's gradient": lambda: jax.grad(bee)(prior).m,
    }
