"""Data as people hold them give the result of clean arrays, or a message that names the cause."""

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxobc as obc
from jaxobc.sklearn import BayesianFeatureSelector, OptimalBayesianClassifier
from jaxobc.studies.description import describe
from tests import oracle

X, Y = oracle.random_sample(30, 2, 3)
GAPS, NAMES = np.arange(90).reshape(30, 3) == 4, np.array(["ill", "well"])
PRIOR = obc.gaussian_model(**oracle.random_prior("general", True, 2, 3))
MASKED = np.ma.array(np.where(GAPS, -9999, X), mask=GAPS)
WITH_GAPS = {
    "masked": MASKED,
    "masked rows": list(MASKED),
    "nullable": pd.DataFrame(X, dtype="Float64").mask(GAPS),
    "objects": pd.DataFrame(np.where(GAPS, pd.NA, X)),
    "object array": np.where(GAPS, pd.NA, X),
    "lists": np.where(GAPS, pd.NA, X).tolist(),
}


def quiet(*arguments, **options):
    return OptimalBayesianClassifier(*arguments, check_level=None, **options)


@pytest.mark.parametrize("form", WITH_GAPS)
def test_a_gap_is_nan_however_it_is_marked(form):
    held, plain, whole = WITH_GAPS[form], np.where(GAPS, np.nan, X), ~GAPS.any(1)
    for refused in (
        lambda: obc.update(PRIOR, held, Y),
        lambda: obc.predict_proba(PRIOR, held),
        lambda: obc.Dataset(held, Y),
        lambda: obc.rules.lda()(None, held, Y),
        lambda: obc.objectives.evidence(held, Y)(PRIOR),
    ):
        with pytest.raises(ValueError, match=r"\[1, 1\] is nan \(NaN, masked or missing\)"):
            refused()
    chex.assert_trees_all_equal(obc.update(PRIOR, held, Y, weights=whole), obc.update(PRIOR, plain, Y, weights=whole))
    np.testing.assert_array_equal(*(obc.predict_proba(PRIOR, each, observed=~GAPS) for each in (held, plain)))
    np.testing.assert_array_equal(*(quiet().fit(each, Y).predict_proba(each) for each in (held, plain)))
    for refused in (
        lambda: BayesianFeatureSelector().fit(held, Y),
        lambda: BayesianFeatureSelector().fit(X, Y).transform(held),
    ):
        with pytest.raises(ValueError, match="NaN"):
            refused()


def test_masked_labels_weights_and_parameters_are_refused():
    first = np.arange(30) == 0
    for call in (
        lambda: obc.update(PRIOR, X, np.ma.array(Y, mask=first)),
        lambda: obc.update(PRIOR, X, Y, weights=np.ma.array(np.ones(30), mask=first)),
        lambda: obc.gaussian_population(mean=MASKED[:2], cov=1),
        lambda: quiet().fit(X, np.ma.array(NAMES[Y], mask=first)),
        lambda: quiet().fit(X, pd.Series(NAMES[Y], dtype="string").mask(first)),
        lambda: quiet().fit(X, np.ma.array(Y, mask=first)),
        lambda: quiet().fit(X, Y, np.ma.array(np.ones(30), mask=first)),
        lambda: obc.objectives.mean_over(lambda model, x: x.sum(), MASKED)(PRIOR),
    ):
        with pytest.raises(ValueError, match="NaN"):
            call()


def test_a_constant_column_with_gaps_is_no_feature():
    rng, plain = np.random.default_rng(0), quiet().fit(X, Y)
    constants = np.where(rng.random((30, 12)) < 0.2, np.nan, rng.normal(size=12) * 10.0 ** np.arange(12))
    fitted = quiet().fit(np.c_[X, constants], Y, np.ones(30))
    assert fitted.features_.tolist() == [0, 1, 2] and fitted.error_ == pytest.approx(plain.error_)
    many = np.where(rng.random((4000, 1)) < 0.1, np.nan, 0.1)
    assert quiet().fit(np.c_[rng.normal(size=4000), many], np.arange(4000) % 2).features_.tolist() == [0]


def test_a_column_that_is_constant_within_classes_leaves_calibration_alone():
    wide, y = oracle.random_sample(14, 2, 9)
    chex.assert_trees_all_close(
        obc.calibrated_model(np.c_[wide, np.array([0.1, 0.7])[y]], y, [0]),
        obc.calibrated_model(wide, y, [0]),
        rtol=1e-4,
    )


