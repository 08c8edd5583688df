"""Workloads R and Q, whose time is nearly all spent before the first result."""

import json
import sys
import tempfile
import time

import numpy as np
from harness import figure, heading, in_process, path_to, row

SIZES = 10, 20, 40, 80
CORRELATIONS = 0.0, 0.4, 0.8
TRIALS = 300
POINTS = 256
MEANS = np.array([[0.0, 0.0], [1.0, 1.0]])


def priors(rho):
    """nu, kappa and S of the right, the wrong and the flat prior."""

    def correlated(r):
        return (1 - r) * np.eye(2) + r

    return {"right": (6, 13, 10 * correlated(rho)), "wrong": (20, 41, 38 * correlated(-0.5)), "flat": (0, -1, 0)}


def model(nu, kappa, S):
    import jaxobc as obc

    return obc.gaussian_model(nu=nu, m=MEANS.tolist(), kappa=kappa, S=S)


def robustness(rho, sizes=SIZES, rules=None, estimators=None):
    """Workload R at one correlation, with any further rules and estimators."""
    import jaxobc as obc

    right, wrong, flat = (model(*each) for each in priors(rho).values())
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
        samples=POINTS,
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


def _timed(function):
    """CPU seconds, seconds on the clock, and the result."""
    cpu = time.process_time()
    clock = time.perf_counter()
    result = function()
    return time.process_time() - cpu, time.perf_counter() - clock, result


def _imports():
    return _timed(lambda: [__import__(name).__name__ for name in ("jax", "jaxobc", "xarray")])


def _robustness(is_edited):
    steps = {"the imports, with xarray's": _imports()}
    import jaxobc as obc

    edits = {
        "then other and more sizes": lambda: {"sizes": (12, 20, 30, 50, 70)},
        "then a fourth OBC": lambda: {"rules": {"vague": obc.rules.optimal(model(1, 5, np.eye(2)))}},
        "then resubstitution too": lambda: {"estimators": {"resubstitution": obc.estimators.resubstitution()}},
    }
    steps["the first result"] = _timed(lambda: swept()["error_mean"].values.tolist())
    for name, edit in edits.items() if is_edited else ():
        steps[name] = _timed(lambda edit=edit: bool(swept(**edit())))
    return steps


def _peer():
    from peers.robustness import vectorised_numpy

    return _timed(lambda: vectorised_numpy()[0].tolist())


def _first_calls():
    _imports()
    calls = {name: lambda call=call: float(call().sum()) for name, call in first_calls().items()}
    first = {name: _timed(call)[0] for name, call in calls.items()}
    return {name: (first[name], np.median([_timed(call)[1] for _ in range(50)])) for name, call in calls.items()}


def _call(function, *arguments, **environment):
    return in_process(__file__, json.dumps([function, *arguments]), **environment)


def _twice(checkout, first, second):
    """What two processes give, of which the first finds the cache empty."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {"XDG_CACHE_HOME": folder, "JAXOBC_CACHE": "1"} | path_to(checkout)
        return _call(*first, **environment), _call(*second, **environment)


def workload_r(checkouts):
    *peer_times, expected = _call("_peer")
    for version, checkout in checkouts.items():
        steps, later = _twice(checkout, ["_robustness", True], ["_robustness", False])
        np.testing.assert_allclose(steps["the first result"][2], expected, atol=4 * 0.13 * (2 / TRIALS) ** 0.5)
        steps["the first result in a second process"] = later["the first result"]
        yield heading(f"R, {version}", "CPU seconds", "seconds")
        for name, times in (steps | {"vectorised NumPy": peer_times}).items():
            yield row(name, *(f"{each:.1f}" for each in times[:2]))


def workload_q(checkouts):
    for version, checkout in checkouts.items():
        first, later = _twice(checkout, ["_first_calls"], ["_first_calls"])
        yield heading(f"Q, {version}", "first call, CPU seconds", "in a second process", "later calls, ms")
        for name, (seconds, warm) in first.items():
            yield row(name, f"{seconds:.2f}", f"{later[name][0]:.2f}", figure(warm * 1e3))


if __name__ == "__main__":
    function, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[function](*arguments)))
