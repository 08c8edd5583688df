"""Training with gaps, against imputing and dropping rows. Usage: python benchmarks/quality/gaps.py [FOLDER]

With a folder that holds pbc_missing.csv.gz (a patient a row, the label first, an empty cell for a gap), it runs the
real data. Without, it runs the simulation.

The imputers are scikit-learn's, and neither sees the labels. Every method gets the same samples and the same gaps.
"""

import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.model_selection import StratifiedShuffleSplit

import jaxobc as obc
from jaxobc.sklearn import OptimalBayesianClassifier

TRIALS, SPLITS = 200, 20


def imputers():
    return {
        "mean imputation": SimpleImputer(keep_empty_features=True),
        "IterativeImputer": IterativeImputer(keep_empty_features=True, random_state=0),
    }


def print_table(headings, rows):
    """Each row has the errors of every method in the same trials, with the gaps integrated out in the first."""
    names = [*next(iter(rows.values()))]
    print("|", " | ".join([*headings, *names]), "|\n" + "|---" * (len(headings) + len(names)) + "|")
    for setting, errors in rows.items():
        first, *others = (np.asarray(errors[name]) for name in names)
        gaps = [f"{(e - first).mean():+.4f} ± {(e - first).std(ddof=1) / len(e) ** 0.5:.4f}" for e in others]
        print("|", " | ".join([*map(str, setting), f"{first.mean():.4f}", *gaps]), "|", flush=True)


def simulation(side=5, size=30):
    """Every method updates the prior that the populations are drawn from."""

    def prior_with(correlation):
        covariance = (1 - correlation) * np.eye(side) + correlation
        m = np.outer([0, 0.6], (-1) ** np.arange(side)) * (1 - correlation) ** 0.5
        return obc.gaussian_model(nu=4, m=m, dof=4, mean_covariance=covariance, shared=True)

    @jax.jit
    def drawn(key, prior):
        first, second = jax.random.split(key)
        truth = obc.draw_population(first, prior)
        return truth, *obc.draw_sample(second, truth, (size // 2,) * 2)

    @jax.jit
    def error(key, prior, truth, X, y, weights, observed):
        posterior = obc.update(prior, X, y, weights=weights, observed=observed, key=key, draws=16)
        return obc.true_error(truth, obc.optimal_classifier(posterior), key=key, samples=1024).value

    rows, ones = {}, np.ones(size)
    for correlation, rate in ((c, r) for c in (0.0, 0.8) for r in (0.2, 0.5)):
        prior, rng, errors = prior_with(correlation), np.random.default_rng(0), {}
        for key in jax.random.split(jax.random.key(0), TRIALS):
            truth, X, y = drawn(key, prior)
            seen = rng.random(X.shape) >= rate
            holed = np.where(seen, X, np.nan)
            ways = {"gaps integrated out": (holed, y, ones, seen)}
            ways |= {name: (each.fit_transform(holed), y, ones, None) for name, each in imputers().items()}
            ways |= {"rows dropped": (holed, y, 1.0 * seen.all(1), None), "nothing hidden": (X, y, ones, None)}
            for name, given in ways.items():
                errors.setdefault(name, []).append(float(error(jax.random.fold_in(key, 7), prior, truth, *given)))
        rows[correlation, rate] = errors
    print_table(["correlation", "hidden"], rows)


def on_one_split(X, y, train, test, hidden):
    """The estimator after each treatment of the training rows. It integrates out a test row's gaps itself."""
    holed, labels = np.where(hidden, np.nan, X[train]), y[train]
    whole = ~np.isnan(holed).any(1)
    ways = {"gaps integrated out": (holed, labels)}
    ways |= {name: (each.fit_transform(holed), labels) for name, each in imputers().items()}
    ways["rows dropped"] = holed[whole], labels[whole]

    def error(points, labels):
        if len(set(labels)) < 2:  # too few rows are left to learn from, so guess the training set's commoner class
            return np.mean(y[test] != np.bincount(y[train]).argmax())
        rule = OptimalBayesianClassifier(check_level=None)
        return 1 - rule.fit(points, labels).score(X[test], y[test])

    return {name: error(*given) for name, given in ways.items()}


def real_data(folder):
    frame = pd.read_csv(folder / "pbc_missing.csv.gz")
    X, y = frame.iloc[:, 1:].to_numpy(float), np.unique(frame.iloc[:, 0], return_inverse=True)[1]
    gaps = np.isnan(X)
    print(f"{gaps.mean():.1%} of the entries are missing, in {gaps.any(1).sum()} of {len(X)} rows.")
    print(f"Always guessing the commoner class errs on {1 - np.bincount(y).max() / len(y):.3f}.\n")
    rows = {}
    for size, rate in ((60, 0), (60, 0.2)):
        rng, splits = np.random.default_rng(0), StratifiedShuffleSplit(SPLITS, train_size=size, random_state=0)
        errors = [on_one_split(X, y, *each, rng.random((size, X.shape[1])) < rate) for each in splits.split(X, y)]
        rows[size, rate] = pd.DataFrame(errors).to_dict("list")
    print_table(["training rows", "also hidden"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # IterativeImputer seldom converges in its ten rounds
    real_data(Path(sys.argv[1])) if sys.argv[1:] else simulation()
