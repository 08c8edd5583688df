"""One of each thing that can be stored, made through the public interface alone.

`write_samples` wrote `stored/0.1.0` under that release, `write_later_samples` wrote `stored/0.2.0`, and each other
writer one of the later folders. A sample is never written again.
"""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import xarray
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


COUNTS, POINTS = (np.arange(24) ** 2 % 7).reshape(12, 2), [[0, 1], [1, 0], [1, 1], [0, 0]]


def later_models():
    """Posteriors by name, all of which take `POINTS`."""
    key, ones, holed = jax.random.key(0), np.ones((2, 2)), X.copy()
    holed[:3, 1] = np.nan
    last = ~np.isnan(holed)
    scattered, apart = last & (np.arange(24).reshape(12, 2) != 10), prior(covariance="diagonal", shared=False)
    yield "poisson", obc.update(obc.poisson_model(a=ones, b=1), COUNTS, Y)
    binomial = obc.negative_binomial_model(a=ones, b=1)
    yield "negative-binomial", obc.update(binomial, COUNTS, Y)
    yield "exposed", obc.update(binomial, COUNTS, Y, exposure=X[:, 0])
    yield "multinomial", obc.update(obc.multinomial_model(beta=ones, total=3), COUNTS, Y)
    yield "categorical", obc.update(obc.categorical_model(beta=[ones, np.ones((2, 3))]), COUNTS % [2, 3], Y)
    known = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], Sigma=[[2, 1], [1, 2]], covariance="known")
    for name, model in {"uneven": apart, "known": known, "monotone": prior()}.items():
        yield name, obc.update(model, X, Y, observed=last)
    yield "gibbs", obc.update(prior(), X, Y, observed=scattered, key=key, chains=2, draws=32)
    yield "transfer", obc.update(obc.transfer_prior(apart, apart, X[:6], Y[:6]), X[6:], Y[6:])
    yield "drawn-transfer", obc.transfer_prior(prior(), prior(), X[:6], Y[:6], relatedness=0.25, draws=64, key=key)
    yield "mixture", obc.update(obc.mixture_model([prior(), known]), X, Y)
    yield "blend", obc.sklearn.OptimalBayesianClassifier().fit(X, Y).posterior_


def later_things():
    """What `obc.save` takes, by name."""
    for name, model in later_models():
        yield name, jax.tree.map(lambda leaf: leaf.astype(np.float32) if leaf.dtype.kind == "f" else leaf, model)
    means = [[0, 0], [1, 1]]
    yield "blocks", obc.gaussian_population(mean=means, cov=obc.block_diagonal([[[2, 1], [1, 2]]]))
    yield "low-rank", obc.gaussian_population(mean=means, cov=obc.low_rank(1, [[1], [2]]))
    yield "lognormal", obc.poisson_lognormal_population(mean=means, cov=1, points=16)
    yield "threshold", obc.with_threshold(obc.linear_classifier([1, 2], 3), 0.5)


def later_studies():
    rules, estimators, metrics, policies, model = obc.rules, obc.estimators, obc.metrics, obc.policies, prior()
    apart, sizes = prior(covariance="diagonal", shared=False), {"sizes": [(4, 5)], "samples": 16}
    filled = {"complete": rules.complete_rows(rules.lda()), "imputed": rules.imputed(rules.lda())}
    estimate = metrics.auc_deviation(metrics.bayesian_auc(apart, draws=4))
    areas = {"bayesian": estimate, "empirical": metrics.empirical_auc(), "cv": metrics.cross_validated_auc(2)}
    yield obc.Study(truth=obc.with_gaps(model, 0.125), rules=filled, **sizes)
    related = {
        "transfer": rules.transfer(apart, apart),
        "power": rules.power(apart),
        "pooled": rules.pooled(rules.lda()),
    }
    yield obc.Study(truth=obc.two_domains(apart, apart, source_size=(3, 3)), rules=related, **sizes)
    yield obc.Study(
        truth=obc.gaussian_population(mean=np.eye(2, 5), cov=1),
        rules={"filtered": rules.filtered(1, rules.lda())},
        estimators={"bolstered": estimators.bolstered(features="selected"), "calibrated": estimators.calibrated()},
        metrics={"selected": metrics.selected([0])},
        **sizes,
    )
    yield obc.Study(truth=apart, rules={"lda": rules.lda()}, metrics=areas, **sizes)
    table, names = obc.discrete_model(beta=[[2, 1], [1, 2]]), ("stratified", "best_class", "uncertainty", "label_gain")
    chosen = {name: getattr(policies, name)() for name in names} | {
        "until": policies.until(policies.random(), rms=0.25)
    }
    yield obc.SequentialStudy(truth=table, prior=table, policies=chosen, steps=2, pool=4)


