"""The default estimator on real small samples. Usage: python benchmarks/quality/real_data.py [FOLDER]

With a folder that holds alon.csv.gz and golub.csv.gz (raw intensities, a patient a row, the label first), it runs the
gene-expression comparison. Without, it runs scikit-learn's data sets.
"""

import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit, cross_val_score
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import jaxobc as obc
from jaxobc.sklearn import OptimalBayesianClassifier


def digits(*groups):
    X, y = datasets.load_digits(return_X_y=True)
    rows = {f"digits {', '.join(map(str, group))}": np.isin(y, group) for group in groups}
    return {name: (X[kept], np.unique(y[kept], return_inverse=True)[1]) for name, kept in rows.items()}


def chosen_on():
    loaders = {"iris": datasets.load_iris, "wine": datasets.load_wine, "breast cancer": datasets.load_breast_cancer}
    return {name: load(return_X_y=True) for name, load in loaders.items()} | digits((3, 8), (5, 9), (1, 8))


def held_out():
    X, y = datasets.load_diabetes(return_X_y=True)
    return digits((0, 6), (3, 5), (7, 9), (8, 9), (1, 2, 4)) | {
        "diabetes, above its median": (X, 1 * (y > np.median(y)))
    }


def shrinkage_lda():
    return LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")


def log_loss(classifier, X, y):
    return -np.log(np.maximum(classifier.predict_proba(X)[np.arange(len(y)), y], 1e-15)).mean()


def plain_bee(classifier):
    """The error on points drawn from the fitted model itself, padding and all."""
    with jax.enable_x64():
        X, y = jax.device_get(obc.draw_sample(jax.random.key(0), obc.effective(classifier._fit.posterior), 2048))
    return 1 - classifier.score(X[:, : classifier.n_features_in_], y)


def one_split(X, y, X_test, y_test):
    start = time.perf_counter()
    ours = OptimalBayesianClassifier().fit(X, y)
    seconds = time.perf_counter() - start
    fitted = ours, shrinkage_lda().fit(X, y), make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    errors = [1 - each.score(X_test, y_test) for each in fitted]
    folds = 1 - cross_val_score(OptimalBayesianClassifier(check_level=None), X, y, cv=5).mean()
    misses, (low, high) = np.array([ours.error_, plain_bee(ours), folds]) - errors[0], ours.error_interval()
    slack = 0.5 / len(y_test)  # the test error is a count
    covered, warned = low - slack <= errors[0] <= high + slack, ours.model_check_.p_value <= 0.01
    return [*errors, *(log_loss(each, X_test, y_test) for each in fitted), *misses**2, covered, warned, 1e3 * seconds]


def summary(X, y, size, splits=40):
    parts = StratifiedShuffleSplit(splits, train_size=size, random_state=0).split(X, y)
    rows = np.array([one_split(X[train], y[train], X[test], y[test]) for train, test in parts], float)
    means = rows.mean(0)
    return np.array([*means[:6], *np.sqrt(means[6:9]), *means[9:11], np.median(rows[:, 11])])


def show(name, size, row):
    cells = "{:.3f} / {:.3f} / {:.3f} | {:.2f} / {:.2f} / {:.2f} | {:.3f} / {:.3f} / {:.3f} | {:.0%} | {:.0%} | {:.0f}"
    print(f"| {name} | {size} | {cells.format(*row)} |", flush=True)


def small_samples():
    print("| data | n | error: OBC / LDA / LR | log loss: OBC / LDA / LR |", end=" ")
    print("RMS: `error_` / BEE / CV | covered | warned | ms |")
    print("|---|--:|---|---|---|--:|--:|--:|")
    for title, sets in {"chosen on": chosen_on(), "held out": held_out()}.items():
        rows = []
        for name, (X, y) in sets.items():
            for size in (20, 40):
                rows.append(summary(X, y, size))
                show(name, size, rows[-1])
        show(f"**mean, {title}**", "", np.mean(rows, 0))


def genes(folder, size=30, splits=40):
    """The log is the one transform outside the pipelines, and it has nothing to fit."""
    thresholds = {"shrink_threshold": [0.01, 0.5, 1, 1.5, 2, 3, 4]}
    contenders = {
        "OBC, 50 genes by Bayesian filtering": lambda: OptimalBayesianClassifier(select=50),
        "OBC, all genes, diagonal": OptimalBayesianClassifier,
        "shrinkage LDA, 50 genes by F test": lambda: make_pipeline(SelectKBest(k=50), shrinkage_lda()),
        "nearest shrunken centroids, threshold by CV": lambda: GridSearchCV(NearestCentroid(), thresholds, cv=5),
        "linear SVM, all genes, standardised": lambda: make_pipeline(StandardScaler(), SVC(kernel="linear")),
    }
    print("| data | rule | error | mean `error_` | its RMS | ms a fit |\n|---|---|--:|--:|--:|--:|")
    for name, file, floor in [("colon", "alon", 1), ("leukaemia", "golub", 100)]:
        table = np.loadtxt(Path(folder) / f"{file}.csv.gz", str, delimiter=",", skiprows=1)
        X, y = np.log(np.clip(table[:, 1:].astype(float), floor, None)), table[:, 0]
        for rule, make in contenders.items():
            rows = []
            for train, test in StratifiedShuffleSplit(splits, train_size=size, random_state=0).split(X, y):
                varied, start = np.ptp(X[train], axis=0) > 0, time.perf_counter()
                columns = slice(None) if rule.startswith("OBC") else varied  # the peers divide by each gene's spread
                fitted = make().fit(X[train][:, columns], y[train])
                seconds = time.perf_counter() - start
                rows.append(
                    [1 - fitted.score(X[test][:, columns], y[test]), getattr(fitted, "error_", np.nan), seconds]
                )
            errors, estimates, times = np.transpose(rows)
            own = f"{estimates.mean():.3f} | {np.sqrt(np.mean((estimates - errors) ** 2)):.3f}".replace("nan", "")
            spread = errors.std(ddof=1) / splits**0.5
            print(
                f"| {name} | {rule} | {errors.mean():.3f} ± {spread:.3f} | {own} | {1e3 * np.median(times):.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    genes(sys.argv[1]) if sys.argv[1:] else small_samples()
