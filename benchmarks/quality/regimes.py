"""Problems that test the estimator's intervals. Each draws (X, y) to train on, and (X, y) to test on."""

import numpy as np
from data_sets import read, tables_chosen_on, tables_held_out

TEST_ROWS = 4000


def gaussian(rows, shares, distance, features=5, lacking=0.0):
    """Class k lies `distance` along axis k. The share `lacking` of the cases lies with the controls, in class 0."""

    def points(rng, size):
        y = np.repeat(np.arange(len(shares)), np.round(size * np.array(shares)).astype(int))
        y = rng.permutation(y)
        marked = (y > 0) & (rng.random(len(y)) >= lacking)
        return rng.normal(size=(len(y), features)) + distance * marked[:, None] * np.eye(features)[y], y

    return lambda rng: (points(rng, rows), points(rng, TEST_ROWS))


def replicated(subjects, distance):
    """Each subject is measured three times."""

    def draw(rng):
        (X, y), (test, labels) = gaussian(subjects, (0.5, 0.5), distance, 20)(rng)
        X = np.repeat(X, 3, 0) + 0.2 * rng.normal(size=(3 * subjects, 20))
        return (X, np.repeat(y, 3)), (test + 0.2 * rng.normal(size=test.shape), labels)

    return draw


def real(X, y, counts):
    """So many controls and cases, and the rest of the set in the same proportions. The cases are the last class."""
    classes = [np.flatnonzero(y != y.max()), np.flatnonzero(y == y.max())]
    times = min(len(rows) / count for rows, count in zip(classes, counts, strict=True))

    def draw(rng):
        shuffled = [*zip(map(rng.permutation, classes), counts, strict=True)]
        train = rng.permutation(np.concatenate([rows[:count] for rows, count in shuffled]))
        test = np.concatenate([rows[count : int(times * count)] for rows, count in shuffled])
        return (X[train], 1 * (y[train] == y.max())), (X[test], 1 * (y[test] == y.max()))

    return draw


def simulated():
    even, rare = (0.5, 0.5), (0.9, 0.1)
    found = {}
    for name, distance in {"clean": 7, "easy": 4, "moderate": 2, "hard": 0.8, "noise": 0}.items():
        found[f"{name}, 20 + 20"] = gaussian(40, even, distance)
        found[f"{name}, 36 + 4"] = gaussian(40, rare, distance)
    for lacking in (0.1, 0.3):
        found[f"{lacking:.0%} lack the marker, 20 + 20"] = gaussian(40, even, 7, lacking=lacking)
        found[f"{lacking:.0%} lack the marker, 36 + 4"] = gaussian(40, rare, 7, lacking=lacking)
        found[f"{lacking:.0%} lack the marker, 90 + 10"] = gaussian(100, rare, 7, lacking=lacking)
    return found | {
        "moderate, 8 + 8": gaussian(16, even, 2),
        "moderate, 100 + 100": gaussian(200, even, 2),
        "hard, 135 + 15": gaussian(150, rare, 1),
        "100 features, 20 + 20": gaussian(40, even, 2.5, 100),
        "three classes, 24 + 12 + 4": gaussian(40, (0.6, 0.3, 0.1), 3.5, lacking=0.1),
        "15 + 15 subjects, three rows each, no groups": replicated(30, 2),
    }


def cut_from(folder):
    sets = tables_chosen_on(folder) | tables_held_out(folder)
    cancer, malignant = sets["breast cancer"][0], 1 - sets["breast cancer"][1]
    found = {"breast cancer, 36 + 4": real(cancer, malignant, (36, 4))}
    found["breast cancer, 20 + 20"] = real(cancer, malignant, (20, 20))
    for name in ("biopsy", "alzheimer", "ionosphere", "banknote", "wine_white"):
        found[f"{name}, 30 + 6"] = real(*read(folder, name), (30, 6))
    return found
