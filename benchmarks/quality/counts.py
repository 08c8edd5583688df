"""Classifiers of counts on the cervical miRNA data of Witten et al. (2010): python benchmarks/quality/counts.py FOLDER

The folder holds cervical_counts.csv.gz: raw reads, a tissue a row, the label first. Rows i and i + 29 are the normal
tissue and the tumour of one patient, so a split never parts them. Everything is fitted on the training rows alone.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy import special

import jaxobc as obc
from jaxobc.sklearn import OptimalBayesianClassifier

PAIRS, SIZES, SPLITS, KEPT, KEY = 29, (5, 10, 20), 40, 50, jax.random.key(0)


def poisson_lda(X, y, test, shrinkage=0.0):
    """Witten (2011), with total counts as size factors: log probabilities, and no estimate."""
    pooled, s = X.sum(0), X.sum(1) / X.sum()
    seen = np.array([X[y == k].sum(0) for k in (0, 1)]) + 1
    expected = np.array([s[y == k].sum() * pooled for k in (0, 1)]) + 1
    change = seen / expected - 1
    d = 1 + np.sign(change) * np.maximum(abs(change) - shrinkage / np.sqrt(expected), 0)
    return special.log_softmax(test @ np.log(d).T - np.outer(test.sum(1) / X.sum(), d @ pooled), 1), np.nan


def with_power(rule):
    """Her remedy for overdispersion: the power at which Pearson's statistic is nearest its degrees of freedom."""

    def excess(X):
        fitted = np.outer(X.sum(1), X.sum(0)) / X.sum()
        return abs(((X - fitted) ** 2 / fitted).sum() - (len(X) - 1) * (X.shape[1] - 1))

    def transformed(X, y, test):
        power = min(np.linspace(0.01, 1, 50), key=lambda power: excess(X[:, X.any(0)] ** power))
        return rule(X**power, y, test**power)

    return transformed


def sparse_poisson_lda(X, y, test):
    """With the shrinkage chosen by 5-fold cross-validation over the pairs. A tie goes to the least."""
    folds = np.arange(len(y)) % (len(y) // 2) % 5

    def mistakes(shrinkage):
        held = (folds == fold for fold in range(5))
        return sum((poisson_lda(X[~out], y[~out], X[out], shrinkage)[0].argmax(1) != y[out]).sum() for out in held)

    return poisson_lda(X, y, test, min([0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6], key=mistakes))


def gaussian(X, y, test, covariance="diagonal"):
    logs = [np.log2((each + 0.5) / (each.sum(1, keepdims=True) + 1) * 1e6) for each in (X, test)]
    rule = OptimalBayesianClassifier(covariance=covariance, check_level=None)
    return rule.fit(logs[0], y).predict_log_proba(logs[1]), np.nan


def of_rates(make, kept=None):
    """The prior is worth one row of the mean depth, at the pooled rate. The estimate is at the median depth."""

    def rule(X, y, test):
        s, later = (each.sum(1) / X.sum(1).mean() for each in (X, test))
        if kept:
            odds = obc.feature_log_odds(X, y, family="negative_binomial", shared=True, exposure=s)
            X, test = (each[:, np.argsort(odds)[-kept:]] for each in (X, test))
        posterior = obc.update(make(a=np.tile((X.sum(0) + 0.5) / len(X), (2, 1)), b=1), X, y, exposure=s)
        estimate = obc.estimate_error(posterior, key=KEY, samples=64, exposure=np.median(s))
        return obc.predict_log_proba(posterior, test, exposure=later), estimate.value

    return rule


def multinomial(X, y, test):
    prior = obc.multinomial_model(beta=np.tile((X.sum(0) + 0.5) / len(X), (2, 1)))
    return obc.predict_log_proba(obc.update(prior, X, y), test), np.nan


def negative_binomial(**prior):
    return obc.negative_binomial_model(**prior, shared=True)


RULES = {
    "Poisson OBC": of_rates(obc.poisson_model),
    "multinomial OBC": multinomial,
    "negative binomial OBC": of_rates(negative_binomial),
    f"the same, on the best {KEPT} by evidence": of_rates(negative_binomial, KEPT),
    "diagonal Gaussian OBC on log counts per million": gaussian,
    "the default estimator on those logs": lambda *data: gaussian(*data, "auto"),
    "Poisson LDA": poisson_lda,
    "Poisson LDA, with a power": with_power(poisson_lda),
    "sparse Poisson LDA, with a power": with_power(sparse_poisson_lda),
}


def scores(rule, X, y, order, size):
    train, test = (np.concatenate([pairs, pairs + PAIRS]) for pairs in (order[:size], order[size:]))
    logs, estimate = map(np.asarray, rule(X[train], y[train], X[test]))
    return (logs.argmax(1) != y[test]).mean(), -logs[np.arange(len(test)), y[test]].mean(), estimate


def main(folder):
    table = pd.read_csv(Path(folder) / "cervical_counts.csv.gz")
    X, y = table.iloc[:, 1:].to_numpy(float), (table.iloc[:, 0] == "T").to_numpy(int)
    orders = [np.random.default_rng(seed).permutation(PAIRS) for seed in range(SPLITS)]
    print(
        "| rule |",
        " | ".join(f"error, {size} pairs" for size in SIZES),
        f"| log loss, {SIZES[-1]} | BEE, {SIZES[-1]} |",
    )
    print("|---" * (len(SIZES) + 3) + "|")
    for name, rule in RULES.items():
        found = np.array([[scores(rule, X, y, order, size) for order in orders] for size in SIZES])
        errors = (f"{each.mean():.3f} ± {each.std(ddof=1) / SPLITS**0.5:.3f}" for each in found[..., 0])
        _, loss, estimate = found[-1].mean(0)
        print(
            f"| {name} |",
            " | ".join(errors),
            f"| {loss:.1f} | {'' if np.isnan(estimate) else f'{estimate:.3f}'} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1])
