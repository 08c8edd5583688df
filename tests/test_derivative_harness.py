"""Every public function's derivative is that of finite differences, inside its range and at its edges, or is refused.

A case is a function of one number t >= 0, which moves its arguments along a line. At an edge, t = 0 puts a weight or
a probability at 0, and the differences are one-sided. A count has no derivative at one key, so `test_gradients` holds
those to their expectation.
"""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxobc as obc
from tests import oracle
from tests.derivatives import counts, gaps, posteriors, projections, shifts, transfer
from tests.test_interface import CALLABLES

(X, Y), KEY = oracle.random_sample(10, 2, 5), jax.random.PRNGKey(0)
MOVE, BINS = np.random.default_rng(3).normal(size=X.shape), np.arange(10) % 3
SAMPLED = {"key": KEY, "samples": 32}


def points(t, side=2):
    return X[:, :side] + t * MOVE[:, :side]


def weights(t):
    return jnp.linspace(0.6, 2.2, 10).at[2].set(t)


def pair(t):
    return jnp.array([t, 1 - t])


def loss(t):
    return jnp.array([[t / 4, 1.5], [1, 0]])


def prior(t, side=2, **options):
    arguments = {"nu": jnp.array([2 + t, 1.5]), "m": points(t, side)[:2], "dof": 4 + t, "S": 2 - t, "c": [0.4, 0.6]}
    return obc.gaussian_model(**arguments | options)


def truth(t, side=2, c=(0.4, 0.6)):
    return obc.gaussian_population(
        c=c, mean=points(t, side)[:2], cov=jnp.array([1 + t, 2.0])[:, None, None] * np.eye(side)[None]
    )


def table(t, c=(0.4, 0.6)):
    return obc.discrete_population(c=c, p=jnp.array([[t, 0.7 - t, 0.3], [0.5, 0.15, 0.35]]))


def bins(t):
    return obc.discrete_model(beta=jnp.array([[t, 2, 1], [1, 1, 3.5]]))


def line(t):
    return obc.linear_classifier(jnp.array([1.0, t]), t - 0.5)


def finite(t, shares=(1, 2)):
    return obc.finite_model([truth(t), truth(t + 0.3)], shares)


def scores(classifier, side=2):
    return obc.discriminant(classifier, X[:3, :side] + 0.2)


def of_rule(rule, side=2):
    return lambda t: scores(rule(KEY, points(t, side), Y, weights(t), loss(t)), side)


def of_estimator(make):
    return lambda t: make()(KEY, obc.rules.lda(), line(t), points(t), Y, np.ones(10), loss(t)).value


def simulated(t, metric):
    study = obc.Study(
        truth=prior(t, 1), rules={"lda": obc.rules.lda()}, metrics={"m": metric}, sizes=[(3, 3)], loss=loss(t)
    )
    trials = obc.simulate(KEY, study, 2)
    return trials.error, trials.metric


def bent(t, bijector):
    return obc.log_density(obc.transform(truth(t), bijector), abs(points(t)))


