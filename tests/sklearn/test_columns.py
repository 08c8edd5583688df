"""Columns of text, categories and booleans, as a file gives them."""

import datetime
import io
import pickle

import numpy as np
import pandas as pd
import polars
import pytest

import jaxobc as obc
from jaxobc.empirical.indicators import level_scores
from jaxobc.empirical.normalising import by_class
from jaxobc.sklearn import BayesianFeatureSelector, ModelCheckWarning, OptimalBayesianClassifier
from jaxobc.sklearn._features import feature_names

RNG = np.random.default_rng(0)
ROW = np.arange(90)
Y = 1 * (ROW % 3 == 0)
SITE = np.where(RNG.random(90) < 0.15 + 0.5 * Y, "York", np.where(ROW % 5 < 2, "Leeds", "Hull"))
FRAME = pd.DataFrame(
    {
        "age": (50 + 5 * Y + 10 * RNG.normal(size=90)).round(1),
        "site": SITE,
        "sex": np.where(RNG.random(90) < 0.6, "f", "m"),
        "smokes": RNG.random(90) < 0.3 + 0.2 * Y,
    }
)
GAPPY = FRAME.astype({"smokes": object}).mask(ROW[:, None] % 23 == np.arange(4))
FITTED = OptimalBayesianClassifier().fit(FRAME, Y)


def with_site(rows, level, frame=FRAME):
    return frame.assign(site=frame["site"].mask(np.isin(ROW, rows), level))


def words(summary):
    return " ".join(summary.split())


def test_categories_give_what_their_indicators_do():
    encoded = pd.get_dummies(FRAME, columns=["site"]).assign(sex=FRAME["sex"] == "m").astype(float)
    expected = OptimalBayesianClassifier().fit(encoded, Y).predict_proba(encoded)
    np.testing.assert_allclose(FITTED.predict_proba(FRAME), expected, atol=1e-9)
    assert FITTED.features_.tolist() == [0, 1, 2, 3] and FITTED.n_features_in_ == 4
    with pytest.raises(ValueError, match="encode them yourself"):
        _ = FITTED.posterior_


def test_names_that_scikit_learn_does_not_see_are_still_shown_and_checked(monkeypatch):
    expected = FITTED.predict_proba(FRAME)
    monkeypatch.setattr("sklearn.utils.validation._get_feature_names", lambda X: None)  # as 1.6 is with polars 2
    frame = polars.read_csv(io.StringIO(FRAME.to_csv(index=False)))
    fitted = OptimalBayesianClassifier().fit(frame, Y)
    assert feature_names(fitted) == frame.columns
    np.testing.assert_allclose(fitted.predict_proba(frame), expected, atol=1e-9)
    with pytest.raises(ValueError, match="same names in the same order"):
        fitted.predict(frame[["smokes", "site", "sex", "age"]])


def test_every_way_to_hold_them_gives_one_result():
    text = GAPPY.to_csv(index=False)
    ours = polars.read_csv(io.StringIO(text))
    renamed = {"York": 7, "Leeds": 1, "Hull": 3}
    forms = [
        pd.read_csv(io.StringIO(text)),
        pd.read_csv(io.StringIO(text), keep_default_na=False).assign(smokes=GAPPY["smokes"]),
        GAPPY.convert_dtypes(),
        GAPPY.astype({"site": "category", "sex": pd.CategoricalDtype(["x", "m", "f"], ordered=True)}),
        GAPPY.assign(site=GAPPY["site"].map(renamed).astype("category")),
        GAPPY.to_numpy(),
        GAPPY.to_numpy().tolist(),
        ours,
        ours.cast({"site": polars.Categorical, "sex": polars.Enum(["m", "f"])}),
    ]
    fitted = OptimalBayesianClassifier().fit(GAPPY, Y)
    expected = fitted.predict_proba(GAPPY)
    for form in forms:
        np.testing.assert_allclose(OptimalBayesianClassifier().fit(form, Y).predict_proba(form), expected, atol=1e-9)
    np.testing.assert_allclose(fitted.predict_proba(ours), expected)
    np.testing.assert_allclose(fitted.predict_proba(pd.read_csv(io.StringIO(text), nrows=2)[1:]), expected[1:2])


