"""Small random studies and calls, across truths, rules, estimators, losses and sampling. A seed gives one of each."""

import jax
import numpy as np

import jaxobc as obc
from tests import oracle
from tests.families import MEANS, Means


def pick(rng, *options):
    return options[rng.integers(len(options))]


def random_loss(rng, classes):
    return pick(rng, None, (1 - np.eye(classes)) * rng.uniform(0.5, 3, (classes, classes)) + 0.1 * np.eye(classes))


def gaussian_prior(rng, classes, side, **options):
    arguments = oracle.random_prior(*pick(rng, *oracle.STRUCTURES), classes, side, rng.integers(2**31))
    return obc.gaussian_model(**arguments | pick(rng, {}, {"c": None, "alpha": rng.uniform(4, 9, classes)}) | options)


def model(rng, kind, classes, side):
    if kind == "user's":
        return Means(c=MEANS["c"], m=rng.normal(size=(classes, side)), nu=rng.uniform(1, 4, classes))
    if kind == "discrete":
        return obc.discrete_model(beta=rng.uniform(0.5, 3, (classes, side + 1)), alpha=pick(rng, None, 5))
    prior = gaussian_prior(rng, classes, side)
    if kind == "finite":
        keys = jax.random.split(jax.random.key(rng.integers(2**31)), 3)
        return obc.finite_model(jax.vmap(obc.draw_population, (0, None))(keys, prior))
    if kind == "transformed":
        return obc.transform(prior, pick(rng, obc.affine(2, 1), obc.johnson("SU", delta=2)))
    return prior


KINDS = ("gaussian", "balanced", "wide", "discrete", "transformed", "finite", "population", "dataset", "genes")


def genes(rng):
    """More features than points, and enough of them for distances by products."""
    m, v = 0.3 * rng.normal(size=(3, 18)), obc.diagonal(rng.uniform(2, 6, 18))
    prior = obc.gaussian_model(nu=[1, 2, 3], m=m, dof=6, S=v, shared=True)
    parts = {"rules": {"obc": obc.rules.optimal(prior)}, "estimators": {"bee": obc.estimators.bayesian(prior)}}
    return obc.Study(truth=prior, sizes=[(2, 3, 4)], samples=256, draw="points", **parts)


SEQUENTIAL = 1000
"""The seed that gives a sequential study."""


def sequential():
    prior, policies = obc.gaussian_model(**oracle.random_prior("general", False, 2, 2)), obc.policies
    chosen = {"class": policies.best_class(samples=32, draws=16), "label": policies.label_gain(sharpness=9, samples=32)}
    return obc.SequentialStudy(truth=prior, prior=prior, policies=chosen, steps=2, pool=4, samples=32)


USERS_FAMILY = 1001
"""The seed that gives a study, and calls, of a small Gaussian family of a user's own."""


def users_family():
    prior = Means(**MEANS)
    rules = {"obc": obc.rules.optimal(prior), "lda": obc.rules.lda()}
    estimators = {"bee": obc.estimators.bayesian(prior)}
    return obc.Study(truth=prior, rules=rules, estimators=estimators, sizes=[12], samples=32)


RESAMPLED, QUADRICS, COUNTS = 1002, 1003, 1004


def resampled():
    truth = obc.gaussian_population(mean=[[0, 0, 0], [1, 0.5, 0]], cov=1)
    rules = {"lda": obc.rules.lda(), "knn": obc.rules.knn(), "filtered": obc.rules.filtered(2, obc.rules.qda())}
    estimators = {"left out": obc.estimators.leave_one_out(), "resampled": obc.estimators.bootstrap632(8)}
    return obc.Study(truth=truth, rules=rules, estimators=estimators, sizes=[16], samples=32)


def own_bee(prior, **rules):
    parts = {"rules": {"obc": obc.rules.optimal(prior)} | rules, "estimators": {"bee": obc.estimators.bayesian(prior)}}
    return obc.Study(truth=prior, sizes=[16], samples=256, draw="points", **parts)


NAMED = {
    SEQUENTIAL: sequential,
    USERS_FAMILY: users_family,
    RESAMPLED: resampled,
    QUADRICS: lambda: own_bee(obc.gaussian_model(nu=2, m=np.eye(2, 3), dof=6, S=4), qda=obc.rules.qda()),
    COUNTS: lambda: own_bee(obc.negative_binomial_model(a=np.full((2, 3), 40), b=8, size=[1, 8])),
}
"""The seeds that give a chosen study."""


