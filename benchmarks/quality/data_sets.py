"""Real data for the estimator's benchmarks, as (X, y) with labels from 0.

A folder holds NAME.csv.gz for each set that scikit-learn lacks: a header, a row for each case, and the label first.
docs/estimator-method.md names their authors.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets


def read(folder, name):
    table = pd.read_csv(Path(folder) / f"{name}.csv.gz")
    return table.iloc[:, 1:].to_numpy(float), np.unique(table.iloc[:, 0], return_inverse=True)[1]


def digits(*groups):
    X, y = datasets.load_digits(return_X_y=True)
    rows = {f"digits {', '.join(map(str, group))}": np.isin(y, group) for group in groups}
    return {name: (X[kept], np.unique(y[kept], return_inverse=True)[1]) for name, kept in rows.items()}


def tables_chosen_on(folder):
    loaders = {"iris": datasets.load_iris, "wine": datasets.load_wine, "breast cancer": datasets.load_breast_cancer}
    X, y = datasets.load_diabetes(return_X_y=True)
    sets = {name: load(return_X_y=True) for name, load in loaders.items()} | digits((3, 8), (1, 8))
    files = "banknote", "glass", "crabs", "ionosphere", "wine_red"
    return sets | {"diabetes": (X, 1 * (y > np.median(y)))} | {name: read(folder, name) for name in files}


def tables_held_out(folder):
    files = "seeds", "biopsy", "penguins", "olive", "alzheimer", "wine_white"
    return {name: read(folder, name) for name in files} | digits((7, 9), (1, 2, 4))


def log_counts_per_million(X):
    return np.log2(1 + 1e6 * X / X.sum(axis=1, keepdims=True))


def genes_chosen_on(folder):
    X, y = read(folder, "alon")
    return {"colon": (np.log(X), y), "childhood tumours": read(folder, "khan")}


def genes_held_out(folder):
    (X, y), (counts, tissue) = read(folder, "golub"), read(folder, "cervical_counts")
    leukaemia, cervical = (np.log(np.maximum(X, 100)), y), (log_counts_per_million(counts), tissue)
    return {"leukaemia": leukaemia, "lymphoma": read(folder, "shipp"), "cervical": cervical}
