"""The problems that every contender solves, and jaxobc's solutions through its public interface."""

import math

import numpy as np

PER_CLASS = 20
POINTS = 1024  # a class, in workload E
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


def _sweep(study, trials, answer, grid=None):
    import jax

    import jaxobc as obc

    def run():
        options = {"grid": grid, "progress": False, "devices": jax.devices()}  # on a CPU, a core for each
        return answer(obc.sweep(jax.random.key(0), study, trials, **options))

    run.is_long = True  # a sweep's program is fitted to its number of trials, so a shorter one would compile another
    run.study = study
    return run, trials


def obc_study(side=5, sizes=(2 * PER_CLASS,), double=False, random=False, shared=True, samples=POINTS, others=()):
    import jaxobc as obc

    model, sampling = prior(side, shared, double), "random" if random else "stratified"
    rules = {"obc": obc.rules.optimal(model)} | {name: getattr(obc.rules, name)() for name in others}
    estimators = {"bee": obc.estimators.bayesian(model)}
    return obc.Study(truth=model, rules=rules, estimators=estimators, sizes=sizes, sampling=sampling, samples=samples)


def _error_and_estimates(results):
    estimates = results["estimate_mean"].values.ravel() if "estimate_mean" in results else ()
    return [results["error_mean"].item(), *estimates]


def linear_sweep(side=5, per_class=PER_CLASS, double=False, random=False, times=1):
    """Workload A. The answer is the mean true error and the mean BEE."""
    study = obc_study(side, [2 * per_class], double, random)
    trials = times * (2**29 if on_accelerator() else 2**22) // max(1, side**2 // 25) // (8 if random else 1)
    trials //= 8 if side > 10 and on_accelerator() else 2 if side > 20 else 1
    return _sweep(study, trials, _error_and_estimates)


def nonlinear_sweep(side=5, samples=POINTS, times=1, counts=(PER_CLASS, PER_CLASS), spread=False):
    """Workload E, or K with more features. The answer is as in A, or the `spread` of a trial's error with its noise."""
    trials = times * (2**22 if on_accelerator() else 2**18) * POINTS // max(samples, 256) // max(1, side**2 // 25)
    answer = (lambda results: results["error_stderr"].item() * trials**0.5) if spread else _error_and_estimates
    return _sweep(obc_study(side, [counts], shared=False, samples=samples), trials, answer)


def qda_study(side):
    """QDA under a shared covariance, which needs eigenvalues and a split of the pooled scatter."""
    import jaxobc as obc

    return obc.Study(truth=prior(side, shared=True), rules={"qda": obc.rules.qda()}, sizes=[6 * side])


def separated_study(gap):
    """A, with the prior's means so far apart in each feature."""
    import jaxobc as obc

    nu, kappa, S, m = hyperparameters(5)
    model = obc.gaussian_model(nu=nu, m=2 * gap * m, kappa=kappa, S=S, shared=True)
    return obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, sizes=[2 * PER_CLASS])


def grid_sweep(points=100, trials=10_000):
    """Building each point's study is part of the time."""
    grid = {"gap": np.linspace(0.1, 1, points)}
    run, _ = _sweep(separated_study, trials, lambda results: results["error_mean"].values, grid)
    return run, points * trials


def genomics_truth(side):
    """Workload F's block of the covariance, and the two means that class 1 has equally often."""
    shifts = np.zeros((2, side), np.float32)
    shifts[:, :10], shifts[0, 10:20], shifts[1, 20:30] = 0.6, 1, 1
    return np.float32(0.36 * (0.2 * np.eye(5) + 0.8)), shifts


