"""The default estimator on real small samples. Usage: python benchmarks/quality/real_data.py FOLDER [TABLE ...]

FOLDER is as in data_sets.py. The tables are results, which comes with the pooled coverage of the intervals, coverage
in each regime, and report.
"""

import sys
import warnings

import numpy as np
import regimes
from data_sets import genes_chosen_on, genes_held_out, read, tables_chosen_on, tables_held_out
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from jaxobc.sklearn import OptimalBayesianClassifier

SPLITS = 20
SAMPLES = 150  # of each regime
FIGURES = "error", "balanced_error", "auc", "sensitivity", "specificity", "ppv", "npv"


def splits(X, y, size, count=SPLITS):
    return StratifiedShuffleSplit(count, train_size=size, random_state=0).split(X, y)


def contenders(is_wide):
    """On genes, the single model and LDA get the best 50."""
    lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    return {
        "default": OptimalBayesianClassifier(),
        "single model": OptimalBayesianClassifier(shared=True, select=50 if is_wide else None),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
        "LDA": make_pipeline(VarianceThreshold(), SelectKBest(k=50), lda) if is_wide else lda,
        "forest": RandomForestClassifier(random_state=0),
        "linear SVM": make_pipeline(StandardScaler(), SVC(kernel="linear")),
    }


def losses(fitted, X, y):
    if not hasattr(fitted, "predict_proba"):
        return 1 - fitted.score(X, y), np.nan
    proba = fitted.predict_proba(X)
    return (proba.argmax(1) != y).mean(), -np.log(np.maximum(proba[np.arange(len(y)), y], 1e-15)).mean()


def true_figures(fitted, X, y):
    """Each with the number of test cases that it is a share of."""
    proba, called = fitted.predict_proba(X), fitted.predict(X)
    classes = range(proba.shape[1])
    positives = classes[1:] if len(classes) == 2 else classes

    def mean(hits, over=positives):
        return np.mean([hits(k).mean() for k in over]), sum(len(hits(k)) for k in over)

    recall, size = mean(lambda k: called[y == k] == k, classes)
    return {
        "error": ((called != y).mean(), len(y)),
        "balanced_error": (1 - recall, size),
        "auc": (np.mean([roc_auc_score(y == k, proba[:, k]) for k in positives]), len(y)),
        "sensitivity": mean(lambda k: called[y == k] == k),
        "specificity": mean(lambda k: called[y != k] != k),
        "ppv": mean(lambda k: y[called == k] == k),
        "npv": mean(lambda k: y[called != k] != k),
    }


def intervals(fitted, X, y):
    """For each figure: whether its interval holds the test set's value to half a case, its width, and its miss."""
    stated = fitted.diagnostics()._asdict() | {"error": (fitted.error_, *fitted.error_interval())}
    rows = []
    for name, (truth, cases) in true_figures(fitted, X, y).items():
        (value, low, high), slack = stated[name], 0.5 / max(cases, 1)
        rows.append([np.nan if np.isnan(truth) else low - slack <= truth <= high + slack, high - low, value - truth])
    return rows


def show(name, rows):
    cells = [f"{error:.3f}" + ("" if np.isnan(loss) else f" / {loss:.2f}") for error, loss in np.mean(rows, 0)]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def results(folder):
    groups = {
        "tables, chosen on": (tables_chosen_on(folder), (20, 50)),
        "tables, held out": (tables_held_out(folder), (20, 50)),
        "genes, chosen on": (genes_chosen_on(folder), (30,)),
        "genes, held out": (genes_held_out(folder), (30,)),
    }
    print(f"| data | {' | '.join(contenders(False))} |\n|---|{'--:|' * 6}")
    covers = {title: [] for title in groups}
    for title, (sets, sizes) in groups.items():
        means = []
        for name, (X, y) in sets.items():
            rows = []
            for train, test in (split for size in sizes for split in splits(X, y, size)):
                fits = [each.fit(X[train], y[train]) for each in contenders(len(sizes) == 1).values()]
                rows.append([losses(each, X[test], y[test]) for each in fits])
                covers[title].append(intervals(fits[0], X[test], y[test]))
            means.append(np.mean(rows, 0))
            show(name, rows)
        show(f"**{title}**", means)
    print(f"\n| coverage, width, RMS | {' | '.join(groups)} |\n|---|{'--:|' * len(groups)}")
    for place, figure in enumerate(FIGURES):
        columns = [np.array(rows, float)[:, place].T for rows in covers.values()]
        cells = [f"{np.nanmean(a):.1%}, {b.mean():.2f}, {np.sqrt(np.nanmean(c**2)):.3f}" for a, b, c in columns]
        print(f"| {figure} | {' | '.join(cells)} |")