def later_values():
    """What else can be pickled."""
    key, model, ones = jax.random.key(0), prior(), jnp.ones(2)
    for _, thing in later_things():
        yield thing
        if isinstance(thing, obc.Model):
            yield from (obc.effective(thing), obc.draw_population(key, thing))
    wide = obc.gaussian_model(nu=1, m=np.zeros((2, 9)), kappa=12, S=obc.diagonal(np.ones(9)))
    lognormal = obc.poisson_lognormal_model(model, chains=2, draws=4)
    yield from (obc.update(wide, np.eye(4, 9), Y[:4]), lognormal, obc.update(lognormal, COUNTS, Y, key=key))
    yield obc.neyman_pearson_classifier(model, fpr=0.25)
    yield from (obc.diagonal(ones), obc.block_diagonal([np.eye(2)]), obc.low_rank(1, [[1], [2]]))
    yield from (obc.Reals(2), obc.Counts(2), obc.Bins(2), obc.knowledge.activates(0, 1))
    yield from (obc.ROC(*[ones] * 5), obc.DiagnosticRates(*[ones] * 4), obc.Forecast(*[obc.Estimate(*ones)] * 2))
    yield from (obc.objectives.evidence(X, Y), obc.objectives.leave_one_out(X, Y), obc.objectives.held_out(X, Y, X, Y))
    yield from (obc.objectives.mean_over(own_objective, ones), *later_studies())
    yield obc.Study(truth=model, rules={"own": own_rule}, estimators={"own": half}, metrics={"own": half}, sizes=[4])
    chosen = {"pool": first_place, "class": obc.policies.by_class(first_place)}
    yield obc.SequentialStudy(truth=model, prior=model, policies=chosen, steps=2)
    yield obc.sklearn.BayesianFeatureSelector(1).fit(X, Y)


def own_objective(model, aim):
    return model.nu.sum() - aim


def own_rule(key, X, y, weights):
    return obc.linear_classifier([1, 1], -1)


def half(*_):
    return 0.5


def first_place(*_):
    return 0


def values_of(thing, points):
    if isinstance(thing, xarray.Dataset):
        return thing["error_mean"].values.ravel()
    if hasattr(thing, "error_"):
        return [*thing.predict_proba(points)[:, 1], thing.error_]
    if isinstance(thing, obc.Classifier):
        return obc.discriminant(thing, points)
    return obc.predict_proba(thing, points)[:, 1]


def write_later_samples(folder):
    files = {f"{name}.nc": thing for name, thing in later_things()}
    files["estimator.nc"] = estimator = obc.sklearn.OptimalBayesianClassifier().fit(X, Y)
    for name, thing in files.items():
        obc.save(folder / name, thing, rows=True)
    files["estimator.pickle"] = estimator
    files["estimator-shared.pickle"] = obc.sklearn.OptimalBayesianClassifier(shared=True).fit(X, Y)
    values = {name: [*map(float, values_of(thing, np.array(POINTS)))] for name, thing in files.items()}
    (folder / "values.json").write_text(json.dumps({"points": POINTS, "values": values}))
    for name in ("estimator.pickle", "estimator-shared.pickle"):
        (folder / name).write_bytes(pickle.dumps(files[name]))
    (folder / "everything.pickle").write_bytes(pickle.dumps(list(later_values())))
    for place, study in enumerate(later_studies()):
        obc.sweep(jax.random.key(0), study, 4, out=folder / f"study-{place}.nc")


