"""Workload R in NumPy, with all the trials of a size in one batch. It has no Bayes error and no standard errors.

Arrays are (trial, class, ...). A density is a centre, a scale matrix and degrees of freedom, None for a normal one.
"""

import numpy as np
from speed.waits import CORRELATIONS, MEANS, POINTS, SIZES, TRIALS, priors

FOLDS = 5
SIDE = 2


def moments(X):
    mean = X.mean(2)
    centred = X - mean[:, :, None]
    return X.shape[2], mean, centred.mT @ centred


def effective(prior, X):
    nu, kappa, S = prior
    n, mean, scatter = moments(X)
    gap = mean - MEANS
    dof = kappa + n - SIDE + 1
    spread = S + scatter + nu * n / (nu + n) * gap[..., None] * gap[..., None, :]
    return MEANS + n / (nu + n) * gap, spread * (nu + n + 1) / ((nu + n) * dof), dof


def lda(X):
    _, mean, scatter = moments(X)
    return mean, scatter.sum(1, keepdims=True), None


def qda(X):
    n, mean, scatter = moments(X)
    return mean, scatter / n, None


def nearest_mean(X):
    return X.mean(2), np.eye(SIDE)[None, None], None


def error(density, points):
    """The share of each class's points that the density's Bayes rule gets wrong, averaged over the classes."""
    centre, scale, dof = density
    offsets = points.reshape(TRIALS, 1, -1, SIDE) - centre[:, :, None]
    squares = ((offsets @ np.linalg.inv(scale)) * offsets).sum(-1)
    costs = np.linalg.slogdet(scale)[1][..., None] + ((dof + SIDE) * np.log1p(squares / dof) if dof else squares)
    says_one = (costs[:, 1] < costs[:, 0]).reshape(TRIALS, 2, -1).mean(2)
    return (says_one[:, 0] + 1 - says_one[:, 1]) / 2


def drawn(rng, density, count):
    centre, scale, dof = density
    offsets = rng.standard_normal((TRIALS, 2, count, SIDE)) @ np.linalg.cholesky(scale).mT
    radii = np.sqrt(dof / rng.chisquare(dof, (TRIALS, 2, count, 1))) if dof else 1
    return centre[:, :, None] + radii * offsets


def truth_from(rng, prior):
    nu, kappa, S = prior
    rows = rng.standard_normal((TRIALS, 2, kappa, SIDE)) @ np.linalg.cholesky(np.linalg.inv(S)).T
    covariance = np.linalg.inv(rows.mT @ rows)
    return drawn(rng, (np.broadcast_to(MEANS, (TRIALS, 2, SIDE)), covariance / nu, None), 1)[:, :, 0], covariance, None


def cross_validation(rule, X):
    folds = np.arange(X.shape[2]) % FOLDS
    return np.mean([error(rule(X[:, :, folds != fold]), X[:, :, folds == fold]) for fold in range(FOLDS)], 0)


def vectorised_numpy():
    """The mean errors as (correlation, rule, size), and each estimator's RMS with the estimator last."""
    rng = np.random.default_rng(0)
    means = np.empty((len(CORRELATIONS), 6, len(SIZES)))
    rms = np.empty((*means.shape, 3))
    for point, rho in enumerate(CORRELATIONS):
        beliefs = [*priors(rho).values()]
        rules = [*(lambda X, prior=prior: effective(prior, X) for prior in beliefs), lda, qda, nearest_mean]
        truth = truth_from(rng, beliefs[0])
        for size, total in enumerate(SIZES):
            X = drawn(rng, truth, total // 2)
            tests = drawn(rng, truth, POINTS)
            imagined = [drawn(rng, effective(prior, X), POINTS) for prior in beliefs[:2]]
            for place, rule in enumerate(rules):
                fitted = rule(X)
                errors = error(fitted, tests)
                estimates = [*(error(fitted, each) for each in imagined), cross_validation(rule, X)]
                means[point, place, size] = errors.mean()
                rms[point, place, size] = np.sqrt(np.mean((estimates - errors) ** 2, 1))
    return means, rms