# Cases that must be right, by the names of the functions that they cover.
RIGHT = {
    "update gaussian_model predict_proba": lambda t: obc.predict_proba(
        obc.update(prior(t), points(t), Y, weights=weights(t)), X[:, :2]
    ),
    "update, of an empty class": lambda t: obc.update(prior(t), X[:3, :2], [0, 0, 1], weights=weights(t)[:3]),
    "update, from nu = 0": lambda t: obc.update(prior(t, nu=t, c=None, alpha=t), X[:, :2], Y, sampling="random"),
    "noninformative_model effective": lambda t: obc.effective(
        obc.update(obc.noninformative_model("jeffreys", classes=2, features=2, c=pair(t)), points(t), Y)
    ),
    "log_evidence": lambda t: obc.log_evidence(prior(t), points(t), Y, weights=weights(t), sampling="random"),
    "log_evidence, of bins": lambda t: obc.log_evidence(bins(1 + t), BINS, Y, weights=weights(t)),
    "predict_proba, in c": lambda t: obc.predict_proba(prior(t, c=pair(t)), X[:, :2]),
    "predict_proba discrete_model, in beta": lambda t: obc.predict_proba(bins(t), BINS),
    "predict_log_proba gaussian_population": lambda t: obc.predict_log_proba(truth(t, c=pair(t)), X[:, :2])[:, 1],
    "predict_log_proba discrete_population": lambda t: obc.predict_log_proba(table(t), BINS)[:, 1],
    "predict_proba, in one member's c": lambda t: obc.predict_proba(
        obc.finite_model([truth(t, c=pair(t)), truth(0.3)]), X[:, :2]
    ),
    "finite_model": lambda t: obc.update(finite(t), points(t), Y, weights=weights(t)).weights,
    "mixture_model": lambda t: (
        obc.estimate_mse(
            obc.update(obc.mixture_model([prior(t), prior(t, shared=True)], pair(0.2 + t)), points(t), Y), line(t)
        ).value
    ),
    "mixture_population student_population": lambda t: (
        obc.true_error(
            obc.mixture_population(
                [truth(t), obc.student_population(mean=points(t)[:2], scale=1 + t, dof=3 + t)], pair(t)
            ),
            line(t),
        ).value
    ),
    "diagonal block_diagonal low_rank": lambda t: [
        obc.log_density(obc.gaussian_population(mean=points(t)[:2], cov=cov), X[:, :2])
        for cov in (obc.diagonal(1 + pair(t)), obc.block_diagonal(truth(t).cov[:1]), obc.low_rank(1 + t, points(t)[:2]))
    ],
    "log_jacobian": lambda t: obc.log_jacobian(obc.unconstrain(prior(t))),
    "marginal log_density": lambda t: obc.log_density(obc.effective(obc.marginal(prior(t), [1])), points(t, 1)),
    "transform affine": lambda t: bent(t, obc.affine(points(t)[:2], t)),
    "johnson": lambda t: bent(t, obc.johnson("SU", gamma=t, delta=1 + t, match=truth(t))),
    "log_scale": lambda t: bent(t, obc.log_scale()),
    "bijector": lambda t: bent(t, obc.bijector(lambda z: (1 + t) * jnp.sinh(z), lambda x: jnp.arcsinh(x / (1 + t)))),
    "draw_population draw_sample": lambda t: obc.draw_sample(KEY, obc.draw_population(KEY, prior(t)), (2, 2))[0],
    "discriminant optimal_classifier": lambda t: scores(obc.optimal_classifier(prior(t), loss=loss(t))),
    "discriminant, at a tie": lambda t: obc.discriminant(
        obc.optimal_classifier(obc.discrete_model(beta=jnp.array([[1 + t, 1], [1, 1]]))), 0
    ),
    "intrinsically_robust_classifier": lambda t: scores(obc.intrinsically_robust_classifier(prior(t))),
    "model_constrained_classifier": lambda t: scores(obc.model_constrained_classifier(finite(t))),
    "minimax_classifier": lambda t: scores(obc.minimax_classifier(finite(t))),
    "function_classifier": lambda t: scores(obc.function_classifier(lambda w, x: w * x[0] + t * x[1], t)),
    "decision_boundary bayes_classifier": lambda t: obc.decision_boundary(obc.bayes_classifier(truth(t, 1)))[:2],
    "true_error linear_classifier": lambda t: obc.true_error(truth(t, c=pair(t)), line(t), loss=loss(t)).value,
    "confusion_matrix quadratic_classifier": lambda t: (
        obc.confusion_matrix(truth(t), obc.quadratic_classifier(t, [1, t], -1)).value
    ),
    "class_errors, on one feature": lambda t: obc.class_errors(prior(t, 1), obc.quadratic_classifier(t, [1], -1)).value,
    "bayes_error, of bins": lambda t: obc.bayes_error(table(t), loss=loss(t)).value,
    "bayes_error, sampled in c": lambda t: obc.bayes_error(truth(t, c=pair(t)), method="sampled", **SAMPLED).value,
    "estimate_error": lambda t: obc.estimate_error(prior(t), loss=loss(t), **SAMPLED).value,
    "estimate_mse": lambda t: obc.estimate_mse(prior(t, c=None, alpha=pair(t)), line(t), loss=loss(t)).value,
    "estimate_rms, of bins": lambda t: obc.estimate_rms(bins(t)).value,
    "estimate_mse, sampled": lambda t: (
        obc.estimate_mse(prior(t, covariance="diagonal"), line(t), draws=4, **SAMPLED).value
    ),
    "feature_log_odds": lambda t: obc.feature_log_odds(
        points(t), Y, weights=weights(t), classes=2, probability=0.1 + t
    ),
    "calibrated_model": lambda t: obc.calibrated_model(
        points(t, 5) * 2.0 ** np.arange(5)[None], Y, [0], weights=weights(t), classes=2
    ),
    "constrain unconstrain": lambda t: obc.constrain(obc.unconstrain(prior(t), tie="nu")),
    "rules.optimal estimators.bayesian": lambda t: (
        obc.estimators.bayesian(prior(t, shared=True))(
            KEY, None, obc.rules.optimal(prior(t, shared=True))(KEY, points(t), Y, weights(t)), points(t), Y, weights(t)
        ).value
    ),
    "estimators.calibrated": lambda t: (
        obc.estimators.calibrated(samples=32)(KEY, None, obc.rules.filtered(1)(KEY, X, Y), points(t, 5), Y).value
    ),
    "rules.plug_in": lambda t: of_rule(obc.rules.plug_in(prior(t)))(t),
    "rules.lda": lambda t: of_rule(obc.rules.lda(shrinkage=t))(t),
    "rules.lda, automatic": lambda t: scores(
        obc.rules.lda(shrinkage="auto")(KEY, points(t, 3).cumsum(1), Y, weights(t), loss(t)), 3
    ),
    "rules.knn": lambda t: scores(obc.rules.knn(9)(KEY, X[:, :2], Y, weights(t), loss(t))),
    "rules.qda": of_rule(obc.rules.qda(unbiased=True)),
    "rules.nearest_mean": of_rule(obc.rules.nearest_mean(c=None)),
    "rules.histogram": lambda t: obc.discriminant(
        obc.rules.histogram(bins=2)(KEY, BINS % 2, Y, weights(t), loss(t)), [0, 1]
    ),
    "objectives.evidence": lambda t: obc.objectives.evidence(points(t), Y, weights=weights(t))(prior(t)),
    "objectives.leave_one_out": lambda t: obc.objectives.leave_one_out(points(t), Y, weights=weights(t))(prior(t)),
    "objectives.leave_one_out, in c": lambda t: obc.objectives.leave_one_out(X[:3, :2], [1, 1, 1])(prior(t, c=pair(t))),
    "objectives.leave_one_out, of bins": lambda t: obc.objectives.leave_one_out(
        [0, 0, 1], [1, 1, 0], weights=weights(t)[:3]
    )(bins(t)),
    "objectives.held_out": lambda t: obc.objectives.held_out(X[:, :2], Y, points(t), Y, test_weights=weights(t))(
        prior(t)
    ),
    "objectives.mean_over": lambda t: obc.objectives.mean_over(lambda model, x: (model.m * x[None]).sum(), points(t))(
        prior(t)
    ),
    "objectives.expected_error": lambda t: obc.objectives.expected_error(truth(t, 1), 4, trials=2, key=KEY)(
        prior(t, 1)
    ),
    "simulate metrics.bayes_error": lambda t: simulated(t, obc.metrics.bayes_error()),
    "auc auc_rms": lambda t: [function(prior(t), line(t)).value for function in (obc.auc, obc.auc_rms)],
    "auc, of bins": lambda t: [obc.auc_rms(bins(t)).value, obc.auc(table(t)).value, obc.roc(table(t), fpr=0.2 + t).tpr],
    "roc threshold": lambda t: [
        obc.roc(prior(t), line(t), fpr=0.1 + t),
        obc.threshold(prior(t), line(t), fpr=0.1 + t, confidence=0.8 + t),
    ],
    "neyman_pearson_classifier": lambda t: scores(obc.neyman_pearson_classifier(truth(t, 1), fpr=0.1 + t), 1),
    "diagnostic_rates with_threshold": lambda t: obc.diagnostic_rates(
        truth(t), obc.with_threshold(line(t), t), prevalence=0.1 + t
    ),
    "mocu": lambda t: obc.mocu(bins(0.7 + t), loss=loss(t)).value,
    "mocu, of draws": lambda t: obc.mocu(prior(t, 1), loss=loss(t), key=KEY, draws=4).value,
    "forecast": lambda t: jax.tree.leaves(obc.forecast(prior(t, 1), (2, 3), key=KEY, draws=4))[::2],
    "metrics.auc metrics.bayesian_auc metrics.auc_deviation": lambda t: simulated(
        t, obc.metrics.auc_deviation(obc.metrics.bayesian_auc(prior(t, 1)))
    ),
    "metrics.log_loss metrics.brier": lambda t: [
        simulated(t, metric) for metric in (obc.metrics.log_loss(), obc.metrics.brier())
    ],
    "bayes_classifier, with a further decision": lambda t: (
        obc.confusion_matrix(
            truth(t, 1), obc.bayes_classifier(truth(0.3 - t, 1), loss=[*loss(t), [0.3 + t, 0.3]])
        ).value
    ),
    "metrics.conditional_mse": lambda t: simulated(t, obc.metrics.conditional_mse(prior(t, 1))),
}