def write_samples_of_counts(folder):
    """What 0.3.0 added: an estimator that was fitted to raw counts."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(3, 2, 12) * rng.lognormal(0, 1, (16, 1)))
    estimator = obc.sklearn.OptimalBayesianClassifier().fit(counts[:12], Y)
    obc.save(folder / "counts-estimator.nc", estimator, rows=True)
    (folder / "counts-estimator.pickle").write_bytes(pickle.dumps(estimator))
    names = "counts-estimator.nc", "counts-estimator.pickle"
    values = {name: [*map(float, values_of(estimator, counts[12:]))] for name in names}
    (folder / "values.json").write_text(json.dumps({"points": counts[12:].tolist(), "values": values}))


def write_samples_of_categories(folder):
    """An estimator whose first column holds categories, and a pickle of its report on new rows."""
    import pandas as pd

    rng = np.random.default_rng(0)
    y = np.arange(64) % 2
    points = np.c_[rng.integers(3, size=64), rng.normal(size=64) + y]
    frame = pd.DataFrame(points).astype({0: "category"})
    estimator = obc.sklearn.OptimalBayesianClassifier().fit(frame[:60], y[:60])
    obc.save(folder / "estimator.nc", estimator)
    (folder / "estimator.pickle").write_bytes(pickle.dumps(estimator))
    (folder / "report.pickle").write_bytes(pickle.dumps(estimator.evaluate(points[60:], y[60:])))
    values = {name: [*map(float, values_of(estimator, points[60:]))] for name in ("estimator.nc", "estimator.pickle")}
    (folder / "values.json").write_text(json.dumps({"points": points[60:].tolist(), "values": values}))


def write_shifted_study(folder):
    """What 0.3.0 added to studies: a checkpoint, and a pickle of its study and of a replayed trial."""
    truth, other = (obc.discrete_population(p=[[0.8, 0.2], [0.3, 0.7]], c=[c, 1 - c]) for c in (0.5, 0.3))
    study = obc.Study(
        truth=obc.with_label_noise(obc.with_training(truth, other), 0.1),
        rules={"votes": obc.rules.histogram(), "even": obc.rules.histogram(c=[0.5, 0.5])},
        estimators={"resub": obc.estimators.resubstitution(), "even": obc.estimators.resubstitution(c=[0.5, 0.5])},
        estimate_on={"even": ["even"]},
        sizes=[20],
    )
    obc.sweep(jax.random.key(0), study, 40, out=folder / "shifted.nc")
    (folder / "shifted.pickle").write_bytes(pickle.dumps((study, obc.replay(jax.random.key(0), study, 3))))


def write_probability_samples(folder):
    """The metrics of probabilities, and a table that has probabilities and a further decision."""
    table = obc.bayes_classifier(obc.discrete_population(p=[[0.5, 0.5], [0.1, 0.9]]), loss=[[0, 1], [1, 0], [0.2, 0.2]])
    (folder / "probabilities.pickle").write_bytes(pickle.dumps([obc.metrics.log_loss(), obc.metrics.brier(), table]))


def write_thresholds(folder):
    """Under 0.2.0: thresholds on a Bayes classifier of three classes with a loss, and their decisions."""
    truth = obc.gaussian_population(mean=[[0, 0], [1, 0], [0, 1]], cov=np.eye(2))
    points = 2 * np.random.default_rng(0).normal(size=(100, 2)).round(2)
    losses = 1 - np.eye(3), np.array([[0, 4, 1], [1, 0, 3], [2, 0.5, 0]])
    cuts = [
        obc.with_threshold(obc.bayes_classifier(truth, loss=loss), level, positive=2)
        for loss in losses
        for level in (-0.4, 0.3, np.inf)
    ]
    obc.save(folder / "threshold.nc", cuts[3])
    decisions = [obc.predict(cut, points).tolist() for cut in cuts]
    (folder / "thresholds.pickle").write_bytes(pickle.dumps((cuts, points.tolist(), decisions)))


def write_conditional_samples(folder):
    """Draws of a conditional population, which hold a function and so can only be pickled."""
    draws = np.random.default_rng(0).normal(1, 0.5, size=(2, 200, 2)) * [1, -1]
    model = obc.drawn_model(jax.vmap(jax.vmap(lambda w: obc.conditional_population(log_odds, w, X)))(draws))
    (folder / "conditional.pickle").write_bytes(pickle.dumps(model))
    values = {"conditional.pickle": [*map(float, values_of(model, np.array(POINTS)))]}
    (folder / "values.json").write_text(json.dumps({"points": POINTS, "values": values}))


def log_odds(weights, x):
    return weights @ x


def write_samples_of_changed_types(folder):
    """The types that took a new tag or a new field in 0.3.0, and are in no sample above."""
    truth = obc.gaussian_population(mean=[[0, 0], [1, 0], [0, 1]], cov=1)
    bayes = obc.bayes_classifier(truth, loss=[[0, 4, 1], [1, 0, 3], [2, 0.5, 0]])
    cut = obc.with_threshold(bayes, 0.3, positive=2)
    estimator = obc.sklearn.OptimalBayesianClassifier(shared=True, positive=0).fit(X, Y)
    for name, thing in {"threshold": cut, "estimator": estimator}.items():
        obc.save(folder / f"{name}.nc", thing, rows=True)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing))
    names = "estimator.nc", "estimator.pickle"
    values = {name: [*map(float, values_of(estimator, np.array(POINTS)))] for name in names}
    (folder / "values.json").write_text(json.dumps({"points": POINTS, "values": values}))
    obc.save(folder / "table.nc", obc.bayes_classifier(obc.discrete_population(p=[[0.5, 0.5], [0.1, 0.9]])))
    others = [
        obc.function_classifier(first, features=2, classes=2, decisions=2),
        obc.transform(truth, obc.bijector(double, halve)),
        obc.Dataset(X, Y),
        obc.replay(jax.random.key(0), study_of_every_variable(1), 0).sample,
        obc.SequentialStudy(truth=prior(), prior=prior(), policies={"pool": first_place}, steps=2),
        study_of_pools(),
    ]
    (folder / "others.pickle").write_bytes(pickle.dumps(others))


def study_of_every_variable(gap):
    """Its errors are sampled, and its rule "qda" fails in some trials."""
    return obc.Study(
        truth=obc.gaussian_population(mean=gap * np.eye(3, 2), cov=1),
        rules={"mean": obc.rules.nearest_mean(), "qda": obc.rules.qda()},
        estimators={"resub": obc.estimators.resubstitution(), "even": obc.estimators.resubstitution(c=np.ones(3) / 3)},
        metrics={"bayes": obc.metrics.bayes_error()},
        sizes=[15],
        sampling="random",
        samples=16,
    )


def study_of_pools():
    table = obc.discrete_model(beta=[[2, 1], [1, 2]])
    chosen = {"uncertainty": obc.policies.uncertainty(), "label_gain": obc.policies.label_gain()}
    return obc.SequentialStudy(truth=table, prior=table, policies=chosen, steps=2, pool=4)


def write_sweep_samples(folder):
    """Under 0.3.0: a checkpoint with every variable, results joined from two grids, and a checkpoint of policies."""
    key = jax.random.key(0)
    obc.sweep(key, study_of_every_variable, 16, grid={"gap": [1, 2]}, keep_trials=4, out=folder / "checkpoint.nc")
    more = obc.sweep(key, study_of_every_variable, 16, grid={"gap": [3]}, keep_trials=4)
    obc.save(folder / "joined.nc", obc.merge(folder / "checkpoint.nc", more))
    obc.sweep(key, study_of_pools(), 4, out=folder / "pools.nc")