def study(seed):
    """Seeds take the kinds of truth in turn. "balanced" has an OBC that is a plane, and "wide" is not unrolled."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    if seed in NAMED:
        return NAMED[seed]()
    if kind == "genes":
        return genes(rng)
    classes, side = (2, 11) if kind == "wide" else (2 if kind == "balanced" else pick(rng, 2, 2, 3), pick(rng, 1, 2, 3))
    options = {"sampling": pick(rng, "stratified", "random"), "loss": random_loss(rng, classes)}
    options["sizes"] = [classes * (side + 6), classes * (side + 9)][: pick(rng, 1, 2)]
    truth = prior = model(rng, kind, classes, side)
    if kind in ("balanced", "wide"):
        arguments = oracle.random_prior(
            "general" if kind == "wide" else pick(rng, "known", "spherical", "general"), True, 2, side
        )
        truth = prior = obc.gaussian_model(**arguments | {"nu": 2, "c": None})
        options |= {"sampling": "stratified", "loss": pick(rng, None, [[0, 2], [2, 0]])}
    elif kind == "population":
        truth = obc.draw_population(jax.random.key(seed), gaussian_prior(rng, classes, side))
    elif kind == "dataset":
        truth = obc.Dataset(*oracle.random_sample(40 * classes, classes, side))
    rules, estimators, metrics = obc.rules, obc.estimators, obc.metrics
    others = [rules.lda(), rules.lda(shrinkage=0.3), rules.qda(diagonal=True), rules.nearest_mean()]
    counts = [estimators.bayesian(model(rng, kind, classes, side))]
    if kind == "wide":  # exact errors keep a block long enough to be batched last
        others, counts = others[:2], [estimators.bayesian(obc.gaussian_model(**arguments))]
    elif kind not in ("gaussian", "balanced", "wide"):  # these keep to the parts that can do without points
        others += [rules.knn(3), rules.filtered(1, rules.lda()), rules.lda(shrinkage="auto")]
        counts = [estimators.resubstitution(), estimators.leave_one_out(), estimators.cross_validation(3)]
        counts += [estimators.bootstrap632(4), *[estimators.bolstered(samples=4)] * (kind != "discrete")]
    measures = [{}, {"bayes": metrics.bayes_error()}, {"mse": metrics.conditional_mse(prior, samples=16, draws=4)}]
    return obc.Study(
        truth=truth,
        rules={"obc": rules.optimal(prior), "other": rules.histogram() if kind == "discrete" else pick(rng, *others)},
        estimators={"bee": estimators.bayesian(prior), "other": pick(rng, *counts)},
        metrics={} if kind in ("dataset", "wide") else pick(rng, *measures),
        samples=32,
        **options,
    )


def calls(seed):
    """Named functions of nothing, each of which gives an `Estimate` or an array. Their leaves are the prior's."""
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    kind = ("gaussian", "transformed", "finite", "discrete")[seed % 4]
    classes = pick(rng, 2, 2, 3)
    side = pick(rng, 1, 2, 3)
    if seed == USERS_FAMILY:
        kind = "user's"
        classes = 2
    prior, loss = model(rng, kind, classes, side), random_loss(rng, classes)
    X, y = jax.device_get(obc.draw_sample(key, obc.draw_population(key, prior), (3,) * classes))
    data, sampled = {"weights": rng.uniform(0.5, 2, len(y)), "sampling": "random"}, {"loss": loss, "key": key}
    other = obc.optimal_classifier(model(rng, kind, classes, side))
    if classes == 2 and kind != "discrete":
        a = rng.normal(size=side)
        other = pick(rng, other, obc.linear_classifier(a, 0.1), obc.quadratic_classifier(0.3, a, -0.5))

    def posterior(prior):
        return obc.update(prior, X, y, **data)

    functions = {
        "predict_proba": lambda prior: obc.predict_proba(posterior(prior), X),
        "log_evidence": lambda prior: obc.log_evidence(prior, X, y, **data),
        "leave_one_out": lambda prior: obc.objectives.leave_one_out(X, y, **data)(prior),
        "the OBC's BEE": lambda prior: obc.estimate_error(posterior(prior), **sampled),
        "class_errors": lambda prior: obc.class_errors(posterior(prior), other, **sampled),
        "auc": lambda prior: obc.auc(posterior(prior), other, positive=0, key=key, samples=1024),
        "mocu": lambda prior: obc.mocu(posterior(prior), samples=64, **sampled),
        "estimate_mse": lambda prior: obc.estimate_mse(posterior(prior), other, samples=64, **sampled),
    }
    return {name: jax.tree_util.Partial(function, prior) for name, function in functions.items()}