# Cases that are right inside their range, and refuse at its edge.
NOT_AT_THE_EDGE = {
    "finite_model, in its weights": lambda t: obc.estimate_error(finite(0.0, pair(t)), line(0.0)).value,
    "finite_model, in a class that no member has": lambda t: (
        obc.estimate_error(obc.finite_model([truth(0.0, c=pair(t)), truth(0.3, c=[0.0, 1.0])]), line(0.0)).value
    ),
    "update, of a member that is ruled out": lambda t: (
        obc.update(obc.finite_model([table(t), table(0.2)]), [0], [0]).weights
    ),
    "estimate_mse, in alpha": lambda t: (
        obc.estimate_mse(prior(0.0, c=None, alpha=pair(t), covariance="diagonal"), line(0.0), draws=4, **SAMPLED).value
    ),
}
REFUSED = {
    "best_linear_classifier": lambda t: obc.best_linear_classifier(truth(t)),
    "with_bayes_error": lambda t: obc.with_bayes_error(truth(t), 0.1),
    "check_model": lambda t: obc.check_model(prior(t), X[:, :2], Y, key=KEY),
    "error_interval": lambda t: obc.error_interval(prior(t), line(t), key=KEY),
    "metrics.interval_coverage": lambda t: simulated(t, obc.metrics.interval_coverage(prior(t, 1))),
    "auc_interval": lambda t: obc.auc_interval(prior(t), line(t), key=KEY),
    "roc_interval": lambda t: obc.roc_interval(prior(t), line(t), key=KEY),
    "diagnostic_intervals": lambda t: obc.diagnostic_intervals(prior(t), line(t), key=KEY),
    "roc, sampled": lambda t: obc.roc(truth(0.0), line(t), method="sampled", **SAMPLED),
    "threshold, of draws": lambda t: obc.threshold(finite(t), line(0.0), fpr=0.1, confidence=0.9),
    "metrics.empirical_auc": lambda t: simulated(t, obc.metrics.empirical_auc()),
    "metrics.cross_validated_auc": lambda t: simulated(t, obc.metrics.cross_validated_auc(2)),
    "sample_size": lambda t: obc.sample_size(bins(1 + t), rms=0.1, key=KEY, most=4),
    "label_gain": lambda t: obc.label_gain(prior(t), X[:, :2], **SAMPLED),
    " ".join(f"policies.{name}" for name in obc.policies.__all__): lambda t: obc.simulate(
        KEY, obc.SequentialStudy(truth=table(0.1), prior=bins(1 + t), policies={"a": obc.policies.random()}, steps=1), 1
    ),
    "rules.filtered": of_rule(obc.rules.filtered(1, obc.rules.lda())),
    **{
        f"estimators.{name}": of_estimator(getattr(obc.estimators, name))
        for name in obc.estimators.__all__
        if name not in ("bayesian", "calibrated")
    },
}
for area in (counts, gaps, posteriors, projections, shifts, transfer):
    RIGHT |= area.RIGHT
    REFUSED |= area.REFUSED
