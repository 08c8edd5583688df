"""The positive class is never guessed, and every figure says what it is of."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import jaxobc as obc
from jaxobc.sklearn import OptimalBayesianClassifier
from tests.sklearn.test_report import FITTED, TEST, X, Y

LABELS = np.array(["control", "case"])[Y]


def test_a_named_class_gives_the_figures_of_the_label_1():
    fitted = clone(OptimalBayesianClassifier(positive="case")).fit(X, LABELS)
    fitted = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(
        fitted.predict(TEST, prevalence=0.02) == "case", FITTED.predict(TEST, prevalence=0.02)
    )
    found = fitted.diagnostics()
    assert (found.positive, found.prevalence, found.folds) == ("case", pytest.approx(1 / 3), 10)
    assert repr(found).startswith("Diagnostics(\n    positive='case',\n    prevalence=0.333,\n    folds=10,\n")
    called = fitted.out_of_fold_proba_[:, 0] > 0.5
    assert found.sensitivity.low < called[Y == 1].mean() < found.sensitivity.high
    assert found.sensitivity == pytest.approx(fitted.diagnostics("control").specificity)
    assert fitted.diagnostics(prevalence=0.02).prevalence == 0.02
    assert fitted.threshold(0.8) == fitted.threshold(0.8, "case") and "positive='case'" in repr(fitted)


@pytest.mark.parametrize("labels", [LABELS, Y + 1], ids=["text", "1 and 2"])
def test_without_one_what_needs_it_asks_and_the_summary_names_each_class(labels):
    fitted = OptimalBayesianClassifier().fit(X, labels)
    for call in (
        fitted.diagnostics,
        lambda: fitted.threshold(0.8),
        lambda: fitted.predict(X, prevalence=0.02),
        lambda: obc.plot.left_out_roc(fitted),
    ):
        with pytest.raises(ValueError, match=r"is positive.*positive="):
            call()
    lines = {line.split()[0]: line for line in fitted.summary().splitlines() if line}
    for label in fitted.classes_:
        test = fitted.diagnostics(label)
        assert f"{test.prevalence:.3g}        {test.sensitivity}   {test.specificity}" in lines[str(label)]
    assert "sensitivity" not in lines and fitted.forecast(10).auc > 0.5
    assert fitted.set_params(positive=labels[0]).diagnostics() == fitted.diagnostics(labels[0])


@pytest.mark.parametrize("labels", [Y > 0, 2 * Y - 1, 1.0 * Y], ids=["booleans", "signs", "floats"])
def test_labels_such_as_0_and_1_have_a_default(labels):
    assert OptimalBayesianClassifier().fit(X, labels).diagnostics() == FITTED.diagnostics()


def test_a_label_that_is_no_class_is_refused_by_the_fit():
    with pytest.raises(ValueError, match=r"one of the classes \['case', 'control'\], not 'Case'"):
        OptimalBayesianClassifier(positive="Case").fit(X, LABELS)


def test_the_real_folds_and_a_known_prevalence_are_stated():
    fitted = OptimalBayesianClassifier(c=[0.9, 0.1]).fit(X, Y, groups=np.arange(60) // 15)
    text = " ".join(fitted.summary().split())
    assert "in 4 folds" in text and "prevalence of 0.1." in text and fitted.diagnostics().folds == 4