def test_what_is_indexed_by_labels_is_read_by_them():
    c, loss = pd.Series({1: 0.8, 0: 0.2}), pd.DataFrame([[0, 3], [1, 0]]).iloc[::-1, ::-1]
    mean = pd.DataFrame([[0.0], [1.0]]).iloc[::-1]
    chex.assert_trees_all_equal(
        obc.optimal_classifier(obc.gaussian_model(nu=c, m=mean, kappa=5 + c, S=1, c=c), loss=loss),
        obc.optimal_classifier(
            obc.gaussian_model(nu=[0.2, 0.8], m=[[0], [1]], kappa=[5.2, 5.8], S=1, c=[0.2, 0.8]), loss=[[0, 3], [1, 0]]
        ),
    )
    diagonal = obc.gaussian_model(nu=1, m=mean, kappa=3, S_diag=mean + 1, covariance="diagonal")
    assert diagonal.S.tolist() == [[1], [2]] == obc.johnson("SU", delta=mean + 1).delta.tolist()
    assert obc.draw_sample(jax.random.key(0), obc.effective(PRIOR), pd.Series({1: 1, 0: 2}))[1].tolist() == [0, 0, 1]
    expected = quiet(c=[0.2, 0.8], loss=[[0, 3], [1, 0]]).fit(X, NAMES[Y])
    named = dict(enumerate(NAMES))
    for given in (c.rename(named), c.rename(named).to_dict(), pd.Series([0.2, 0.8])):
        fitted = quiet(c=given, loss=loss.rename(index=named, columns=named)).fit(X, NAMES[Y])
        np.testing.assert_array_equal(fitted.predict_proba(X), expected.predict_proba(X))
        np.testing.assert_array_equal(fitted.predict(X), expected.predict(X))
    with pytest.raises(ValueError, match=r"c is indexed by \['well', 'sick'\]"):
        quiet(c=pd.Series({"well": 0.8, "sick": 0.2})).fit(X, NAMES[Y])


def test_numpy_scalars_are_the_plain_values(key, tmp_path, capsys):
    def study(text, flag, number):
        prior = obc.gaussian_model(
            nu=1, m=[[0], [1]], dof=3, S=1, covariance=text("diagonal"), shared=flag(True), alpha=1
        )
        rules = {text("obc"): obc.rules.optimal(prior, sampling=text("random"))}
        rules["lda"] = obc.rules.filtered(
            number(1), obc.rules.lda(diagonal=flag(True), unbiased=flag(False)), shared=flag(True)
        )
        truth = obc.transform(prior, obc.johnson(text("SU")))
        return obc.Study(
            truth=truth, rules=rules, sizes=[number(8)], sampling=text("random"), draw=text("points"), samples=16
        )

    odd = study(np.str_, np.bool_, np.float32)
    assert describe(odd) == describe(study(str, bool, int))
    obc.save(tmp_path / "truth.nc", odd.truth)
    assert obc.sweep(key, odd, 2, keep_trials=np.True_, progress=np.False_).sizes["trial"] == 2
    assert not capsys.readouterr().err
    assert quiet(covariance=np.str_("general"), shared=np.True_, sampling=np.str_("random")).fit(X, Y).score(X, Y) > 0.5


def test_a_class_of_probability_zero_leaves_the_error_of_the_others():
    fits = [quiet(c=[0.5, 0.5, 0]).fit(*oracle.random_sample(45, 3, 3, seed=seed)) for seed in range(12)]
    test, alone = oracle.random_sample(2000, 2, 3, seed=99), quiet(c=[1, 0]).fit(X, Y)
    misses = [(each.error_ - 1 + each.score(*test)) / each.error_rms_ for each in fits]
    assert abs(np.mean(misses)) < 3.5 / np.sqrt(12)
    assert alone.error_ == 0 == alone.error_rms_


@pytest.mark.parametrize("labels_and_weights", [(0 * Y, None), (Y, Y)])
def test_the_selector_needs_two_classes(labels_and_weights):
    with pytest.raises(ValueError, match="has 1 class"):
        BayesianFeatureSelector().fit(X, *labels_and_weights)