def test_batches_may_bring_new_levels():
    order = np.argsort(SITE, kind="stable")
    stream = OptimalBayesianClassifier()
    for rows in np.split(order, [20, 70]):
        stream = pickle.loads(pickle.dumps(stream.partial_fit(FRAME.iloc[rows], Y[rows], [0, 1])))
    np.testing.assert_allclose(stream.predict_proba(FRAME), FITTED.predict_proba(FRAME), atol=1e-9)


def test_rare_and_new_levels_count_as_gaps_and_a_file_has_no_trace_of_them(tmp_path):
    rare, gap = (OptimalBayesianClassifier().fit(with_site([4, 6], each), Y) for each in ("Orkney", None))
    expected = gap.predict_proba(with_site([4, 6], None))
    np.testing.assert_allclose(rare.predict_proba(with_site([4, 6], "Orkney")), expected, atol=0.02)
    assert "under 5 subjects have their level: site (2)." in words(rare.summary())
    obc.save(tmp_path / "fit.nc", rare)
    assert b"Orkney" not in (tmp_path / "fit.nc").read_bytes() and b"York" in (tmp_path / "fit.nc").read_bytes()
    loaded = obc.load(tmp_path / "fit.nc")
    assert loaded.summary() == rare.summary() and loaded.features_.tolist() == [0, 1, 2, 3]
    for each, level in ((rare, "Skye"), (loaded, "Skye"), (loaded, "Orkney")):
        with pytest.warns(ModelCheckWarning, match=f"count as gaps.*'{level}'] in 'site'") as caught:
            found = each.predict_proba(with_site([4, 6], level))
        np.testing.assert_array_equal(found, rare.predict_proba(with_site([4, 6], None)))
        assert caught[0].filename == __file__


@pytest.mark.parametrize("how", ["copies", "group"])
def test_one_subjects_many_rows_leave_a_level_rare(how, tmp_path):
    rows = np.append(ROW, [4] * 7) if how == "copies" else ROW
    frame = with_site([4] if how == "copies" else ROW[:12], "Orkney").iloc[rows]
    groups = np.maximum(ROW, 11) if how == "group" else None
    obc.save(tmp_path / "fit.nc", OptimalBayesianClassifier().fit(frame, Y[rows], groups=groups), rows=True)
    assert b"Orkney" not in (tmp_path / "fit.nc").read_bytes()


@pytest.mark.parametrize("level", ["Bath", "Orkney"])
def test_a_patient_who_is_alone_in_their_class_enters_no_covariance_of_that_class(level, tmp_path):
    frame = with_site([3], level, with_site(np.flatnonzero(Y == 0)[:9], "Bath"))
    obc.save(tmp_path / "fit.nc", OptimalBayesianClassifier().fit(frame, Y))
    fit = obc.load(tmp_path / "fit.nc")._fit
    sources = [{*fit.sources(4)[fit.selected[own]].tolist()} for own in fit.posterior.base.columns]
    assert [each.shared for each in fit.posterior.base.members] == [True, False]
    assert sources == [{0, 1, 2, 3}, {0, 2, 3}]
    flag = np.where(frame["site"] == "Orkney", np.nan, frame["site"] == "Bath")
    with pytest.raises(ValueError, match=r"subject of row 3 alone .* site"):
        obc.save(tmp_path / "fit.nc", OptimalBayesianClassifier().fit(frame.assign(site=flag), Y))


@pytest.mark.exhaustive
def test_a_single_model_takes_categories_and_names_a_level_that_it_cannot_save(tmp_path):
    frame = with_site([*np.flatnonzero(Y == 0)[:9], 3], "Bath")
    obc.save(tmp_path / "fit.nc", OptimalBayesianClassifier(shared=True, select=3).fit(frame, Y))
    assert obc.load(tmp_path / "fit.nc").score(frame, Y) > 0.7
    with pytest.raises(ValueError, match=r"row 3 alone accounts for site \(level 'Bath'\)"):
        obc.save(tmp_path / "fit.nc", OptimalBayesianClassifier(shared=False).fit(frame, Y))


