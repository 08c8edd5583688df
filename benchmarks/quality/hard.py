"""The default estimator where the classes overlap much. Usage: python benchmarks/quality/hard.py FOLDER

FOLDER is as in data_sets.py. A problem draws rows and labels, of which the first few train and the rest test. Every
contender gets the same draws. The method was chosen on one half of the problems, and the other was held out.
"""

import sys
import warnings

import numpy as np
from data_sets import digits, genes_chosen_on, genes_held_out, read
from real_data import contenders, losses
from scipy import signal
from sklearn import datasets

DRAWS = 20  # of each problem, at each size
TEST_ROWS = 300
CONTENDERS = "default", "single model", "logistic", "linear SVM"


def labels(rng, rows, ratio):
    """Each run of rows has the classes in about this ratio."""
    places = (rng.random() + np.arange(rows) * (5**0.5 - 1) / 2) % 1
    return np.searchsorted(np.cumsum(ratio) / sum(ratio), places)


def cut(X, y, ratio=None, dropped=0.0, flipped=0.0):
    """Real rows in a ratio, without a share of the best features, and with a share of the labels drawn anew."""
    X = np.where(np.isnan(X), np.nanmedian(X, 0), X)
    between = sum((y == k).mean() * (X[y == k].mean(0) - X.mean(0)) ** 2 for k in np.unique(y))
    X = X[:, np.sort(np.argsort(-between / (X.var(0) + 1e-12))[int(dropped * X.shape[1]) :])]

    def draw(rng, rows):
        noisy = np.where(rng.random(len(y)) < flipped, rng.permutation(y), y)
        wanted = labels(rng, rows, ratio or np.bincount(noisy))
        index = np.full(rows, -1)
        for k in np.unique(y):
            own = rng.permutation(np.flatnonzero(noisy == k))[: (wanted == k).sum()]
            index[np.flatnonzero(wanted == k)[: len(own)]] = own
        index = index[np.cumprod(index >= 0) > 0]
        return X[index], noisy[index]

    return draw


def planted(X, y, ratio, share):
    """Real residuals get labels at random, and a share of the real difference between the last class and the rest."""
    means = np.stack([X[y == k].mean(0) for k in np.unique(y)])
    difference = means[-1] - means[:-1].mean(0)

    def draw(rng, _):
        new = labels(rng, len(y), ratio)
        return rng.permutation(X - means[y]) + share * new[:, None] * difference, new

    return draw


def indicators(X, columns):
    """Those columns give way to one of 0 and 1 for each of their values."""
    return np.column_stack([np.delete(X, columns, 1), *(X[:, [j]] == np.unique(X[:, j]) for j in columns)])


def simulated(features, ratio, distance, marked=1.0, factors=0, neighbours=0.0, dof=np.inf, spread=1.0, flags=0.0):
    """The share `marked` of the features differ in their means, by `distance` in all.

    The noise has common `factors`, a correlation between `neighbours`, Student tails, and in the last class another
    `spread`. The share `flags` of the features is cut to 0 and 1, some of them far from the median.
    """

    def draw(rng, rows):
        y = labels(rng, rows, ratio)
        loadings = rng.normal(size=(factors, features)) / np.sqrt(1 + np.arange(factors))[:, None] * 0.7

        def noise(count):
            white = rng.normal(size=(count, features + 50))
            own = signal.lfilter([np.sqrt(1 - neighbours**2)], [1, -neighbours], white)[:, 50:]
            return (own + rng.normal(size=(count, factors)) @ loadings) / np.sqrt(1 + (loadings**2).sum(0))

        means = noise(len(ratio)) * (np.arange(features) < marked * features)
        means -= means.mean(0)
        means *= distance / np.linalg.norm(means[0] - means[-1])
        X = noise(rows) * np.where(y == len(ratio) - 1, spread, 1)[:, None]
        if dof < np.inf:
            X *= np.sqrt((dof - 2) / rng.chisquare(dof, X.shape))
        X += means[y]
        return np.where(rng.random(features) < flags, rng.uniform(0, 1.7, features) < X, X), y

    return draw