def coverage(folder):
    print(f"| regime | {' | '.join(FIGURES)} | widths |\n|---|{'--:|' * (len(FIGURES) + 1)}")
    for name, draw in (regimes.simulated() | regimes.cut_from(folder)).items():
        rng = np.random.default_rng(2013)
        rows = []
        for _ in range(SAMPLES):
            train, test = draw(rng)
            rows.append(intervals(OptimalBayesianClassifier().fit(*train), *test))
        covered, widths, _ = np.nanmean(rows, 0).T
        cells = " | ".join(f"{100 * each:.1f}" for each in covered)
        print(f"| {name} | {cells} | {widths[0]:.2f}, {widths[3]:.2f} |", flush=True)


def permuted(folder):
    rng, excesses, estimates = np.random.default_rng(0), [], []
    for X, y in (genes_chosen_on(folder) | genes_held_out(folder)).values():
        shares = np.bincount(y) / len(y)
        for _ in range(SPLITS):
            train, test = next(splits(X, labels := rng.permutation(y), 30))
            fitted = OptimalBayesianClassifier().fit(X[train], labels[train])
            error, loss = losses(fitted, X[test], labels[test])
            excesses.append(loss + shares @ np.log(shares))
            estimates.append([fitted.error_, error])
    print(
        "Permuted genes: log loss over the entropy {:.3f}; error_ {:.3f}, truth {:.3f}".format(
            np.mean(excesses), *np.mean(estimates, 0)
        )
    )


def repeated():
    """30 subjects with 20 features, each measured three times; and noise whose 10 rare rows are copied 4 times."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(100):
        y = np.arange(2030) % 2
        subjects = np.repeat(rng.normal(size=(len(y), 20)) + 0.35 * y[:, None], 3, 0)
        X, y, groups = subjects + 0.2 * rng.normal(size=subjects.shape), np.repeat(y, 3), np.arange(90) // 3
        plain, grouped = (OptimalBayesianClassifier().fit(X[:90], y[:90], groups=each) for each in (None, groups))
        copies, labels = np.append(np.arange(40), np.tile(np.arange(40, 50), 4)), np.repeat([0, 1], 40)
        copied = OptimalBayesianClassifier().fit(rng.normal(size=(50, 20))[copies], labels)
        low, high = grouped.error_interval()
        truths = [1 - each.score(X[90:], y[90:]) for each in (plain, grouped)]
        rows.append([plain.error_, truths[0], grouped.error_, truths[1], low <= truths[1] <= high, copied.error_])
    text = "Replicates: error_ {:.3f}, truth {:.3f}; grouped {:.3f}, truth {:.3f}, covered {:.0%}. Copied noise: {:.3f}"
    print(text.format(*np.mean(rows, 0)))


def specificity(fitted, negatives, confidence):
    """At the threshold for 0.9. NaN if the sample has too few negative cases to give one."""
    try:
        return (negatives <= fitted.threshold(0.9, 1, confidence=confidence)).mean()
    except ValueError:
        return np.nan


def outlook(folder):
    """The forecast from 25 rows to 100, and thresholds for a specificity of 0.9 from 50 rows."""
    misses, specificities = [], []
    for X, y in tables_held_out(folder).values():
        for large, test in splits(X, y, 100, 10):
            small, middle = (large[next(splits(X[large], y[large], size))[0]] for size in (25, 50))
            now, between, then = (OptimalBayesianClassifier().fit(X[each], y[each]) for each in (small, middle, large))
            truth, forecast = 1 - then.score(X[test], y[test]), now.forecast(75)
            misses.append([forecast.error - truth, now.error_ - truth, forecast.error_rms, then.error_ - truth])
            negatives = between.predict_proba(X[test][y[test] != 1])[:, 1]
            specificities.append([specificity(between, negatives, each) for each in (None, 0.9)])
    (bias, _, stated, _), rms = np.mean(misses, 0), np.sqrt(np.mean(np.square(misses), 0))
    print(
        f"Forecast: bias {bias:.3f}, RMS {rms[0]:.3f}; without it {np.mean(misses, 0)[1]:.3f}, {rms[1]:.3f}.", end=" "
    )
    print(f"Forecast error_rms {stated:.3f}, found {rms[3]:.3f}")
    expected, assured = np.transpose(specificities)
    print(f"Thresholds: specificity {expected.mean():.3f};", end=" ")
    print(f"at confidence 0.9, reached in {(assured >= 0.9).mean():.0%} and refused in {np.isnan(assured).mean():.0%}")


def counts(folder):
    (X, y), logs = read(folder, "cervical_counts"), genes_held_out(folder)["cervical"][0]
    errors = [
        [1 - OptimalBayesianClassifier().fit(each[train], y[train]).score(each[test], y[test]) for each in (X, logs)]
        for train, test in splits(X, y, 30)
    ]
    print("Cervical: raw counts {:.3f}, log counts per million {:.3f}".format(*np.mean(errors, 0)))


def report(folder):
    permuted(folder)
    repeated()
    outlook(folder)
    counts(folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for table in sys.argv[2:] or ("results", "coverage", "report"):
        {"results": results, "coverage": coverage, "report": report}[table](sys.argv[1])
