"""One of each thing that can be stored, made through the public interface alone.

Under a release, `write_samples` writes that release's samples for `stored/`.
"""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.naive_bayes import GaussianNB

import jaxobc as obc

X, Y = np.sin(np.arange(24.0)).reshape(12, 2) + 2, np.arange(12) % 2


def prior(**options):
    return obc.gaussian_model(**{"nu": 2, "m": [[0, 0], [1, 1]], "kappa": 6, "S": 3, "shared": True} | options)


def studies():
    """Between them they hold every rule, estimator and metric."""
    rules, estimators, metrics, model = obc.rules, obc.estimators, obc.metrics, prior()
    table = obc.discrete_model(beta=[[2, 1], [1, 2]], alpha=1)
    yield obc.Study(
        truth=obc.transform(model, obc.affine([1, 2], 0.5)),
        rules={
            "plug-in": rules.plug_in(model),
            "qda": rules.qda(shrinkage=0.25, c=[0.5, 0.5]),
            "mean": rules.nearest_mean(),
            "knn": rules.knn(1),
            "filtered": rules.filtered(1, rules.lda()),
            "host": rules.sklearn(GaussianNB()),
        },
        estimators={"bolstered": estimators.bolstered()},
        sizes=[(4, 5)],
        samples=16,
    )
    yield obc.Study(
        truth=table,
        rules={"obc": rules.optimal(table), "histogram": rules.histogram()},
        estimators={
            "bee": estimators.bayesian(table),
            "resubstitution": estimators.resubstitution(),
            "loo": estimators.leave_one_out(),
            "cv": estimators.cross_validation(2),
            ".632": estimators.bootstrap632(3),
        },
        metrics={
            "bayes": metrics.bayes_error(),
            "mse": metrics.conditional_mse(table),
            "covered": metrics.interval_coverage(table),
        },
        sizes=[6],
        sampling="random",
        loss=[[0, 2], [1, 0]],
    )
    yield obc.Study(truth=obc.Dataset(X.round(2), Y), rules={"lda": rules.lda()}, sizes=[6])


def values():
    key, model, truth = jax.random.key(0), prior(), obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=1)
    table, bins = obc.discrete_population(p=[[0.5, 0.5], [0.25, 0.75]]), obc.discrete_model(beta=[[1, 2], [2, 1]])
    finite = obc.finite_model([table, table])
    yield from (model, bins, finite, obc.effective(finite), obc.bayes_classifier(table), obc.optimal_classifier(model))
    yield obc.effective(prior(covariance="diagonal"))
    yield obc.transform(model, obc.log_scale())
    yield obc.transform(truth, obc.bijector(double, halve))
    yield obc.transform(obc.linear_classifier([1, 2], 3), obc.affine(2, 1))
    yield obc.quadratic_classifier(1, [1, 2], 3)
    yield obc.function_classifier(first, features=2)
    yield obc.rules.filtered(1, obc.rules.knn(3))(None, X, Y)
    yield obc.rules.sklearn(GaussianNB())(None, X, Y)
    yield from (obc.Estimate(*jnp.ones(2)), obc.Interval(*jnp.ones(4)), obc.Trials(*jnp.ones(6)))
    yield obc.ModelCheck(jnp.ones(()), {"evidence": jnp.ones(())})
    yield from (obc.unconstrain(bins, freeze="c"), obc.Tuned(bins, jnp.ones(()), jnp.ones(2), True, "done"))
    yield from (obc.objectives.evidence(X, Y), obc.objectives.leave_one_out(X, Y), obc.objectives.held_out(X, Y, X, Y))
    yield obc.objectives.expected_error(truth, 4, key=jax.random.key_data(key))
    yield from studies()


def double(z):
    return 2 * z


def halve(x):
    return x / 2


def first(x):
    return x[0] - 2


def write_samples(folder):
    (folder / "everything.pickle").write_bytes(pickle.dumps(list(values())))
    for place, study in enumerate(studies()):
        results = obc.sweep(jax.random.key(0), study, 4, out=folder / f"study-{place}.nc")
    obc.save(folder / "dated.nc", results.assign_coords(date=np.datetime64("2026-01-02")))