WITHOUT_A_DERIVATIVE = (  # they give labels or indices, or run on the host
    "predict selected_features metrics.selected save load sweep merge tune rules.sklearn johnson_from_moments field "
    "register testing.check knowledge_prior knowledge.activates knowledge.inhibits knowledge.probability "
    "knowledge.regulate replay to_table sklearn.report"
)


def test_every_public_function_has_a_case():
    covered = " ".join(name.partition(",")[0] for name in [*RIGHT, *NOT_AT_THE_EDGE, *REFUSED, WITHOUT_A_DERIVATIVE])
    functions = {name[4:] for name, each in CALLABLES.items() if inspect.isfunction(each) and ".plot." not in name}
    assert functions == set(covered.split())


def projected(case):
    """The case as one number, which every entry of its result moves."""

    def function(t):
        values = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(case(t)) if leaf.dtype.kind == "f"])
        return values @ np.random.default_rng(0).uniform(1, 2, len(values))

    return function


def assert_slope(function, t, step=1e-5):
    values, slopes = zip(*(function(t + i * step) for i in range(3)), strict=True)
    assert slopes[0] == pytest.approx(np.dot([-1.5, 2, -0.5], values) / step, rel=1e-4, abs=1e-8), t


QUICK = (
    "predict_",
    "feature_log_odds",
    "rules.lda",
    "objectives.held_out",
    "objectives.leave_one_out,",
    "discriminant,",
)


