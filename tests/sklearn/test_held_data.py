"""An estimator keeps nothing of the caller's, and never reads a name as a position."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.model_selection import cross_val_score

import jaxobc as obc
from jaxobc.sklearn import BayesianFeatureSelector, OptimalBayesianClassifier
from tests import oracle

X, Y = oracle.random_sample(30, 2, 3)
NAMES, DAYS = np.array(["ill", "well"])[Y], np.array(["2020-01-01", "2021-01-01"], "M8[ns]")[Y]
ORDER, FIRST = np.random.default_rng(0).permutation(30), np.arange(30) == 0


def quiet(**options):
    return OptimalBayesianClassifier(check_level=None, **options)


@pytest.mark.parametrize("held", [np.asarray, lambda rows: pd.DataFrame(rows, copy=False)], ids=["array", "frame"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_what_the_caller_does_after_a_fit_changes_nothing(method, held):
    def fitted():
        arrays = [X.copy(), Y.copy(), 1 + np.arange(30.0) % 2, np.arange(30) // 2]
        c, loss = np.array([0.3, 0.7]), np.array([[0.0, 2], [1, 0]])
        options = {"sample_weight": arrays[2], "groups": arrays[3]} | ({} if method == "fit" else {"classes": [0, 1]})
        return getattr(quiet(c=c, loss=loss), method)(held(arrays[0]), arrays[1], **options), [*arrays, c, loss]

    (expected, _), (found, arrays) = fitted(), fitted()
    for array in arrays:
        array[:] = np.roll(array, 1, 0)
    assert found.error_ == expected.error_
    np.testing.assert_array_equal(found.out_of_fold_proba_, expected.out_of_fold_proba_)
    np.testing.assert_array_equal(found.predict(X), expected.predict(X))


@pytest.mark.parametrize("names", [[0, 1, 2], [7157, 4193, 1026], [0.5, 1.5, 2.5], [("a", 1), ("a", 2), ("b", 1)]])
def test_columns_that_are_not_named_by_text_must_keep_their_order(names, tmp_path):
    frame = pd.DataFrame(X, columns=pd.Index(names))
    fitted, swapped = quiet().fit(frame, Y), frame.iloc[:, ::-1]
    obc.save(tmp_path / "out.nc", fitted)
    for each in (fitted, pickle.loads(pickle.dumps(fitted)), obc.load(tmp_path / "out.nc")):
        np.testing.assert_array_equal(each.predict_proba(frame), fitted.predict_proba(X))
        for wrong in (swapped, swapped.rename(columns=str), frame.set_axis([5, 6, 7], axis=1)):
            with pytest.raises(ValueError, match="same names in the same order"):
                each.predict(wrong)
    with pytest.raises(ValueError, match="same order"):
        fitted.partial_fit(swapped, Y)
    with pytest.raises(ValueError, match="another order"):
        obc.plot.regions(quiet().fit(frame.iloc[:, 1:], Y), swapped.iloc[:, :2], Y, ax=Figure().add_subplot())
    assert fitted.fit(X, Y).predict(swapped).shape == (30,)


def test_numbers_that_were_text_in_the_fit_must_keep_their_order():
    with pytest.raises(ValueError, match="same order"):
        quiet().fit(pd.DataFrame(X, columns=["1", "2", "3"]), Y).predict(pd.DataFrame(X, columns=[3, 2, 1]))


@pytest.mark.parametrize("index", [np.arange(30), np.arange(30) // 2, [f"p{row}" for row in range(30)]])
def test_rows_in_another_order_are_refused(index):
    frame, y = pd.DataFrame(X, index), pd.Series(Y, index)
    for estimator in (quiet(), BayesianFeatureSelector()):
        with pytest.raises(ValueError, match=r"y has the rows of X in another order.* y.loc\[X.index\]"):
            estimator.fit(frame, y.iloc[ORDER])
        with pytest.raises(ValueError, match="sample_weight has the rows of y in another order"):
            estimator.fit(X, y, 1 + y.iloc[ORDER])


def test_an_index_that_says_nothing_is_ignored_and_names_are_held_to_in_folds():
    split, y = pd.DataFrame(X, 2 * ORDER), pd.Series(Y)
    assert (cross_val_score(quiet(), split, y, cv=2) == cross_val_score(quiet(), X, Y, cv=2)).all()
    named = [f"p{row}" for row in range(30)]
    with pytest.raises(ValueError, match="another order"):
        cross_val_score(quiet(), split.set_axis(named), y.set_axis(named).iloc[ORDER], error_score="raise")


@pytest.mark.parametrize(
    ("labels", "dtype"), [(Y + 2**60, "Int64"), (Y == 1, "boolean"), (NAMES, "string"), (Y, "category"), (DAYS, None)]
)
def test_labels_keep_their_type_and_none_may_be_missing(labels, dtype):
    held = pd.Series(labels, dtype=dtype)
    found, expected = (quiet().fit(X, each).predict(X).tolist() for each in (held, labels))
    assert found == expected and type(found[0]) is type(expected[0])
    holed = held.mask(FIRST)
    for form in (holed, holed.array, pd.Index(holed), holed.to_frame(), holed.tolist()):
        with pytest.raises(ValueError, match="y is NaN, masked or missing in row 0"):
            quiet().fit(X, form)
        with pytest.raises(ValueError, match="groups is NaN, masked or missing in row 0"):
            quiet().fit(X, Y, groups=form)
    with pytest.raises(ValueError, match="groups is NaN, masked or missing in row 0"):
        quiet().fit(X, Y, groups=[*zip(holed, Y, strict=True)])


def test_dates_are_no_features_even_alone():
    for rows in (pd.DataFrame({"day": pd.Series(DAYS).mask(FIRST)}), DAYS[:, None]):
        with pytest.raises(ValueError, match="holds dates"):
            quiet().fit(rows, Y)


def test_polars_and_arrow_are_read_as_pandas_is():
    polars, arrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    holed, expected = [None, *NAMES[1:].tolist()], quiet().fit(X, NAMES).predict(X)
    for frame_of, series_of in ((polars.DataFrame, polars.Series), (arrow.table, arrow.array)):
        columns = dict(zip("abc", X.T, strict=True))
        frame = frame_of(columns)
        np.testing.assert_array_equal(quiet().fit(frame, series_of(NAMES.tolist())).predict(frame), expected)
        for missing in (series_of(holed), series_of([None, *(Y[1:] == 1).tolist()]), frame_of({"y": holed})):
            with pytest.raises(ValueError, match="y is NaN, masked or missing in row 0"):
                quiet().fit(frame, missing)
            with pytest.raises(ValueError, match="groups is NaN, masked or missing in row 0"):
                quiet().fit(frame, Y, groups=missing)
        with pytest.raises(ValueError, match="'day' holds dates"):
            quiet().fit(frame_of(columns | {"day": DAYS}), Y)
        sites = frame_of(columns | {"site": holed})
        assert quiet().fit(sites, Y).score(sites, Y) > 0.9


def test_groups_scores_and_the_selector_hold_to_the_order_too():
    frame, y = pd.DataFrame(X, columns=[7, 8, 9]), pd.Series(Y)
    for call in (
        lambda: quiet().fit(frame, Y, groups=y.iloc[ORDER]),
        lambda: quiet().partial_fit(X, y, [0, 1], groups=y.iloc[ORDER]),
        lambda: quiet().fit(frame, y).score(frame, y.iloc[ORDER]),
        lambda: BayesianFeatureSelector(1).fit(frame, y).transform(frame[[9, 8, 7]]),
    ):
        with pytest.raises(ValueError, match=r"another order|same order"):
            call()


def test_what_an_estimator_hands_out_is_a_copy():
    fitted = quiet().fit(X, Y)
    expected = fitted.predict_proba(X)
    for array in (fitted.posterior_.base.members[0].m, fitted.prior_.bijector.xi, fitted.features_):
        array[:] = 0
    np.testing.assert_array_equal(fitted.predict_proba(X), expected)
