"""A fitted classifier as a file without code, and without rows unless they are asked for."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray
from sklearn.base import clone

import jaxobc as obc
from jaxobc.sklearn import OptimalBayesianClassifier
from jaxobc.sklearn._files import _given_away
from tests import oracle

X, Y = oracle.random_sample(37, 2, 3)
FRAME, slow = pd.DataFrame(X, columns=["âge", "b", "c"]), pytest.mark.slow


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"positive": "wéll"}, np.array(["ill", "wéll"], object)),
        ({"c": {False: 0.9, True: 0.1}, "loss": [[0, 5], [1, 0]]}, np.array([False, True])),
        pytest.param(
            {"select": np.int64(2), "covariance": "diagonal", "positive": np.int64(3)}, np.array([3, 2**40]), marks=slow
        ),
        pytest.param(
            {"prior": obc.gaussian_model(nu=1, m=np.zeros((2, 3)), dof=3, S=2), "positive": np.str_("2")},
            np.array(["1", "2"]),
            marks=slow,
        ),
    ],
)
def test_it_predicts_and_reports_as_it_did_and_holds_no_row(options, labels, tmp_path):
    fitted, path = OptimalBayesianClassifier(**options).fit(FRAME, labels[Y]), tmp_path / "classifier.nc"
    obc.save(path, fitted)
    for variable in xarray.load_dataset(path).variables.values():
        assert len(X) not in variable.shape and not np.isin(variable.values, X).any()
    obc.save(path, obc.load(path))
    loaded = obc.load(path)
    for read in (
        lambda each: (each.predict(FRAME), each.predict(FRAME).dtype, each.predict_proba(FRAME, prevalence=0.1)),
        lambda each: (each.error_, each.error_rms_, each.error_interval(0.8), each.summary(), each.features_),
        lambda each: (each.positive, repr(each.diagnostics(labels[0]))),
        lambda each: (
            each.summary(labels[0]),
            each.diagnostics(labels[1]),
            each.diagnostics(labels[0], prevalence=0.1),
        ),
    ):
        np.testing.assert_equal(read(loaded), read(fitted))
    np.testing.assert_allclose(clone(loaded).fit(FRAME, labels[Y]).predict_proba(FRAME), fitted.predict_proba(FRAME))
    assert "OptimalBayesianClassifier" in loaded._repr_html_()
    for needs_rows in (lambda: loaded.threshold(0.8), lambda: loaded.partial_fit(FRAME, labels[Y])):
        with pytest.raises(ValueError, match="needs the training rows"):
            needs_rows()


def test_an_unfitted_one_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        obc.save(tmp_path / "none.nc", OptimalBayesianClassifier())


MANY, LABELS = oracle.random_sample(100, 2, 5)
ROW = np.arange(100)
OWN, OTHER = np.flatnonzero(LABELS[7] == LABELS), np.flatnonzero(LABELS[7] != LABELS)
FLAGGED = np.c_[MANY, ROW == 7]


def quiet(**options):
    return OptimalBayesianClassifier(check_level=None, **options)


def is_refused(thing, path):
    try:
        obc.save(path / "out.nc", thing)
    except ValueError as error:
        assert "rows=True" in str(error) and not list(path.iterdir())
        return True
    (path / "out.nc").unlink()
    return False


def row_from(estimator, direction):
    """The one row in which a combination of the flags, with its constant last, is 1 and not 0."""
    blend, (gamma, delta, xi, lam) = estimator._fit.posterior.base, jax.tree.leaves(estimator._fit.posterior.bijector)
    member = blend.members[0]
    rows, side = member.nu.sum() // 1, member.features
    sums, products = member.nu @ member.m, member.S_factor @ member.S_factor.T + member.m.T * member.nu @ member.m
    off, on = (gamma + delta * np.arcsinh((np.array([[0], [1]]) - xi) / lam))[:, side - len(direction) + 1 :]
    slopes = np.r_[np.zeros(side - len(off)), direction[:-1] / (on - off)]
    constant = direction[-1] - slopes[-len(off) :] @ off
    assert slopes @ sums + constant * rows == pytest.approx(1)
    return (xi + lam * np.sinh((products @ slopes + constant * sums - gamma) / delta))[0]


@pytest.mark.parametrize(
    ("flags", "direction"),
    [
        pytest.param([ROW == 7], [1, 0], id="has"),
        pytest.param([ROW != 7], [-1, 1], id="lacks"),
        pytest.param([ROW < 7, ROW > 7], [-1, -1, 1], id="the dropped level"),
    ],
)
def test_a_patient_whom_algebra_gives_back_is_refused_and_stays_so(flags, direction, tmp_path):
    rows = np.c_[MANY, np.transpose(flags)]
    fitted = quiet().fit(rows, LABELS)
    with pytest.raises(ValueError, match=r"the subject of row 7 .* rows=True"):
        obc.save(tmp_path / "out.nc", fitted)
    assert not list(tmp_path.iterdir())
    obc.save(tmp_path / "out.nc", fitted, rows=True)
    loaded = obc.load(tmp_path / "out.nc")
    np.testing.assert_allclose(row_from(loaded, np.array(direction)), rows[7], atol=1e-6)
    with pytest.raises(ValueError, match="the subject of row 7"):
        obc.save(tmp_path / "again.nc", loaded)


def flagged_at(*rows):
    return np.c_[MANY, np.isin(ROW, rows)]


def with_gaps(rows, where):
    return np.where(where[:, None] & (np.arange(rows.shape[1]) == rows.shape[1] - 1), np.nan, rows)


COMMON = flagged_at(*OWN[:9], *OTHER[:9])
EXPOSED = {
    "one in each class": (flagged_at(7, OTHER[0]), LABELS),
    "one in its class": (flagged_at(7, *OTHER[:9]), LABELS),
    "a flag with noise": (FLAGGED + 1e-3 * np.cos(ROW)[:, None], LABELS),
    "a class of one": (MANY, np.where(ROW == 7, 2, LABELS)),
    "a class of two": (MANY, np.where(ROW < 2, 2, LABELS)),
    "a class of D + 1": (MANY, np.where(ROW < 6, 2, LABELS)),
    "wide": oracle.random_sample(12, 2, 40),
    "copies": (np.r_[FLAGGED, FLAGGED[[7, 7]]], np.r_[LABELS, LABELS[[7, 7]]]),
    "a weight": (FLAGGED, LABELS, 1 + 4 * (ROW == 7)),
    "a heavy weight": (MANY, LABELS, 1 + 1e5 * (ROW == 7)),
    "weights of 0": (COMMON, LABELS, ~np.isin(ROW, OWN[1:9])),
    "gaps in the flag": (with_gaps(FLAGGED, ROW > 80), LABELS),
    "one value among gaps": (with_gaps(MANY, np.isin(ROW, OWN[1:])), LABELS),
    "one subject's flag": (COMMON, LABELS, None, np.where(np.isin(ROW, OWN[:9]), -1, ROW)),
    "a class of two subjects": (MANY, LABELS, None, np.where(np.isin(ROW, OWN), -1 - ROW % 2, ROW)),
}
HIDDEN = {
    "plain": (MANY, LABELS),
    "a common flag": (COMMON, LABELS),
    "a flag of one class": (flagged_at(*OWN[:9]), LABELS),
    "collinear dummies": (np.c_[MANY, np.eye(3)[ROW % 3]], LABELS),
    "constant": (np.c_[MANY, np.full(100, 0.1)], LABELS),
    "coincidences": (np.c_[ROW % 2, ROW % 3 == 0], LABELS),
    "weights": (MANY, LABELS, 0.5 + ROW % 3),
    "a flag of weight 0": (FLAGGED, LABELS, ROW != 7),
    "gaps": (with_gaps(MANY, ROW == 7), LABELS),
    "groups": (MANY, LABELS, None, ROW // 3),
}


@pytest.mark.parametrize("name", EXPOSED | HIDDEN)
def test_leverage_tells_when_a_subject_is_given_back(name):
    assert bool(_given_away(quiet().fit(*(EXPOSED | HIDDEN)[name]))) == (name in EXPOSED)


def test_the_posterior_of_a_blend_is_refused_as_its_estimator_is(tmp_path):
    cases = EXPOSED | HIDDEN | {"has": (FLAGGED, LABELS), "lacks": (1 - FLAGGED, LABELS)}
    for name in ("has", "lacks", "one in its class", "a class of two", "a class of D + 1", "wide", *HIDDEN):
        fitted = quiet().fit(*cases[name])
        assert is_refused(fitted.posterior_, tmp_path) == (name not in HIDDEN), name
        assert not is_refused(fitted.prior_, tmp_path)


PRIOR = {"nu": 1, "m": np.zeros((2, 5)), "dof": 3, "S": 2}


@slow
@pytest.mark.parametrize(
    ("options", "sample", "refused"),
    [
        ({"covariance": "diagonal"}, EXPOSED["wide"], False),
        ({"covariance": "diagonal"}, EXPOSED["a class of two"], True),
        ({"select": 2}, EXPOSED["wide"], False),
        ({"shared": True}, EXPOSED["a class of D + 1"], False),
        ({"shared": False}, EXPOSED["a class of D + 1"], True),
        ({"shared": True}, (FLAGGED, LABELS), True),
        ({"shared": True}, HIDDEN["gaps"], True),
        ({"prior": obc.gaussian_model(**PRIOR)}, HIDDEN["gaps"], True),
        ({"prior": obc.gaussian_model(**PRIOR)}, (with_gaps(MANY, ROW < 40), LABELS), False),
        ({"prior": obc.gaussian_model(**PRIOR, covariance="diagonal")}, HIDDEN["gaps"], False),
    ],
)
def test_a_single_model_is_judged_by_the_moments_that_it_holds(options, sample, refused):
    assert bool(_given_away(quiet(**options).fit(*sample))) == refused


def test_a_prior_that_holds_rows_is_refused_with_its_estimator():
    wide = obc.gaussian_model(**PRIOR | {"S": obc.diagonal(np.ones(5))}, shared=True)
    assert "in its prior" in _given_away(quiet(prior=obc.update(wide, MANY[:2], [0, 1])).fit(MANY, LABELS))


def test_a_released_file_has_no_verdict_and_is_judged_by_its_posterior(tmp_path):
    fields = quiet().fit(FLAGGED, LABELS)._stored()
    del fields["given away"]
    assert is_refused(OptimalBayesianClassifier._restored(fields), tmp_path)
