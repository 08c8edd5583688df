"""The problems that every contender solves, and jaxobc's solutions through its public interface.

A contender is a function that does its set-up and returns ``run, items``. ``run()`` does `items` trials or data sets
and returns the answer to check.
"""

import numpy as np

PER_CLASS = 20


def hyperparameters(side):
    """nu, kappa, the multiple of I in S, and m."""
    return float(side), 3.0 * side, 2.0 * side - 1, np.outer([0, 0.5], np.ones(side)).astype(np.float32)


def scoring_data(side=10, sets=2000, points=1000, counts=(PER_CLASS, PER_CLASS)):
    """Workload B: training sets, their labels and their own query points."""
    rng = np.random.default_rng(0)
    y = np.tile(np.repeat([0, 1], counts).astype(np.int32), (sets, 1))
    X = rng.standard_normal((*y.shape, side), np.float32) + np.float32(0.5) * y[..., None].astype(np.float32)
    return X, y, rng.standard_normal((sets, points, side), np.float32)


def on_accelerator():
    import jax

    return jax.default_backend() != "cpu"


def spread_over_devices(arrays):
    import jax

    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("sets",))
    return jax.device_put(arrays, jax.NamedSharding(mesh, jax.sharding.PartitionSpec("sets")))


def _prior(side, shared):
    import jaxobc as obc

    nu, kappa, S, m = hyperparameters(side)
    return obc.gaussian_model(nu=nu, m=m, kappa=kappa, S=S, shared=shared)


def _sweep(study, trials, answer):
    import jax

    import jaxobc as obc

    def run(trials=trials):
        return answer(obc.sweep(jax.random.key(0), study, trials=trials, progress=False))

    run.warm_up = lambda: run(1)
    return run, trials


def linear_study(side=5):
    import jaxobc as obc

    prior = _prior(side, shared=True)
    rules, estimators = {"obc": obc.rules.optimal(prior)}, {"bee": obc.estimators.bayesian(prior)}
    return obc.Study(truth=prior, rules=rules, estimators=estimators, sizes=[2 * PER_CLASS])


def linear_sweep(side=5, trials=None):
    """Workload A. The answer is the mean true error and the mean BEE."""
    study = linear_study(side)
    trials = trials or (10**9 if on_accelerator() else 10**7)
    return _sweep(study, trials, lambda results: [results["error_mean"].item(), results["estimate_mean"].item()])


def five_class():
    """The default study of the command line. The answer is the OBC's mean true error at each size."""
    from jaxobc.studies.builtin.five_class import study

    return _sweep(study, 10**6 if on_accelerator() else 10**4, lambda results: results["error_mean"].values[0])


def fit_and_score(side=10):
    """Workload B. The answer is every discriminant."""
    import jax

    import jaxobc as obc

    def one(prior, X, y, x):
        return obc.discriminant(obc.optimal_classifier(obc.update(prior, X, y)), x)

    batch, prior = jax.jit(jax.vmap(one, (None, 0, 0, 0))), _prior(side, shared=False)
    data = spread_over_devices(scoring_data(side))
    return lambda: batch(prior, *data).block_until_ready(), len(data[0])


def nonlinear_error(gradient=False, sets=2000, samples=1024):
    """Workload C, or with `gradient` workload D: each data set's BEE, and its gradient in every hyperparameter."""
    import jax

    import jaxobc as obc

    def estimate(prior, X, y, key):
        return obc.estimate_error(obc.update(prior, X, y), key=key, samples=samples).value

    each = jax.value_and_grad(estimate) if gradient else lambda *arguments: (estimate(*arguments), None)
    batch, prior = jax.jit(jax.vmap(each, (None, 0, 0, 0))), _prior(5, shared=False)
    X, y, _ = scoring_data(5, sets, 0, counts=(14, 26))
    data = spread_over_devices((X, y, jax.random.split(jax.random.key(0), sets)))
    return lambda: jax.block_until_ready(batch(prior, *data))[0], sets
