"""The models of counts whose update is exact, against the checked cases and adaptive quadrature."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxobc as obc
import jaxobc.testing

X, S, ZEROS = np.array([[3], [0], [12], [5]]), np.array([1, 0.5, 2, 1]), np.zeros(4, int)
RATES = {"a": [[4.0, 2.0], [9.0, 1.5]], "b": [[1.0, 0.5], [1.5, 1.0]]}
TABLES = [[[3.0, 1.0], [1.0, 2.0]], [[1.0, 2.0, 3.0], [3.0, 1.0, 0.5]]]
PRIORS = {
    "poisson": lambda **more: obc.poisson_model(**RATES, **more),
    "negative binomial": lambda **more: obc.negative_binomial_model(**RATES, size=[2, 12], **more),
    "multinomial": lambda **more: obc.multinomial_model(beta=RATES["a"], total=6, **more),
    "categorical": lambda **more: obc.categorical_model(beta=TABLES, **more),
}
ROWS, LABELS = np.array([[1, 2], [0, 2], [1, 1], [0, 0], [1, 0], [0, 1]]), np.array([0, 0, 0, 1, 1, 1])
DEPTHS = np.array([1, 0.5, 2, 1, 0.3, 3])


def size_log_marginal(x, s, a, b, size):
    """log of the integral over the rate, for one size, in float64."""
    x, s = np.asarray(x, float), np.asarray(s, float)

    def log_f(t):
        prior = a * (t - np.log(size)) - (a + b * size + 1) * np.logaddexp(0, t - np.log(size))
        odds = t + np.log(s / size)
        rows = special.gammaln(x + size) - special.gammaln(size) - special.gammaln(x + 1)
        rows += -x * np.logaddexp(0, -odds) - size * np.logaddexp(0, odds)
        return prior - special.betaln(a, b * size + 1) + rows.sum()

    grid = np.linspace(-15, 20, 1751)
    mode = grid[np.argmax([log_f(t) for t in grid])]
    ends = mode + np.array([-600, -30, -3, -0.3, 0, 0.3, 3, 30])
    parts = [integrate.quad(lambda t: np.exp(log_f(t) - log_f(mode)), *ends[i : i + 2])[0] for i in range(7)]
    return log_f(mode) + np.log(sum(parts))


def log_marginal(x, s, a, b, sizes):
    return special.logsumexp([size_log_marginal(x, s, a, b, size) for size in sizes]) - np.log(len(sizes))


@pytest.mark.parametrize(
    "make, density, evidence",
    [
        (lambda: obc.poisson_model(a=[[2]], b=0.5), -2.1919495993, -9.6624890771),
        (lambda: obc.negative_binomial_model(a=[[2]], b=0.5, size=[1, 4, 16]), -2.2041968088, -10.1066611515),
    ],
)
def test_the_checked_cases_with_exposures(x64, make, density, evidence):
    population = obc.effective(obc.update(make(), X, ZEROS, exposure=S))
    assert obc.log_density(population, [4], exposure=1.5)[0] == pytest.approx(density, abs=1e-9)
    assert obc.log_evidence(make(), X, ZEROS, exposure=S) == pytest.approx(evidence, abs=1e-9)


def test_the_checked_multinomial(x64):
    prior, rows = obc.multinomial_model(beta=[[1, 2, 0.5]]), [[3, 0, 1], [2, 2, 0]]
    assert obc.log_evidence(prior, rows, [0, 0]) == pytest.approx(-6.0268690124, abs=1e-9)
    assert obc.log_density(obc.effective(obc.update(prior, rows, [0, 0])), [1, 2, 1])[0] == pytest.approx(-2.5670505139)


def test_the_checked_estimate_and_its_mse(key):
    model = obc.poisson_model(a=[[22], [18]], b=[[5], [2]])
    assert obc.predict(obc.optimal_classifier(model), [[6], [7]]).tolist() == [0, 1]
    error, mse = obc.estimate_error(model, key=key), obc.estimate_mse(model, key=key, samples=256, draws=4096)
    assert abs(error.value - 0.2183263645) < 4 * error.stderr < 2e-3
    assert abs(mse.value - 0.0123478796) < 4 * mse.stderr < 2e-3


def test_poisson_and_multinomial_in_float32_at_millions():
    rng, s = np.random.default_rng(0), np.array([1, 0.5, 2, 1, 1])
    x = rng.poisson(s[:, None] * [[2e6, 5e5, 3]]).astype(float)
    a = np.array([[2.0, 1.0, 3.0]])
    b, after = a / [[2e6, 5e5, 3]], a + x[:4].sum(0)
    prior = obc.poisson_model(a=a, b=b)
    terms = a * np.log(b) - after * np.log(b + 4.5) + special.gammaln(after) - special.gammaln(a)
    evidence = terms.sum() + (x[:4] * np.log(s[:4, None]) - special.gammaln(x[:4] + 1)).sum()
    assert obc.log_evidence(prior, x[:4], ZEROS, exposure=s[:4]) == pytest.approx(evidence, abs=1e-3)
    found = obc.log_density(obc.effective(obc.update(prior, x[:4], ZEROS, exposure=s[:4])), x[4])[0]
    assert found == pytest.approx(stats.nbinom.logpmf(x[4], after, (b + 4.5) / (b + 5.5)).sum(), abs=1e-3)

    prior = obc.multinomial_model(beta=a)
    steps = [stats.dirichlet_multinomial.logpmf(x[i], a[0] + x[:i].sum(0), x[i].sum()) for i in range(5)]
    assert obc.log_evidence(prior, x[:4], ZEROS) == pytest.approx(sum(steps[:4]), abs=1e-3)
    assert obc.log_density(obc.effective(obc.update(prior, x[:4], ZEROS)), x[4])[0] == pytest.approx(steps[4], abs=1e-3)


@pytest.mark.parametrize("exposed", [True, False])
def test_the_negative_binomial_in_float32_from_no_counts_to_millions(exposed):
    rng, sizes, means = np.random.default_rng(1), [0.5, 4.0, 32.0], np.array([0.01, 0.4, 6, 300, 4e6])
    s = np.exp(rng.normal(size=21)) if exposed else np.ones(21)
    x = rng.poisson(s[:, None] * means * rng.gamma(4, 1 / 4, (21, 5)))
    x[-1, 0], x[3, 3] = 4, 20_000
    a, given = np.maximum(means, 0.1)[None], {"exposure": s[:20]} if exposed else {}
    prior, y = obc.negative_binomial_model(a=a, b=1, size=sizes), np.zeros(20, int)
    before, after = ([log_marginal(x[:n, j], s[:n], a[0, j], 1, sizes) for j in range(5)] for n in (20, 21))
    assert obc.log_evidence(prior, x[:20], y, **given) == pytest.approx(sum(before), abs=1e-3)
    population, alone = obc.effective(obc.update(prior, x[:20], y, **given)), np.eye(5, dtype=bool)
    found = obc.log_density(population, np.tile(x[20], (5, 1)), observed=alone, exposure=s[20] if exposed else None)
    np.testing.assert_allclose(found[:, 0], np.subtract(after, before), atol=1e-4)


def test_rows_with_and_without_exposures_may_come_in_any_order(x64):
    prior = PRIORS["negative binomial"](shared=True)
    exposure = np.where(np.arange(6) % 3 == 0, 1, DEPTHS)
    stepwise, evidence = prior, 0
    for rows, given in (([1, 4], True), ([0, 3], False), ([2, 5], True)):
        arguments, options = (ROWS[rows], LABELS[rows]), {"exposure": exposure[rows] if given else None}
        evidence += obc.log_evidence(stepwise, *arguments, **options)
        stepwise = obc.update(stepwise, *arguments, **options)

    def of_size(j, size):
        a, b = np.array(RATES["a"]), np.array(RATES["b"])
        return sum(
            size_log_marginal(ROWS[y == LABELS, j], exposure[y == LABELS], a[y, j], b[y, j], size) for y in (0, 1)
        )

    logs = np.array([[of_size(j, size) for size in (2, 12)] for j in (0, 1)])
    assert evidence == pytest.approx((special.logsumexp(logs, 1) - np.log(2)).sum(), abs=1e-8)
    np.testing.assert_allclose(stepwise.size_weights, [special.softmax(logs, 1)] * 2, atol=1e-8)


def test_categorical_features_are_discrete_models_side_by_side():
    weights = np.array([1, 2, 0.5, 3e6, 1, 0])
    prior, each = PRIORS["categorical"](), [obc.discrete_model(beta=table) for table in TABLES]
    expected = sum(obc.log_evidence(one, x, LABELS, weights=weights) for one, x in zip(each, ROWS.T, strict=True))
    assert obc.log_evidence(prior, ROWS, LABELS, weights=weights) == pytest.approx(float(expected), abs=1e-4)
    counts = np.add(TABLES[1], [[0, 1, 2], [2, 1, 0]])
    np.testing.assert_allclose(
        obc.effective(obc.update(prior, ROWS, LABELS)).p[:, 1], counts / counts.sum(1)[:, None], 1e-6
    )


@pytest.mark.parametrize("name", ["poisson", "negative binomial", "categorical"])
def test_a_gap_leaves_its_entry_out(name):
    prior, observed = PRIORS[name](), np.array([[1, 0], [1, 1], [0, 1], [1, 1], [0, 0], [1, 0]], bool)
    options = {} if name == "categorical" else {"exposure": DEPTHS}
    each = [
        obc.log_evidence(obc.marginal(prior, [j]), ROWS[:, [j]], LABELS, weights=observed[:, j], **options)
        for j in (0, 1)
    ]
    found = obc.log_evidence(prior, np.where(observed, ROWS, np.nan), LABELS, observed=observed, **options)
    assert found == pytest.approx(float(sum(each)), abs=1e-5)


def test_class_counts_teach_alpha():
    posterior = obc.update(PRIORS["poisson"](alpha=1), ROWS[:4], LABELS[:4], sampling="random")
    np.testing.assert_allclose(obc.effective(posterior).c, [4 / 6, 2 / 6], 1e-6)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: obc.update(PRIORS["poisson"](), [[1, -2]], [0]), r"counts, whole and from 0, but X\[0, 1\] is -2"),
        (lambda: obc.predict_proba(PRIORS["multinomial"](), [1, 0.5]), r"x\[1\] is 0.5"),
        (lambda: obc.update(PRIORS["poisson"](), ROWS[:2], [0, 1], exposure=[1, 0]), r"positive.*exposure\[1\] is 0"),
        (lambda: obc.predict_proba(PRIORS["poisson"](), ROWS[:2], exposure=[0, 1]), r"positive.*exposure\[0\] is 0"),
        (lambda: obc.update(PRIORS["categorical"](), [[2, 2]], [0]), r"Feature 0 has the categories 0 to 1.*is 2"),
        (lambda: obc.predict_proba(PRIORS["categorical"](), [0, 3]), r"Feature 1 has the categories 0 to 2.*is 3"),
        (lambda: obc.update(PRIORS["multinomial"](), ROWS, LABELS, exposure=DEPTHS), "has no size factors"),
        (lambda: obc.estimate_error(obc.multinomial_model(beta=RATES["a"]), key=jax.random.key(0)), "total="),
        (lambda: obc.predict_proba(obc.poisson_population(rate=[[0], [0]]), [1]), "probability 0 in every class"),
        (lambda: obc.poisson_model(a=[[1], [0]], b=1), r"a must be positive, but a\[1, 0\] is 0"),
        (lambda: obc.poisson_model(a=1, b=1), r"shape \(classes, features\)"),
        (lambda: obc.negative_binomial_model(**RATES, size=[1, np.inf]), "size must be finite"),
        (lambda: obc.categorical_model(beta=np.ones((2, 3, 2))), "a list with a table for each feature"),
        (lambda: obc.categorical_population(p=[[[0.5, 0.6]]]), "must sum to 1"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize("name", PRIORS)
def test_a_bad_traced_count_spoils_only_its_own_problem(name):
    options = {"exposure": DEPTHS} if name == "negative binomial" else {}

    def chance(rows):
        return obc.predict_proba(obc.update(PRIORS[name](), rows, LABELS, **options), ROWS[0])[0]

    assert np.isnan(jax.vmap(chance)(jnp.array([ROWS, -ROWS], float))).tolist() == [False, True]


@pytest.mark.parametrize("name", [*PRIORS, "with exposures"])
def test_saving(name, tmp_path, key):
    options = {"exposure": DEPTHS} if name == "with exposures" else {}
    model = obc.update(PRIORS.get(name, PRIORS["negative binomial"])(), ROWS, LABELS, **options)
    for thing in (model, obc.optimal_classifier(model), obc.draw_population(key, model)):
        obc.save(tmp_path / "thing.nc", thing, rows=name == "with exposures" and thing is model)
        for again in (obc.load(tmp_path / "thing.nc"), pickle.loads(pickle.dumps(thing))):
            assert jax.tree.all(jax.tree.map(np.array_equal, again, thing))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [*PRIORS, "shared", "with exposures"])
def test_the_laws(name, key):
    if name == "with exposures":
        prior = obc.at_exposure(obc.update(PRIORS["negative binomial"](), ROWS, LABELS, exposure=DEPTHS), 1.7)
    else:
        prior = PRIORS["negative binomial"](shared=True, alpha=2) if name == "shared" else PRIORS[name]()
    jaxobc.testing.check(prior, key, samples=2**13)


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIORS)
def test_in_a_study_of_its_own_prior_the_estimate_is_unbiased(name, key):
    prior = PRIORS[name]()
    rules, estimators = {"obc": obc.rules.optimal(prior)}, {"bee": obc.estimators.bayesian(prior)}
    results = obc.sweep(key, obc.Study(truth=prior, rules=rules, estimators=estimators, sizes=[6], samples=32), 1024)
    assert abs(results["estimate_bias"].item()) < 4 * results["estimate_bias_stderr"].item() < 0.03


@pytest.mark.long
@pytest.mark.parametrize("name", PRIORS)
def test_tuning_by_evidence_does_at_least_as_well_as_the_true_prior(name, key):
    truth, keys = PRIORS[name](), jax.random.split(key, (2, 100))
    Xs, ys = jax.vmap(lambda one, other: obc.draw_sample(other, obc.draw_population(one, truth), (4, 4)))(*keys)
    real = obc.unconstrain(truth, freeze="c")
    start = obc.constrain(real.with_free(jax.tree.map(lambda leaf: leaf / 3, real.free)))
    tuned = obc.tune(start, obc.objectives.evidence(Xs, ys), freeze=["c"]).model
    evidence = jax.jit(lambda prior: jax.vmap(lambda X, y: obc.log_evidence(prior, X, y))(Xs, ys).mean())
    assert evidence(start) < evidence(truth) < evidence(tuned)


@pytest.mark.slow
def test_the_roc_and_a_plan_at_an_exposure(key):
    model = obc.at_exposure(obc.poisson_model(a=[[22], [18]], b=[[5], [2]]), 0.5)
    x = np.arange(80)
    negative, positive = stats.nbinom.pmf(x, 22, 5 / 5.5), stats.nbinom.pmf(x, 18, 2 / 2.5)
    area = obc.auc(model, obc.optimal_classifier(model), key=key)
    assert abs(area.value - positive @ (negative.cumsum() - negative / 2)) < 4 * area.stderr < 5e-3
    curve = obc.roc(model, obc.optimal_classifier(model), fpr=[0.2], key=key)
    expected = np.interp(0.2, negative[::-1].cumsum(), positive[::-1].cumsum())
    assert abs(curve.tpr[0] - expected) < 4 * curve.tpr_stderr[0] < 0.02
    later = obc.forecast(model, (20, 20), key=key, draws=256).error
    assert later.value < np.minimum(negative, positive).sum() / 2 + 3 * later.stderr
