"""ROC curves, areas, thresholds and diagnostic rates, against published cases, SciPy and brute force."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import jaxobc as obc
from tests.families import MEANS, Belief, Means, Normal

S = np.array([[[4, 1], [1, 3]], [[9, -2], [-2, 6]]])
CASES = {  # the expected AUC, its variance, and the thresholds at an expected and at a safe false-positive rate of 0.1
    "separate": ({"kappa": [6, 9], "S": S}, (0.9052564410, 0.0090314478, 2.2138260732, 4.2139749043)),
    "shared": ({"kappa": 6, "S": S[0], "shared": True}, (0.8950773069, 0.0118580941, 2.2138260732, 4.2139749043)),
    "spherical": (
        {"kappa": 6, "S": 3.5, "shared": True, "covariance": "spherical"},
        (0.9721364488, 0.0016533689, 1.3980141089, 2.2270296685),
    ),
    "known": ({"Sigma": S[0], "covariance": "known"}, (0.7399747363, 0.0188309814, 4.2984546258, 6.3119351371)),
}
BETA, RATES = np.array([[5, 3, 1, 1], [1, 2, 3, 4]]), np.array([0, 0.01, 0.1, 0.5, 0.9, 1])
slow = pytest.mark.slow


def model(name, **options):
    return obc.gaussian_model(**{"nu": [4, 6], "m": [[0, 0], [1, 2]]} | CASES[name][0] | options)


def line():
    return obc.linear_classifier([1, 1], 0)


def assert_within(estimate, expected, sigmas=4):
    assert (abs(estimate.value - expected) <= sigmas * estimate.stderr + 1e-6).all(), (estimate, expected)


@pytest.mark.parametrize("name", ["separate", *(pytest.param(name, marks=slow) for name in [*CASES][1:])])
def test_the_checked_cases_of_a_linear_score(x64, name):
    found = [obc.auc(model(name), line()), obc.auc_rms(model(name), line())]
    found += [obc.threshold(model(name), line(), fpr=0.1, confidence=each) for each in (None, 0.95)]
    mean, rms, expected, safe = (each.value for each in found)
    np.testing.assert_allclose([mean, rms**2, expected, safe], CASES[name][1], atol=2e-10)
    assert not any(each.stderr for each in found)


def test_with_a_shared_covariance_the_expected_auc_is_not_the_effective_one():
    assert obc.auc(model("shared"), line()).value == pytest.approx(0.8950773069, abs=1e-6)
    assert obc.auc(obc.effective(model("shared")), line()).value == pytest.approx(0.8860513281, abs=1e-6)


def test_the_checked_case_of_bins():
    bins = obc.discrete_model(beta=BETA, c=[0.9, 0.1])
    assert (obc.auc(bins).value, obc.auc_rms(bins).value ** 2) == pytest.approx((0.79, 0.0090818182), rel=1e-5)
    curve = obc.roc(bins, fpr=[0, 0.1, 0.15, 0.2, 1])
    np.testing.assert_allclose(curve.tpr, [0, 0.4, 0.55, 0.7, 1], atol=1e-6)
    scores = obc.discriminant(obc.optimal_classifier(bins), np.arange(4))
    assert (scores[None] > curve.threshold[:, None]).sum(1).tolist() == [0, 1, 1, 2, 4]
    for confidence, called in [(None, 1), (0.768, 1), (0.769, 0)]:
        rule = obc.neyman_pearson_classifier(bins, fpr=0.15, confidence=confidence)
        assert obc.predict(rule, np.arange(4)).tolist() == [0, 0, 0, called]


def test_bins_of_equal_ratio_are_one_whatever_the_rounding():
    bins = obc.discrete_model(beta=[[1, 3, 7, 89], [3, 9, 21, 4]])
    assert obc.predict(obc.neyman_pearson_classifier(bins, fpr=0.1), np.arange(4)).tolist() == [0, 0, 0, 0]
    assert obc.predict(obc.neyman_pearson_classifier(bins, fpr=0.11), np.arange(4)).tolist() == [1, 1, 1, 0]


def test_bins_that_a_class_never_has():
    truth = obc.discrete_population(p=[[0, 0.5, 0.5, 0], [0.25, 0.75, 0, 0]])
    np.testing.assert_allclose(obc.roc(truth, fpr=[0, 0.25, 0.75, 1]).tpr, [0.25, 0.625, 1, 1])
    assert obc.auc(truth).value == pytest.approx(0.8125)
    for fpr, called in [(0.2, [1, 0, 0]), (0.6, [1, 1, 0])]:
        assert obc.predict(obc.neyman_pearson_classifier(truth, fpr=fpr), [0, 1, 2]).tolist() == called


@pytest.mark.parametrize("positive", [1, pytest.param(0, marks=slow)])
def test_the_binormal_curve_exact_and_sampled(key, positive):
    truth, rule = obc.gaussian_population(mean=[[0], [2]], cov=[[[1]], [[4]]]), obc.linear_classifier([3], -1)
    sign = 2 * positive - 1
    negatives, positives = (stats.norm(sign * (6 * y - 1), 3 + 3 * y) for y in (1 - positive, positive))
    levels = negatives.isf(RATES)
    exact = obc.roc(truth, rule, fpr=RATES, positive=positive)
    np.testing.assert_allclose((exact.threshold, exact.tpr), (levels, positives.sf(levels)), atol=2e-5)
    drawn = obc.roc(truth, rule, fpr=RATES, positive=positive, key=key, method="sampled")
    assert_within(obc.Estimate(drawn.tpr, drawn.tpr_stderr), exact.tpr)
    assert_within(obc.Estimate(drawn.threshold[1:-1], drawn.threshold_stderr[1:-1]), levels[1:-1])
    assert obc.auc(truth, rule, positive=positive).value == pytest.approx(stats.norm.cdf(2 / 5**0.5))
    assert_within(obc.auc(truth, rule, positive=positive, key=key, method="sampled"), stats.norm.cdf(2 / 5**0.5))


def test_a_constant_score_is_the_diagonal():
    flat = obc.linear_classifier([0, 0], 2)
    assert (obc.auc(model("separate"), flat).value, obc.auc_rms(model("separate"), flat).value) == (0.5, 0)
    np.testing.assert_allclose(obc.roc(model("separate"), flat, fpr=RATES).tpr, RATES, atol=1e-6)


@slow
def test_scores_of_any_scale_and_far_from_the_origin():
    far = model("shared", m=np.array([[0, 0], [1, 2]]) + 4096)
    for size in (1e-20, 1e20):
        rule = obc.linear_classifier([size, size], 0)
        assert obc.auc(far, rule).value == pytest.approx(CASES["shared"][1][0], abs=1e-6)
        assert obc.threshold(model("shared"), rule, fpr=0.1).value == pytest.approx(size * 2.2138260732, rel=1e-5)


@slow
@pytest.mark.parametrize("name", ["shared", "known", "one feature", "separate"])
def test_the_neyman_pearson_classifier_against_a_count_of_points(key, name):
    prior = obc.marginal(model("separate"), [1]) if name == "one feature" else model(name, c=[1.0, 0.0])
    rule = obc.neyman_pearson_classifier(prior, fpr=0.05, key=key, samples=2**15)
    X, y = jax.device_get(obc.draw_sample(jax.random.key(1), obc.effective(prior), (50_000, 50_000)))
    ratios, called = np.diff(obc.log_density(obc.effective(prior), X))[:, 0], np.asarray(obc.predict(rule, X))
    assert called[y == 0].mean() == pytest.approx(0.05, abs=4 * (0.05 / 30_000) ** 0.5)
    assert ratios[called == 1].min() > ratios[called == 0].max() - 1e-4


@slow
@pytest.mark.parametrize("name", ["shared", "separate"])
def test_closed_forms_against_drawn_populations(key, name):
    mean, variance, _, safe = CASES[name][1]
    drawn = {"key": key, "method": "sampled", "draws": 4096}
    assert_within(obc.auc(model(name), line(), **drawn), mean)
    assert_within(obc.auc_rms(model(name), line(), **drawn), variance**0.5)
    assert_within(obc.threshold(model(name), line(), fpr=0.1, confidence=0.95, **drawn), safe)


@slow
def test_a_finite_a_mixture_and_a_transformed_model():
    gaps, weights = np.array([0.5, 1, 3]), np.array([0.25, 0.5, 0.25])
    finite = obc.finite_model([obc.gaussian_population(mean=[[g - 1, 0], [g - 1, g]], cov=1) for g in gaps], weights)
    areas = stats.norm.cdf(gaps / 2)
    assert obc.auc(finite, line()).value == pytest.approx(weights @ areas)
    assert obc.auc_rms(finite, line()).value == pytest.approx(np.cov(areas, aweights=weights, ddof=0) ** 0.5, rel=1e-5)
    safe = obc.threshold(finite, line(), fpr=0.1, confidence=0.75).value
    assert safe == pytest.approx(stats.norm.isf(0.1) * 2**0.5, rel=1e-5)
    means, variances = np.array([CASES[name][1][:2] for name in ("shared", "known")]).T
    mixed = obc.mixture_model([model("shared"), model("known")])
    assert obc.auc(mixed, line()).value == pytest.approx(means.mean())
    assert obc.auc_rms(mixed, line()).value ** 2 == pytest.approx(variances.mean() + means.var(), rel=1e-5)
    moved = obc.transform(model("shared"), obc.affine(2, 1))
    assert obc.threshold(moved, line(), fpr=0.1, confidence=0.95).value == pytest.approx(2 * 4.2139749043 + 2, rel=1e-5)


@slow
def test_a_users_family_gives_what_the_librarys_does(key):
    own = Means(**MEANS)
    same = obc.gaussian_model(**MEANS, Sigma=1, covariance="known")
    assert_within(obc.auc(own, line(), key=key), obc.auc(same, line()).value)
    assert_within(obc.auc_rms(own, line(), key=key), obc.auc_rms(same, line()).value)
    options = {"fpr": 0.1, "confidence": 0.9}
    assert_within(obc.threshold(own, line(), key=key, **options), obc.threshold(same, line(), **options).value)


@slow
def test_counts_tie_and_keep_their_bound(key):
    counts = obc.effective(Belief(c=[0.5, 0.5], a=[[22.0], [18.0]], b=[[5.0], [2.0]]))
    first, second = (stats.nbinom(a, b / (b + 1)) for a, b in [(22, 5), (18, 2)])
    x = np.arange(100)
    assert_within(obc.auc(counts, key=key), second.pmf(x) @ (first.cdf(x) - first.pmf(x) / 2))
    rule = obc.neyman_pearson_classifier(counts, fpr=0.08, key=key)
    np.testing.assert_array_equal(obc.predict(rule, x[:20, None]), first.sf(x[:20] - 1) <= 0.08)


@pytest.mark.parametrize("loss", [None, pytest.param(2 - 2 * np.eye(3), marks=slow)])
def test_one_class_against_the_rest(key, loss):
    truth = obc.gaussian_population(c=[0.2, 0.3, 0.5], mean=[[0, 0], [1, 1], [2, 0]], cov=1)
    X, y = jax.device_get(obc.draw_sample(key, truth, 200_000))
    chance = special.softmax(np.log(truth.c)[None] - ((X[:, None] - np.asarray(truth.mean)[None]) ** 2).sum(2) / 2, 1)
    rule = obc.bayes_classifier(truth, loss=loss)
    found = obc.auc(truth, rule, positive=1, key=key)
    assert found.value == pytest.approx(
        roc_auc_score(y == 1, chance[:, 1]), abs=4 * np.hypot(float(found.stderr), 1.2e-3)
    )
    level = obc.threshold(truth, rule, fpr=0.1, positive=1, key=key, samples=2**14)
    called = np.asarray(obc.predict(obc.with_threshold(rule, level, positive=1), X))
    assert (called[y != 1] == 1).mean() == pytest.approx(0.1, abs=0.006)
    assert (called[called != 1] == 2 * (chance[:, 2] > chance[:, 0])[called != 1]).mean() > 0.9999


def test_one_class_of_bins_against_the_rest():
    c, p = np.array([0.2, 0.3, 0.5]), np.random.default_rng(0).dirichlet(np.ones(6), 3)
    joint = c[:, None] * p
    labels, chance = np.repeat([0, 0, 1], 6), np.tile(joint[2] / joint.sum(0), 3)
    expected = roc_auc_score(labels, chance, sample_weight=joint.ravel())
    assert obc.auc(obc.discrete_population(c=c, p=p), positive=2).value == pytest.approx(expected, rel=1e-6)


def test_diagnostic_rates_and_their_intervals(key):
    bins = obc.discrete_model(beta=BETA, c=[0.75, 0.25])
    rule = obc.function_classifier(lambda x: x >= 2)
    rates = obc.diagnostic_rates(bins, rule)
    np.testing.assert_allclose(jax.tree.leaves(rates)[::2], [0.7, 0.8, 0.175 / 0.325, 0.6 / 0.675], rtol=1e-6)
    drawn = obc.diagnostic_rates(bins, rule, prevalence=0.5, key=key, method="sampled", samples=1000)
    for each, expected in zip(vars(drawn).values(), [0.7, 0.8, 7 / 9, 8 / 11], strict=True):
        assert_within(each, expected)
    rng, ends = np.random.default_rng(0), obc.diagnostic_intervals(bins, rule, level=0.9, key=key)
    hit, pass_ = rng.beta(7, 3, 400_000), rng.beta(8, 2, 400_000)
    truths = hit, pass_, hit / (hit + 3 * (1 - pass_)), 3 * pass_ / (3 * pass_ + 1 - hit)
    for each, values in zip(vars(ends).values(), truths, strict=True):
        assert_within(obc.Estimate(each.low, each.low_stderr), np.quantile(values, 0.05))
        assert_within(obc.Estimate(each.high, each.high_stderr), np.quantile(values, 0.95))
    never = obc.diagnostic_rates(bins, obc.function_classifier(lambda x: x > 9))
    assert never.sensitivity.value == 0 and np.isnan(never.ppv.value) and never.npv.value == 0.75


@slow
def test_the_band_and_the_interval_of_a_known_covariance(key):
    gaps = stats.norm(3 / 3, (1 / 4 + 1 / 6) ** 0.5).ppf([0.025, 0.975])
    band, ends = (
        obc.roc_interval(model("known"), line(), fpr=RATES, key=key),
        obc.auc_interval(model("known"), line(), key=key),
    )
    for side, gap in zip(("low", "high"), gaps, strict=True):
        curve, area = (obc.Estimate(getattr(each, side), getattr(each, f"{side}_stderr")) for each in (band, ends))
        assert_within(curve, stats.norm.cdf(gap + stats.norm.ppf(RATES)))
        assert_within(area, stats.norm.cdf(gap / 2**0.5))


def mean_slope(function, at, keys=48):
    slopes = jax.jit(jax.vmap(jax.grad(function), (None, 0)))(jnp.array(at), jax.random.split(jax.random.key(0), keys))
    return obc.Estimate(slopes.mean(0), slopes.std(0, ddof=1) / keys**0.5)


@slow
def test_the_gradient_of_a_sampled_auc_in_the_population_and_in_the_score():
    def area(t, key, method="sampled"):
        truth = obc.gaussian_population(mean=jnp.array([[0, 0], [t[0], 1]]), cov=jnp.array([[t[1], 0.3], [0.3, 1]]))
        rule = obc.linear_classifier(jnp.array([1, t[2]]), t[3])
        return obc.auc(truth, rule, key=key, samples=1024, method=method).value

    at = [1.0, 2.0, 0.25, 0.5]
    slope, exact = mean_slope(area, at), jax.grad(area)(jnp.array(at), None, "exact")
    assert_within(slope, exact)
    assert (slope.stderr[:3] < 0.05 * abs(exact[:3])).all()


@slow
def test_the_gradient_of_a_sampled_auc_in_a_users_population_and_a_mixtures_weights():
    def area(t, key):
        own = Normal(jnp.full(2, 0.5), jnp.array([[0, 0], [t[0], 1]]), jnp.ones(2))
        mixed = obc.mixture_model([model("known"), model("known", Sigma=0.1)], jnp.array([t[1], 1 - t[1]]))
        return sum(
            obc.auc(each, line(), key=key, samples=256, draws=64, method="sampled").value for each in (own, mixed)
        )

    difference = CASES["known"][1][0] - stats.norm.cdf(3 / (0.2 * (2 + 1 / 4 + 1 / 6)) ** 0.5)
    assert_within(mean_slope(area, [1.0, 0.3]), np.array([stats.norm.pdf(1) / 2, difference]))


@pytest.mark.long
def test_sampled_standard_errors_are_honest():
    truth, rates = obc.effective(model("shared")), RATES[1:-1]
    exact = obc.roc(truth, fpr=rates)
    keys = jax.random.split(jax.random.key(0), 200)
    drawn = jax.vmap(lambda key: obc.roc(truth, fpr=rates, key=key, method="sampled"))(keys)
    for name in ("tpr", "threshold"):
        z = (getattr(drawn, name) - getattr(exact, name)[None]) / getattr(drawn, f"{name}_stderr")
        assert ((abs(z) < 2.13).mean(0) > 0.95 - 4 * (0.05 / 200) ** 0.5).all() and (z.std(0) > 0.5).all()


def test_a_thresholded_classifier_is_stored(tmp_path):
    rule, x = obc.neyman_pearson_classifier(obc.marginal(model("known"), [0]), fpr=0.2), np.linspace(-4, 4, 9)[:, None]
    obc.save(tmp_path / "rule.nc", rule)
    for back in (obc.load(tmp_path / "rule.nc"), pickle.loads(pickle.dumps(rule))):
        np.testing.assert_array_equal(obc.discriminant(back, x), obc.discriminant(rule, x))


BINS = obc.discrete_model(beta=BETA)
THREE = obc.discrete_model(beta=np.ones((3, 2)))
IMPROPER = obc.discrete_model(beta=[[0, 0], [1, 1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *((lambda k, r=rate: obc.threshold(BINS, fpr=r), "fpr must be strictly between") for rate in (0, 1, np.nan)),
        (lambda k: obc.threshold(BINS, fpr=0.1, confidence=95), "confidence must be strictly between 0 and 1, not 95"),
        (lambda k: obc.threshold(obc.effective(BINS), fpr=0.1, confidence=0.9), "confidence needs a model"),
        (lambda k: obc.threshold(BINS, fpr=1e-5, key=k, method="sampled"), "Raise samples"),
        (lambda k: obc.threshold(BINS, fpr=0.1, confidence=0.99, key=k, method="sampled", draws=8), "draws to"),
        (lambda k: obc.roc(BINS, fpr=[0.1, 5]), r"from 0 to 1, but fpr\[1\] is 5"),
        (lambda k: obc.roc(BINS, fpr=[]), "at least one"),
        (lambda k: obc.auc(THREE), "3 classes, so name the one"),
        (lambda k: obc.auc(THREE, positive=3), "positive must be from 0 to 2"),
        (lambda k: obc.auc(obc.discrete_model(beta=np.ones((3, 2)), c=[1, 0, 0]), positive=0), "other than 0"),
        (lambda k: obc.auc(IMPROPER), "improper in class 0"),
        (lambda k: obc.neyman_pearson_classifier(IMPROPER, fpr=0.1), "improper in class 0"),
        (lambda k: obc.auc_rms(obc.effective(BINS)), "model must be a model"),
        (lambda k: obc.auc_interval(BINS), "needs sampling, and so a key"),
        (lambda k: obc.auc(obc.effective(BINS), key=k, method="sampled", samples=2**29), "sorted in memory"),
        (lambda k: obc.diagnostic_rates(BINS, prevalence=1.5), "prevalence must be strictly between"),
        (lambda k: obc.with_threshold(line(), np.nan), "must not be NaN"),
    ],
)
def test_bad_input_names_its_cause(key, call, message):
    with pytest.raises(ValueError, match=message):
        call(key)


def test_under_vmap_a_bad_member_alone_is_nan():
    def both(fpr, scale):
        bins = obc.discrete_model(beta=scale * BETA.astype(np.float32))
        return jnp.array([obc.roc(bins, fpr=fpr).tpr, obc.threshold(bins, fpr=fpr, confidence=0.6).value])

    found = jax.jit(jax.vmap(both))(jnp.array([0.15, 1.5, 0.15]), jnp.array([1.0, 1.0, 0.0]))
    assert np.isnan(found).tolist() == [[False] * 2, [True] * 2, [True] * 2]
