"""The coverage of counted reports. Usage: python benchmarks/quality/validation.py [SAMPLES]

For each simulated regime it prints how many 95% intervals hold the value on 4,000 further rows: those of
`obc.sklearn.report` for logistic regression, of its paired difference from five nearest neighbours, and of `evaluate`.
"""

import sys
import warnings

import numpy as np
import regimes
from real_data import FIGURES, true_figures
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import jaxobc as obc

REGIMES = [
    "easy, 20 + 20",
    "moderate, 20 + 20",
    "moderate, 36 + 4",
    "hard, 20 + 20",
    "noise, 20 + 20",
    "30% lack the marker, 90 + 10",
    "moderate, 100 + 100",
    "hard, 135 + 15",
    "100 features, 20 + 20",
    "three classes, 24 + 12 + 4",
    "15 + 15 subjects, three rows each, no groups",
]


def truths(fitted, X, y):
    return np.array([value for value, _ in true_figures(fitted, X, y).values()])


def held(intervals, truth):
    value, low, high = np.transpose(intervals)
    return np.where(np.isnan(truth + value), np.nan, (low <= truth) & (truth <= high))


def covered(draw, rng):
    train, test = draw(rng)
    peers = LogisticRegression(), KNeighborsClassifier()
    ours, theirs = (obc.sklearn.report(each, *train) for each in peers)
    first, second = (truths(each.fit(*train), *test) for each in peers)
    paired = ours.versus(theirs)
    fitted = obc.sklearn.OptimalBayesianClassifier().fit(*train)
    new = fitted.evaluate(*draw(rng)[0])
    return [
        held([getattr(ours, name) for name in FIGURES], first),
        held([paired[name] for name in FIGURES], first - second),
        held([getattr(new, name) for name in FIGURES], truths(fitted, *test)),
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    samples = int(sys.argv[1]) if sys.argv[1:] else 200
    print("| error, AUC, least of the others | `report` | `versus` | `evaluate` |\n|---|--:|--:|--:|")
    for name in REGIMES:
        rng = np.random.default_rng(2013)
        shares = 100 * np.nanmean([covered(regimes.simulated()[name], rng) for _ in range(samples)], 0)
        cells = [f"{row[0]:.0f}, {row[2]:.0f}, {np.nanmin(np.delete(row, [0, 2])):.0f}" for row in shares]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