def copy_numbers(ratio, effect, instability, probes=2900, segments=100):
    """Runs of probes are gained or lost together, more often in unstable tumours, and some more often in the cases."""

    def draw(rng, rows):
        y = labels(rng, rows, ratio)
        odds = rng.normal(-2, 0.8, segments) + rng.normal(instability * y, 0.8)[:, None]
        odds += effect * y[:, None] * rng.normal(size=segments)
        changes = (rng.logistic(size=odds.shape) < odds) * rng.choice([-1, 1], segments)
        changes = changes * rng.uniform(0.3, 1, (rows, 1)) * rng.lognormal(0, 0.4, odds.shape)
        noise = rng.standard_t(5, (rows, probes)) + rng.normal(size=(rows, 3)) @ rng.normal(0, 0.4, (3, probes))
        return changes[:, np.sort(rng.integers(segments, size=probes))] + 0.2 * noise, y

    return draw


def chosen_on(folder):
    alzheimer, red, heart = (read(folder, name) for name in ("alzheimer", "wine_red", "heart_cleveland"))
    X, progress = datasets.load_diabetes(return_X_y=True)
    colon, tumours = genes_chosen_on(folder).values()
    leukaemia = genes_held_out(folder)["leukaemia"]
    tables = [
        cut(*alzheimer),
        cut(*alzheimer, (1, 1), dropped=0.05),
        cut(*red),
        cut(*red, (3, 1)),
        cut(*heart),
        cut(indicators(np.nan_to_num(heart[0]), [2, 6, 10, 12]), heart[1], (2, 1)),
        cut(*heart, (2, 1), dropped=0.4),
        cut(X, 1 * (progress > np.quantile(progress, 0.67))),
        cut(X, np.digitize(progress, np.quantile(progress, [0.4, 0.75]))),
        cut(*read(folder, "glass")),
        cut(*read(folder, "ionosphere"), flipped=0.2),
        cut(*datasets.load_breast_cancer(return_X_y=True), dropped=0.7),
        cut(*digits((3, 8))["digits 3, 8"], (2, 1), dropped=0.5),
    ]
    narrow = [
        simulated(8, (2, 1), 1.3, factors=1, dof=5),
        simulated(6, (3, 2), 0.8, marked=0.5, factors=2),
        simulated(20, (3, 1), 2, factors=2, flags=0.6),
        simulated(60, (1, 1), 2.5, neighbours=0.8),
        simulated(30, (2, 1), 1.5, marked=0.1),
        simulated(15, (3, 2, 1), 2, factors=2, spread=1.3),
    ]
    genes = [
        cut(*colon),
        cut(*leukaemia, flipped=0.3),
        cut(tumours[0], tumours[1] % 2, flipped=0.3),
        planted(*colon, (2, 1), 0.6),
        planted(*leukaemia, (2, 1), 0.4),
        planted(*tumours, (1, 1), 0.25),
    ]
    wide = [
        copy_numbers((2, 1), 0.6, 0.6),
        copy_numbers((2, 1), 0.9, 0),
        simulated(2000, (2, 1), 7, factors=5),
        simulated(1000, (2, 1), 3, marked=0.02, factors=3),
        simulated(2000, (3, 1), 11, neighbours=0.9, dof=4, spread=1.2),
    ]
    noise = [cut(*colon, flipped=1), cut(*alzheimer, flipped=1), cut(*red, (2, 1), flipped=1), cut(*heart, flipped=1)]
    return tables, narrow, genes, wide, noise


