"""The problems that every contender solves, and jaxobc's solutions through its public interface."""

import math

import numpy as np

PER_CLASS = 20
CHECKED = 200  # the posteriors of workload C whose answers are compared, and all that the peers are timed on


def hyperparameters(side):
    """nu, kappa, the multiple of I in S, and m."""
    return float(side), 3.0 * side, 2.0 * side - 1, np.outer([0, 0.5], np.ones(side)).astype(np.float32)


def scoring_data(side=10, sets=2000, points=1000, counts=(PER_CLASS, PER_CLASS)):
    """Workload B: training sets, their labels and their own query points."""
    rng = np.random.default_rng(0)
    y = np.tile(np.repeat([0, 1], counts).astype(np.int32), (sets, 1))
    X = rng.standard_normal((*y.shape, side), np.float32) + np.float32(0.5) * y[..., None].astype(np.float32)
    return X, y, rng.standard_normal((sets, points, side), np.float32)


def error_data(sets=2000):
    """Workload C: training sets and their labels. A longer run extends a shorter one."""
    return scoring_data(5, sets, 0, counts=(14, 26))[:2]


def on_accelerator():
    import jax

    return jax.default_backend() != "cpu"


def spread_over_devices(arrays):
    import jax

    devices = jax.devices()[: math.gcd(jax.device_count(), len(arrays[0]))]
    mesh = jax.sharding.Mesh(np.array(devices), ("sets",))
    return jax.device_put(arrays, jax.NamedSharding(mesh, jax.sharding.PartitionSpec("sets")))


def prior(side, shared, double=False):
    import jaxobc as obc

    nu, kappa, S, m = hyperparameters(side)
    return obc.gaussian_model(nu=nu, m=m.astype(float) if double else m, kappa=kappa, S=S, shared=shared)


def _sweep(study, trials, answer):
    import jax

    import jaxobc as obc

    def run(trials=trials):
        return answer(obc.sweep(jax.random.key(0), study, trials=trials, progress=False))

    run.warm_up = lambda: run(1)
    return run, trials


def linear_study(side=5, sizes=(2 * PER_CLASS,), double=False, random=False):
    import jaxobc as obc

    model, sampling = prior(side, True, double), "random" if random else "stratified"
    rules, estimators = {"obc": obc.rules.optimal(model)}, {"bee": obc.estimators.bayesian(model)}
    return obc.Study(truth=model, rules=rules, estimators=estimators, sizes=sizes, sampling=sampling)


def linear_sweep(side=5, per_class=PER_CLASS, double=False, random=False, times=1):
    """Workload A. The answer is the mean true error and the mean BEE."""
    study = linear_study(side, [2 * per_class], double, random)
    trials = times * (2**29 if on_accelerator() else 2**22) // max(1, side**2 // 25) // (50 if random else 1)
    trials //= 8 if side > 10 and on_accelerator() else 2 if side > 20 else 1
    return _sweep(study, trials, lambda results: [results["error_mean"].item(), results["estimate_mean"].item()])


def five_class():
    """The default study of the command line. The answer is each rule's mean true error from n = 20 on."""
    from jaxobc.studies.builtin.five_class import study

    return _sweep(study, 10**6 if on_accelerator() else 10**4, lambda results: results["error_mean"].values[:, 1:])


def many_classes(classes=5):
    """The five-class study at one size, with the means on a circle."""
    import jaxobc as obc

    angles = np.linspace(0, 2 * np.pi, classes, endpoint=False)
    model = obc.gaussian_model(nu=2, m=classes / 4 * np.stack([np.cos(angles), np.sin(angles)], 1), kappa=6, S=0.9)
    rules = {"obc": obc.rules.optimal(model), "lda": obc.rules.lda()}
    study = obc.Study(truth=model, rules=rules, sizes=[20 * classes], samples=256)
    return _sweep(study, (10**8 if on_accelerator() else 10**6) // classes**2, lambda results: None)


def fit_and_score(side=10, sets=2000, double=False):
    """Workload B. The answer is every discriminant."""
    import jax

    import jaxobc as obc

    def one(model, X, y, x):
        return obc.discriminant(obc.optimal_classifier(obc.update(model, X, y)), x)

    batch, model = jax.jit(jax.vmap(one, (None, 0, 0, 0))), prior(side, False, double)
    data = spread_over_devices(scoring_data(side, sets))
    return lambda: batch(model, *data).block_until_ready(), sets


def nonlinear_error(gradient=False, sets=2000, samples=2048, double=False):
    """Workload C, or with `gradient` workload D: each data set's BEE, and its gradient in every hyperparameter."""
    import jax

    import jaxobc as obc

    def estimate(model, X, y, key):
        return obc.estimate_error(obc.update(model, X, y), key=key, samples=samples).value

    each = jax.value_and_grad(estimate) if gradient else lambda *arguments: (estimate(*arguments), None)
    batch, model = jax.jit(jax.vmap(each, (None, 0, 0, 0))), prior(5, False, double)
    data = spread_over_devices((*error_data(sets), jax.random.split(jax.random.key(samples), sets)))
    return lambda: np.asarray(jax.block_until_ready(batch(model, *data))[0])[:CHECKED], sets