@pytest.mark.parametrize(
    "name", [name if name.startswith(QUICK) else pytest.param(name, marks=pytest.mark.slow) for name in RIGHT]
)
def test_right_inside_and_at_the_edge(x64, name):
    function = jax.jit(jax.value_and_grad(projected(RIGHT[name])))
    for t in (0.13, 0.0):
        assert_slope(function, t)


UNROLLED_IN_CI = ("rules.plug_in", "rules.qda", "log_evidence", "estimate_error")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if name in UNROLLED_IN_CI else pytest.mark.exhaustive)
        for name in RIGHT
    ],
)
def test_right_in_a_batch_that_is_unrolled(x64, name):
    function = jax.jit(jax.vmap(jax.value_and_grad(projected(RIGHT[name]))))
    for t in (0.13, 0.0):
        assert_slope(lambda t: [each[-1] for each in function(np.linspace(0.2, t, 64))], t)


@pytest.mark.parametrize("name", NOT_AT_THE_EDGE)
def test_right_inside_and_refused_at_the_edge(x64, name):
    function = jax.jit(jax.value_and_grad(projected(NOT_AT_THE_EDGE[name])))
    assert_slope(function, 0.13)
    value, slope = function(0.0)
    assert np.isfinite(value) and np.isnan(slope)


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    with pytest.raises(NotImplementedError):
        jax.eval_shape(jax.grad(projected(REFUSED[name])), 0.13)


def test_a_zero_that_does_not_move_does_no_harm_in_forward_mode():
    def evidence(t):
        return obc.log_evidence(
            obc.finite_model(
                [obc.discrete_population(p=[[0.0, t, 1 - t]]), obc.discrete_population(p=[[t, 0.2, 0.8 - t]])]
            ),
            [0],
            [0],
        )

    assert jax.jacfwd(evidence)(0.25) == pytest.approx(4) == jax.grad(evidence)(0.25)


def test_an_edge_raises_where_it_is_concrete():
    with pytest.raises(NotImplementedError, match="exactly 0"):
        jax.grad(NOT_AT_THE_EDGE["finite_model, in its weights"])(0.0)


def test_the_second_derivative_of_a_plug_in_rule(x64):
    assert_slope(jax.jit(jax.value_and_grad(jax.grad(projected(RIGHT["rules.qda"])))), 0.13)


def test_a_sampled_error_of_bins_has_the_slope_of_a_bin_that_is_never_drawn():
    rule = obc.function_classifier(lambda x: x == 0)
    assert jax.grad(lambda t: obc.true_error(table(t), rule, method="sampled", **SAMPLED).value)(0.0) == pytest.approx(
        0.4
    )