def held_out(folder):
    white, heart, pbc = (read(folder, name) for name in ("wine_white", "heart_hungarian", "pbc_missing"))
    X, digit = datasets.load_digits(return_X_y=True)
    _, lymphoma, cervical = genes_held_out(folder).values()
    tables = [
        cut(*white),
        cut(*white, (1, 1)),
        cut(*white, (1, 3)),
        cut(*heart),
        cut(indicators(np.nan_to_num(heart[0]), [2, 6, 10, 12]), heart[1], dropped=0.15),
        cut(*pbc),
        cut(*pbc, dropped=0.4),
        cut(*read(folder, "biopsy"), flipped=0.35),
        cut(*read(folder, "seeds"), flipped=0.3),
        cut(*read(folder, "banknote"), (2, 1), dropped=0.25),
        cut(X, 1 * (digit > 4)),
        cut(X, 1 * (digit % 3 == 1)),
    ]
    narrow = [
        simulated(10, (5, 2), 1.3, factors=2, spread=1.3),
        simulated(5, (1, 1), 1, dof=4),
        simulated(25, (2, 1), 2, marked=0.5, factors=1, flags=0.8),
        simulated(40, (2, 1), 2.2, neighbours=0.6, dof=5),
        simulated(100, (3, 1), 2.5, marked=0.2, factors=4),
        simulated(18, (1, 1, 1), 1.8, factors=3),
    ]
    genes = [
        cut(*lymphoma, flipped=0.2),
        cut(*cervical, flipped=0.3),
        planted(*lymphoma, (2, 1), 0.5),
        planted(*lymphoma, (1, 1), 0.4),
        planted(*cervical, (2, 1), 0.4),
    ]
    wide = [
        copy_numbers((2, 1), 0.5, 1, segments=60),
        copy_numbers((3, 2), 0.6, 0.3, segments=200),
        simulated(3000, (2, 1), 12, factors=8, neighbours=0.8, dof=5),
        simulated(500, (1, 1), 2.5, marked=0.02),
        simulated(1000, (3, 2, 1), 7, marked=0.2, factors=4),
    ]
    noise = [cut(*lymphoma, flipped=1), cut(*cervical, flipped=1), cut(*pbc, flipped=1), cut(*white, flipped=1)]
    return tables, narrow, genes, wide, noise


GROUPS = {  # and their numbers of training rows
    "real tables": (20, 30, 100),
    "simulated tables": (30, 100),
    "real genes": (30,),
    "simulated arrays": (30, 80),
    "noise": (30,),
}


def drawn(problem, rows, seed):
    X, y = problem(np.random.default_rng(seed), rows + TEST_ROWS)
    return (X[:rows], y[:rows]), (X[rows:], y[rows:])


def results(problem, rows, seed):
    train, test = drawn(problem, rows, seed)
    rules = contenders(is_wide=train[0].shape[1] > 400)
    return [losses(rules[name].fit(*train), *test) for name in CONTENDERS]


def show(name, table):
    """From (problems, draws, contenders, 2). The last cell is the default's error less the better peer's."""
    means = table.mean((0, 1))
    cells = [f"{error:.3f}" + ("" if np.isnan(loss) else f" / {loss:.2f}") for error, loss in means]
    excess = (table[..., 0, 0] - table[..., 2 + means[2:, 0].argmin(), 0]).mean(0)
    stderr = excess.std(ddof=1) / np.sqrt(len(excess))
    print(f"| {name} | {' | '.join(cells)} | {excess.mean():+.3f} ± {stderr:.3f} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"| problems | {' | '.join(CONTENDERS)} | against the better peer |\n|---|{'--:|' * 5}")
    for title, half in {"chosen on": chosen_on, "held out": held_out}.items():
        for (group, sizes), problems in zip(GROUPS.items(), half(sys.argv[1]), strict=True):
            table = [
                [results(problem, rows, (place, rows, draw)) for draw in range(DRAWS)]
                for place, problem in enumerate(problems)
                for rows in sizes
            ]
            show(f"{group}, {title}", np.array(table))