def test_columns_in_another_order_are_reordered_or_refused():
    frame = pd.DataFrame(X[:, :2] * [1, 9], columns=["a", "b"])
    fitted, swapped = quiet().fit(frame, Y), frame[["b", "a"]]
    for call in (
        fitted.predict,
        BayesianFeatureSelector(1).fit(frame, Y).transform,
        lambda X: fitted.partial_fit(X, Y),
    ):
        with pytest.raises(ValueError, match="same order"):
            call(swapped)
    axes = [obc.plot.regions(fitted, each, Y, resolution=16, ax=Figure().add_subplot()) for each in (frame, swapped)]
    np.testing.assert_array_equal(axes[0].images[0].get_array(), axes[1].images[0].get_array().swapaxes(0, 1))
    with pytest.raises(ValueError, match=r"fitted on the columns \['a', 'b'\]"):
        obc.plot.regions(fitted, frame.rename(columns={"b": "c"}), Y)


FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def test_what_is_labelled_as_x_is_must_be_in_its_order():
    y, mask = pd.Series(Y), FRAME > -2
    for options in ({"weights": y[::-1]}, {"exposure": 1 + y[::-1]}, {"observed": mask[::-1]}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} has the rows of X in another order"):
            obc.update(PRIOR, FRAME, y, **options)
    for call in (
        lambda: obc.update(PRIOR, FRAME, y[::-1]),
        lambda: obc.log_evidence(PRIOR, FRAME, y[::-1]),
        lambda: obc.Dataset(FRAME, y[::-1]),
        lambda: obc.rules.lda()(None, FRAME, y[::-1]),
        lambda: obc.estimators.resubstitution()(None, None, obc.linear_classifier([1, 2, 3], 0), FRAME, y[::-1]),
        lambda: obc.estimators.bayesian(PRIOR)(None, None, obc.linear_classifier([1, 2, 3], 0), FRAME, y[::-1]),
        lambda: obc.power_prior(PRIOR, FRAME, y[::-1]),
        lambda: obc.predict_proba(obc.poisson_model(a=np.ones((2, 3)), b=1), FRAME.abs() // 1, exposure=1 + y[::-1]),
        lambda: obc.feature_log_odds(FRAME, y[::-1]),
        lambda: obc.objectives.evidence(FRAME, y[::-1]),
        lambda: obc.objectives.evidence([FRAME, FRAME[:9]], [y, y[:9][::-1]]),
        lambda: obc.objectives.held_out(FRAME, y, FRAME.iloc[:, ::-1], y),
        lambda: obc.update(PRIOR, FRAME, y, observed=mask.iloc[:, ::-1]),
        lambda: obc.predict_proba(PRIOR, FRAME, observed=mask[::-1]),
        lambda: obc.predict_proba(PRIOR, FRAME, observed=pd.Series({"c": True, "b": True, "a": False})),
    ):
        with pytest.raises(ValueError, match="in another order"):
            call()
    chex.assert_trees_all_equal(obc.update(PRIOR, FRAME.set_axis(y.index + 9), y), obc.update(PRIOR, X, Y))
    np.testing.assert_array_equal(
        *(obc.predict_proba(PRIOR, FRAME, observed=each) for each in (mask.astype("boolean"), X > -2))
    )


def aligned(values, dtype):
    """On a CPU, JAX uses such an array's own memory."""
    buffer = np.zeros(np.size(values) + 16, dtype)
    array = buffer[-buffer.ctypes.data % 64 // 4 :][: np.size(values)].reshape(np.shape(values))
    array[...] = values
    return array


def test_nothing_keeps_the_callers_arrays():
    arrays = rows, y, weights = aligned(X, np.float32), aligned(Y, np.int32), aligned(1 + Y, np.float32)
    for thing in (
        obc.Dataset(rows, y),
        obc.low_rank(weights, rows),
        obc.function_classifier(lambda row, x: row @ x, rows[0]),
        obc.rules.knn(3)(None, rows, y, weights),
        obc.objectives.evidence(rows, y, weights=weights),
        obc.objectives.mean_over(lambda model, row: row.sum(), rows),
        obc.objectives.expected_error(PRIOR, 4, loss=rows[:2, :2]),
    ):
        assert not any(np.shares_memory(leaf, each) for leaf in jax.tree.leaves(thing) for each in arrays)
    assert not np.shares_memory(obc.metrics.selected(features := aligned([0, 2], np.int32)).features, features)