def test_the_summary_names_columns_gaps_and_what_was_left_out():
    frame = GAPPY.assign(unit="mg", empty=np.nan, code=np.where(ROW < 2, "b", "a"))
    text = words(OptimalBayesianClassifier().fit(frame, Y).summary())
    assert "and 7 features. Categories: site, sex, unit, code." in text and f"jaxobc {obc.__version__}." in text
    assert "missing, in 90 rows: empty (90), age (4), site (4), sex (4), smokes (4)." in text
    assert "Left out as constant or empty: unit, empty, code." in text
    share = words(FITTED.summary()).partition("highest in site ")[2]
    table = pd.crosstab(SITE, Y).to_numpy()
    assert share.startswith(f"{(table**2 / np.outer(table.sum(1), table.sum(0))).sum() - 1:.2f} 1 (level York)")


def test_level_scores_give_the_first_canonical_correlation():
    levels, y = RNG.integers(4, size=(2, 200))
    y = np.where(levels == 2, 0, y)
    scores, largest = level_scores(1.0 * levels, by_class(y, np.ones(200), 4), np.arange(4))
    rivals = np.c_[scores, RNG.normal(size=(4, 2000))][levels]
    shares = pd.DataFrame(rivals).groupby(y).transform("mean").var() / rivals.var(0, ddof=1)
    assert shares.argmax() == 0 and scores.argmax() == largest == 2


def test_counts_keep_their_logs_beside_a_category():
    counts = pd.DataFrame(RNG.poisson(RNG.lognormal(3, 2, 30) * RNG.lognormal(0, 1, (90, 1)))).add_prefix("gene ")
    fitted = OptimalBayesianClassifier().fit(counts.assign(site=np.where(Y, "York", SITE)), Y)
    assert fitted._fit.log_counts.means[-1] == 0 and "taken for counts" in words(fitted.summary())
    assert fitted.diagnostics().auc.value > 0.8