def genomics(side=2000, estimator=None):
    """Workload F; or J, with the `estimator` "cv" or "bootstrap". The answer is the mean true error and estimate."""
    import jaxobc as obc

    block, shifts = genomics_truth(side)
    cov = obc.block_diagonal(np.tile(block, (side // 5, 1, 1)))
    truth = obc.mixture_population([obc.gaussian_population(mean=[0 * shift, shift], cov=cov) for shift in shifts])
    known = {"cv": obc.estimators.cross_validation(5), "bootstrap": obc.estimators.bootstrap632(100)}
    rules = {"lda": obc.rules.filtered(5, obc.rules.lda())}
    estimators = {estimator: known[estimator]} if estimator else {}
    study = obc.Study(truth=truth, rules=rules, estimators=estimators, sizes=[2 * PER_CLASS])
    return _sweep(
        study,
        (2**28 if on_accelerator() else 2**22) // side // (4 if estimator and on_accelerator() else 1),
        _error_and_estimates,
    )


def estimators(rule="lda", classes=2, k=3, trials=2**14):
    """Workload I, with the `rule` "lda", "qda", "obc" or "knn". The answer is the mean true error and estimates."""
    import jaxobc as obc

    means = np.outer(np.arange(classes) / 2, np.ones(10))
    model = obc.gaussian_model(nu=10, m=means, kappa=30, S=19)
    rules = {"lda": obc.rules.lda(), "qda": obc.rules.qda(), "obc": obc.rules.optimal(model), "knn": obc.rules.knn(k)}
    four = {
        "leave-one-out": obc.estimators.leave_one_out(),
        "cross-validation": obc.estimators.cross_validation(5, 10),
        "bootstrap": obc.estimators.bootstrap632(100),
        "bolstered": obc.estimators.bolstered(),
    }
    truth = obc.gaussian_population(mean=means, cov=1)
    study = obc.Study(truth=truth, rules={rule: rules[rule]}, estimators=four, sizes=[classes * PER_CLASS])
    return _sweep(study, trials * (64 if on_accelerator() else 1), _error_and_estimates)


def count_study(family="negative_binomial", classes=2, trials=2**11, rate=10):
    """Workload L, and the same for other counts. The answer is as in A."""
    import jaxobc as obc

    shape = classes, 20
    model = {
        "negative_binomial": lambda: obc.negative_binomial_model(a=np.full(shape, 100), b=100 / rate, shared=True),
        "poisson": lambda: obc.poisson_model(a=np.full(shape, 100), b=100 / rate),
        "categorical": lambda: obc.categorical_model(beta=[np.full((classes, 4), 10)] * 20),
    }[family]()
    rules = {"obc": obc.rules.optimal(model)}
    study = obc.Study(
        truth=model, rules=rules, estimators={"bee": obc.estimators.bayesian(model)}, sizes=[10 * classes]
    )
    return _sweep(study, trials * (64 if on_accelerator() else 1), _error_and_estimates)


def episodes(side=512, classes=20, sets=4, shots=5, queries=300):
    """Workload G: each episode's training features and query features, and the labels that all episodes share."""
    rng, y, labels = np.random.default_rng(0), np.arange(classes).repeat(shots), np.arange(queries) % classes
    centres = 0.15 * rng.standard_normal((sets, classes, side), np.float32)
    X, x = (centres[:, each] + rng.standard_normal((sets, len(each), side), np.float32) for each in (y, labels))
    return X, x, y, labels


def gradient_step(loss, X, x):
    """The gradient of the episodes' mean loss in all features. The answer is that in the training features."""
    import jax

    step, data = jax.jit(jax.grad(lambda *each: jax.vmap(loss)(*each).mean(), (0, 1))), jax.device_put((X, x))

    def run():
        return jax.block_until_ready(step(*data))[0]

    run.program = step, data
    run.scratch = lambda: step.lower(*data).compile().memory_analysis().temp_size_in_bytes
    return run, 1


def few_shot(side=512, classes=20, sets=4, covariance="spherical"):
    """Workload G, with nu = 1, m = 0, S = 4 I and k = 4 degrees of freedom in each feature or in all."""
    import jaxobc as obc

    X, x, y, labels = episodes(side, classes, sets)
    shape = (
        {"dof": 4, "S": 4 / side} if covariance == "spherical" else {"kappa": side + 3, "S": obc.diagonal([4] * side)}
    )
    model = obc.gaussian_model(nu=1, m=np.zeros((classes, side)), covariance=covariance, shared=True, **shape)

    def loss(X, x):
        return -obc.predict_log_proba(obc.update(model, X, y), x)[np.arange(len(labels)), labels].mean()

    return gradient_step(loss, X, x)


def five_class():
    """The default study of the command line. The answer is each rule's mean true error from n = 20 on."""
    from jaxobc.studies.builtin.five_class import study

    return _sweep(study, 10**6 if on_accelerator() else 10**4, lambda results: results["error_mean"].values[:, 1:])


def many_classes(classes=5):
    """Workload H: the five-class study at one size, with the means on a circle. The answer is each rule's error."""
    import jaxobc as obc

    angles = np.linspace(0, 2 * np.pi, classes, endpoint=False)
    model = obc.gaussian_model(nu=2, m=classes / 4 * np.stack([np.cos(angles), np.sin(angles)], 1), kappa=6, S=0.9)
    rules = {"obc": obc.rules.optimal(model), "lda": obc.rules.lda()}
    study = obc.Study(truth=model, rules=rules, sizes=[20 * classes], samples=256)
    return _sweep(
        study, (10**8 if on_accelerator() else 5 * 10**5) // classes**2, lambda results: results["error_mean"].values
    )


def users_family(side=3):
    """Workload U: a sweep of a user's own family. The answer is as in A."""
    import jax.numpy as jnp
    from speed.family import UnknownMeans

    import jaxobc as obc

    cov = jnp.stack([jnp.eye(side) + 0.2, 1.5 * jnp.eye(side)])
    model = UnknownMeans(jnp.array([0.5, 0.5]), jnp.array([[0.0] * side, [0.7] * side]), jnp.array([2.0, 2.0]), cov)
    rules = {"obc": obc.rules.optimal(model)}
    estimators = {"bee": obc.estimators.bayesian(model)}
    study = obc.Study(truth=model, rules=rules, estimators=estimators, sizes=[20], samples=256)
    return _sweep(study, 2**22 if on_accelerator() else 2**16, _error_and_estimates)


def fit_and_score(side=10, sets=2000, double=False, common=False):
    """Workload B; with `common`, all data sets have the first one's points. The answer is every discriminant."""
    import jax

    import jaxobc as obc

    def one(model, X, y, x):
        return obc.discriminant(obc.optimal_classifier(obc.update(model, X, y)), x)

    batch, model = jax.jit(jax.vmap(one, (None, 0, 0, None if common else 0))), prior(side, False, double)
    X, y, x = scoring_data(side, sets)
    data = (*spread_over_devices((X, y)), jax.numpy.asarray(x[0])) if common else spread_over_devices((X, y, x))

    def run():
        return batch(model, *data).block_until_ready()

    run.program = batch, (model, *data)
    return run, sets


def nonlinear_error(gradient=False, sets=2000, samples=2048, double=False):
    """Workload C, or with `gradient` workload D: each data set's BEE, and its gradient in every hyperparameter."""
    import jax

    import jaxobc as obc

    def estimate(model, X, y, key):
        return obc.estimate_error(obc.update(model, X, y), key=key, samples=samples).value

    each = jax.value_and_grad(estimate) if gradient else lambda *arguments: (estimate(*arguments), None)
    batch, model = jax.jit(jax.vmap(each, (None, 0, 0, 0))), prior(5, False, double)
    data = spread_over_devices((*error_data(sets), jax.random.split(jax.random.key(samples), sets)))

    def run():
        return np.asarray(jax.block_until_ready(batch(model, *data))[0])[:CHECKED]

    run.program = batch, (model, *data)
    return run, sets
