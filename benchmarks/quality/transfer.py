"""Transfer between two heart clinics and two wines. Usage: python benchmarks/quality/transfer.py FOLDER [--separate]

The folder holds heart_cleveland, heart_hungarian, wine_white and wine_red as .csv.gz, with a header, the label first
and an empty cell for a missing value. With --separate each class has its own covariance.

The heart data are Cleveland's 303 rows and Hungary's 261 complete ones, on the 10 features that both measured. The wine
data are 3,961 white and 1,359 red distinct rows on 11 features, labelled by a quality of at least 6. The source alone
standardises the features, and the OBCs learn the class probabilities from the target. The standard errors are over the
splits of these fixed data.
"""

import itertools
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedShuffleSplit

import jaxobc as obc

PAIRS = {"heart": ("cleveland", "hungarian"), "wine": ("white", "red")}
SIZES, SPLITS, TESTED = (20, 50), 40, 200
POWERS = list(itertools.product((0.01, 0.1, 1), (0.1, 3, 100, np.inf)))  # weight and tau
RELATEDNESS = (0, 0.5, 0.9, 0.99)


def read(folder, name):
    """Complete rows, without the three heart features that Hungary seldom measured."""
    table = pd.read_csv(Path(folder) / f"{name}.csv.gz").drop(columns=["slope", "ca", "thal"], errors="ignore").dropna()
    return table.iloc[:, 1:].to_numpy(float), table.iloc[:, 0].to_numpy(int)


def priors(X, y, shared):
    """Those for pooling and for the target alone; the power priors; and the joint Wishart ones."""
    m, kappa = np.zeros((2, X.shape[1])), 2 * X.shape[1] + 2
    plain = obc.gaussian_model(nu=1, m=m, kappa=kappa, mean_covariance=1, shared=shared, alpha=1)
    power = [obc.power_prior(plain, X, y, weight=weight, tau=tau) for weight, tau in POWERS]
    joint = [obc.transfer_prior(plain, plain, X, y, relatedness=each, draws=512) for each in RELATEDNESS]
    return obc.power_prior(plain, X, y, weight=1), plain, obc.mixture_model(power), obc.mixture_model(joint)


@jax.jit
def obc_labels(models, X, y, weights, X_test):
    pooled, alone, power, joint = (obc.update(each, X, y, weights=weights, sampling="random") for each in models)
    posteriors = pooled, alone, power, joint.members[RELATEDNESS.index(0.9)], joint
    return [obc.predict(obc.optimal_classifier(each), X_test) for each in posteriors]


def lda_labels(X, y, X_test):
    return LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(X, y).predict(X_test)


def compare(name, source, target, shared):
    """The features are standardised by the source alone."""
    (X_source, y_source), (X, y) = source, target
    X_source, X = ((each - X_source.mean(0)) / X_source.std(0) for each in (X_source, X))
    models = priors(X_source, y_source, shared)
    for size in SIZES:
        errors = []
        for train, test in StratifiedShuffleSplit(SPLITS, train_size=size, test_size=TESTED, random_state=0).split(
            X, y
        ):
            padded = np.resize(train, max(SIZES))  # so that all sizes compile once
            labels = obc_labels(models, X[padded], y[padded], 1.0 * (np.arange(len(padded)) < size), X[test])
            labels += [lda_labels(np.vstack([X_source, X[train]]), np.r_[y_source, y[train]], X[test])]
            labels += [lda_labels(X[train], y[train], X[test])]
            errors.append((np.array(labels) != y[test]).mean(1))
        errors = np.array(errors)
        gaps = errors[:, 1:] - errors[:, :1]
        cells = [
            f"{gap:+.3f} ± {sd / SPLITS**0.5:.3f}" for gap, sd in zip(gaps.mean(0), gaps.std(0, ddof=1), strict=True)
        ]
        print(f"| {name} | {size} | {errors[:, 0].mean():.3f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print("| source → target | n | pooled | alone | power | joint, 0.9 | joint, averaged | LDA pooled | LDA alone |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for kind, pair in PAIRS.items():
        for names in itertools.permutations(pair):
            domains = (read(sys.argv[1], f"{kind}_{name}") for name in names)
            compare(" → ".join(names), *domains, shared="--separate" not in sys.argv)