NUMBERS = [f"{each:.1f}" for each in FRAME["age"]]
DAYS = pd.date_range("2020-01-01", periods=5)[ROW % 5]
REFUSED = {
    "numbers that were read as text": [
        [each.replace(".", ",") for each in NUMBERS],
        np.where(ROW % 2, "1,5", "2,5"),
        np.where(ROW % 9, "<0.1", NUMBERS),
        np.where(ROW % 5, "negative", NUMBERS),
        np.where(ROW == 5, "?", Y),
        [f"{row % 4}0%" for row in ROW],
        np.take(["<0.1", "<0.2", ">5"], ROW % 3),
        np.take(["1.5", "2.5", "ND", "BLQ", "haemolysed"], ROW % 5),
        [f"${row % 9},000" for row in ROW],
        pd.Categorical([f"{row},5" for row in ROW]),
    ],
    "dates or times": [
        DAYS,
        DAYS.date,
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        [datetime.time(row % 3) for row in ROW],
        *(
            DAYS.strftime(form)
            for form in ("%F", "%d/%m/%Y %H:%M", "%d.%m.%y", "%b %d, %Y", "%d%b%Y", "%d-%b", "%Y-%m")
        ),
        *(DAYS.strftime(form) for form in ("%Y%m%dT%H%M", "%d janv. %Y", "%B %Y")),
    ],
    "each lie in one class": [[f"mouse {row % 9}" for row in ROW]],
    "free text or identifiers": [
        [f"NHS-{1000 + row // 9}" for row in ROW],
        [f"P{row}" for row in ROW],
        [f"seen on ward {row}" if row < 8 else "none" for row in ROW],
    ],
    "differ only in case": [np.where(ROW == 5, each, SITE) for each in ("york", " York", "York.", "Ｙork")],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_no_category_is_refused_by_name(cause):
    for column in REFUSED[cause]:
        with pytest.raises(ValueError, match=f"The column 'odd' .*{cause}"):
            OptimalBayesianClassifier().fit(FRAME.assign(odd=column), Y)


def test_all_such_columns_are_named_at_once():
    frame = FRAME.assign(day=DAYS, patient=[f"P{row // 3}" for row in ROW])
    with pytest.raises(ValueError, match=r"(?s)'day' holds dates.*'patient' holds free text.*groups="):
        OptimalBayesianClassifier().fit(frame, Y)
    with pytest.raises(ValueError, match="'age' holds infinity"):
        OptimalBayesianClassifier().fit(FRAME.assign(age=np.inf), Y)


@pytest.mark.parametrize(
    "levels",
    [
        "<65 >=65",
        "1st 2nd 3rd",
        "0-9 10-19 20-29 30-39 40-49 50-59 60+",
        "A+ A- O+",
        "May June",
        "10mg 20mg",
        "1:40 1:80 1:160",
        "1marginal 2decreased",
    ],
)
def test_categories_that_look_a_little_like_numbers_are_taken(levels):
    column = np.take(levels.split(), ROW // 2, mode="wrap")
    assert 4 in OptimalBayesianClassifier().fit(FRAME.assign(odd=column), Y).features_


def test_a_categorical_type_settles_it():
    frame = FRAME.assign(stage=pd.Categorical(np.array(["1", "2", "3a"])[ROW // 30]))
    assert "Categories: site, sex, stage." in OptimalBayesianClassifier().fit(frame, Y).summary()
    with pytest.warns(ModelCheckWarning, match="'gene' has 'AA' and 'Aa'"):
        OptimalBayesianClassifier().fit(FRAME.assign(gene=pd.Categorical(np.where(ROW < 50, "AA", "Aa"))), Y)
    for column, doubt in ((ROW % 9, "each lie in one class"), (ROW // 6 / 10, "looks like numbers")):
        with pytest.warns(ModelCheckWarning, match=f"'odd' .*{doubt}"):
            OptimalBayesianClassifier().fit(FRAME.assign(odd=pd.Categorical(column)), Y)
    graded, plain = (FRAME.assign(grade=each) for each in (pd.Categorical(ROW % 4, ordered=True), ROW % 4))
    found, expected = (OptimalBayesianClassifier().fit(each, Y).predict_proba(plain) for each in (graded, plain))
    np.testing.assert_array_equal(found, expected)


def test_new_rows_and_labels_are_held_to_the_same():
    with pytest.raises(ValueError, match="'site' has the levels 'York' and 'YORK '"):
        FITTED.predict(with_site([3], "YORK "))
    with pytest.raises(ValueError, match="'age' holds values such as '<18'"):
        FITTED.predict(FRAME.assign(age=np.where(ROW == 3, "<18", NUMBERS)))
    with pytest.raises(ValueError, match="feature names should match"):
        FITTED.predict(FRAME.iloc[:, ::-1])
    with pytest.raises(ValueError, match="y has the levels 'ill' and 'Ill'"):
        OptimalBayesianClassifier().fit(FRAME, np.where(ROW == 3, "Ill", np.where(Y, "ill", "well")))


def test_a_level_is_known_however_the_next_file_is_parsed():
    for levels in (["01", "02", "A", "B", "C"], ["TRUE", "FALSE", "unknown", "TRUE", "FALSE"]):
        frame = FRAME.assign(odd=np.take(levels, ROW % 5))
        fitted = OptimalBayesianClassifier().fit(frame, Y)
        parsed = pd.read_csv(io.StringIO(frame[:2].to_csv(index=False)))
        np.testing.assert_allclose(fitted.predict_proba(parsed), fitted.predict_proba(frame[:2]))


def test_a_column_that_was_empty_may_later_hold_categories():
    late = with_site(ROW[:30], None)
    stream = OptimalBayesianClassifier().partial_fit(late[:30].astype({"site": float}), Y[:30], [0, 1])
    with pytest.warns(ModelCheckWarning, match="count as gaps"):
        stream.predict(FRAME)
    with pytest.raises(ValueError, match="'sex' holds dates"):
        stream.partial_fit(FRAME.assign(sex=DAYS.strftime("%F")), Y)
    expected = OptimalBayesianClassifier().fit(late, Y).predict_proba(FRAME)
    np.testing.assert_allclose(stream.partial_fit(late[30:], Y[30:]).predict_proba(FRAME), expected, atol=1e-9)


def test_a_weight_does_not_make_one_patients_level_safe_to_save(tmp_path):
    coarse = with_site([4], "Orkney").drop(columns="age")
    with pytest.raises(ValueError, match="'Orkney' of site has only one or two distinct rows"):
        obc.save(tmp_path / "fit.nc", OptimalBayesianClassifier().fit(coarse, Y, 1 + 9 * (ROW == 4)))


def test_a_selector_and_a_prior_of_ones_own_need_numbers():
    prior = obc.gaussian_model(nu=1, m=np.zeros((2, 4)), dof=3, S=2)
    for estimator in (BayesianFeatureSelector(), OptimalBayesianClassifier(prior)):
        with pytest.raises(ValueError, match=r"'site' holds values.*get_dummies"):
            estimator.fit(FRAME, Y)
