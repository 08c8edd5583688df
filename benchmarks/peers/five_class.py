"""The five-class study without jaxobc, as loops over trials."""

import numpy as np
from scipy import stats

K, D, KAPPA, S = 5, 2, 6, 0.9 * np.eye(2)
NU, M = np.array([12, 2, 2, 2, 2]), np.array([[0, 0], [1, 1], [-1, -1], [1, -1], [-1, 1]])
COUNTS = np.arange(2, 29, 2)
POINTS = 832  # random points a class that are as accurate as jaxobc's 256 quasi-random ones


def _population(rng):
    roots = np.linalg.cholesky(stats.invwishart.rvs(KAPPA, S, K, rng))
    return M + (roots @ rng.standard_normal((K, D, 1)))[..., 0] / np.sqrt(NU)[:, None], roots


def _draw(rng, means, roots, count):
    return means[:, None] + rng.standard_normal((K, count, D)) @ roots.mT


def _posterior(n, mean, scatter):
    """The effective densities' centres, scale matrices and degrees of freedom. n broadcasts against (K,)."""
    gap, nu, dof = mean - M, NU + n, KAPPA + n - D + 1
    S_star = S + scatter + (NU * n / nu)[..., None, None] * gap[..., :, None] * gap[..., None, :]
    return M + (n / nu)[..., None] * gap, ((nu + 1) / (nu * dof))[..., None, None] * S_star, dof


def _contender(trial, trials):
    def run():
        rng = np.random.default_rng(0)
        return np.mean([trial(rng) for _ in range(trials)], 0)[:, 1:]

    run.warm_up = lambda: None
    return run, trials


def scipy_loop():
    """Loops over sizes and classes, with SciPy's densities on all of a trial's test points at once."""
    labels = np.repeat(np.arange(K), POINTS)

    def trial(rng):
        population, errors = _population(rng), []
        X, x = _draw(rng, *population, COUNTS[-1]), _draw(rng, *population, POINTS).reshape(-1, D)
        for n in COUNTS:
            mean = X[:, :n].mean(1)
            scatter = (X[:, :n] - mean[:, None]).mT @ (X[:, :n] - mean[:, None])
            centres, scales, dof = _posterior(n, mean, scatter)
            obc = [stats.multivariate_t.logpdf(x, centres[y], scales[y], dof) for y in range(K)]
            lda = [stats.multivariate_normal.logpdf(x, mean[y], scatter.mean(0) / n) for y in range(K)]
            errors.append([np.mean(np.argmax(scores, 0) != labels) for scores in (obc, lda)])
        return np.transpose(errors)

    return _contender(trial, 25)


def vectorised_loop():
    """All sizes and classes of a trial at once, in float32, with each score a product with the points' monomials."""
    n, taken = COUNTS[:, None], (np.arange(COUNTS[-1]) < COUNTS[:, None]).astype(float)

    def coefficients(centres, precisions):
        pull = (precisions @ centres[..., None])[..., 0]
        terms = precisions[..., 0, 0], 2 * precisions[..., 0, 1], precisions[..., 1, 1], *np.moveaxis(-2 * pull, -1, 0)
        return np.stack(np.broadcast_arrays(*terms, (pull * centres).sum(-1)), -1).astype(np.float32)

    def error(costs):
        own = np.diagonal(costs.reshape(-1, K, K, POINTS), axis1=1, axis2=2).swapaxes(1, 2).reshape(len(costs), -1)
        return np.count_nonzero(costs.min(1) < own, axis=1) / (K * POINTS)

    def trial(rng):
        population = _population(rng)
        X, (u, v) = _draw(rng, *population, COUNTS[-1]), _draw(rng, *population, POINTS).reshape(-1, D).T
        monomials = np.array([u * u, u * v, v * v, u, v, np.ones_like(u)], np.float32)
        mean = np.einsum("sn,kni->ski", taken, X) / n[..., None]
        scatter = np.einsum("sn,kni,knj->skij", taken, X, X) - n[..., None, None] * mean[..., None] * mean[..., None, :]
        centres, scales, dof = _posterior(n, mean, scatter)
        level = np.linalg.slogdet(scales)[1] / (dof + D)
        quadrics = coefficients(centres, np.linalg.inv(scales) / dof[..., None, None])
        quadrics[..., -1] += 1  # the classes share their degrees of freedom, so no log is needed
        obc = (quadrics * np.exp(level)[..., None].astype(np.float32)) @ monomials
        return [error(obc), error(coefficients(mean, np.linalg.inv(scatter.mean(1, keepdims=True))) @ monomials)]

    return _contender(trial, 250)
