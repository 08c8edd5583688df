"""The Gaussian model straight from the textbook, in float64 NumPy and SciPy. It shares no code with the library."""

import numpy as np
from scipy import special, stats

STRUCTURES = [
    (covariance, shared) for covariance in ("known", "spherical", "diagonal", "general") for shared in (False, True)
]


def random_matrix(rng, side):
    root = rng.normal(size=(side, side + 3))
    return root @ root.T / side


def random_prior(covariance, shared, classes=2, side=2, seed=0):
    """Arguments for gaussian_model with no symmetry to hide a mistake."""
    rng = np.random.default_rng(seed)
    matrices = random_matrix(rng, side) if shared else np.array([random_matrix(rng, side) for _ in range(classes)])
    kappa = side + rng.uniform(2, 5, size=() if shared else classes)
    scale = {"Sigma": matrices} if covariance == "known" else {"S": 3 * matrices, "kappa": kappa}
    m, c = rng.normal(size=(classes, side)), rng.dirichlet(np.full(classes, 9.0))
    return {"nu": rng.uniform(1, 4, classes), "m": m, "c": c, "covariance": covariance, "shared": shared} | scale


def random_sample(rows, classes=2, side=2, seed=1):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % classes)
    return rng.normal(size=(rows, side)) + 0.7 * y[:, None], y


def update(prior, X, y, weights=None):
    """The posterior, in the same arguments."""
    m = np.array(prior["m"], float)
    (classes, side), X, y = m.shape, np.asarray(X, float), np.asarray(y)
    nu = np.broadcast_to(prior["nu"], classes).astype(float)
    weights = np.ones(len(y)) if weights is None else weights
    counts, added = np.bincount(y, weights, classes), np.zeros((classes, side, side))
    for label in np.flatnonzero(counts):
        rows, n, w = X[y == label], counts[label], weights[y == label]
        mean = w @ rows / n
        gap = mean - m[label]
        added[label] = (w * (rows - mean).T) @ (rows - mean) + nu[label] * n / (nu[label] + n) * np.outer(gap, gap)
        m[label] = (nu[label] * m[label] + n * mean) / (nu[label] + n)
    posterior = prior | {"nu": nu + counts, "m": m}
    if "S" not in prior:
        return posterior
    shared = prior.get("shared", False)
    S = matrices(prior["S"], classes, side)
    return posterior | {
        "S": S[0] + added.sum(0) if shared else S + added,
        "kappa": prior["kappa"] + (counts.sum() if shared else counts),
    }


def matrices(value, classes, side):
    return np.broadcast_to(value * np.eye(side) if np.ndim(value) == 0 else value, (classes, side, side))


def effective(model):
    """Each class's centre, scale matrix and degrees of freedom."""
    classes, side = np.shape(model["m"])
    covariance = model.get("covariance", "general")
    nu, kappa = np.broadcast_to(model["nu"], classes), np.broadcast_to(model.get("kappa", np.inf), classes)
    for y, S in enumerate(matrices(model.get("S", model.get("Sigma")), classes, side)):
        k = {"spherical": (kappa[y] + side + 1) * side - 2, "general": kappa[y] - side + 1}.get(covariance, kappa[y])
        scale = {
            "known": S,
            "spherical": np.trace(S) / k * np.eye(side),
            "diagonal": np.diag(np.diag(S)) / k,
            "general": S / k,
        }[covariance]
        yield np.asarray(model["m"], float)[y], (nu[y] + 1) / nu[y] * scale, k


def log_density(model, x, features=slice(None)):
    """(points, classes), of the chosen features alone."""
    x, columns = np.atleast_2d(np.asarray(x, float))[:, features], []
    for centre, scale, k in effective(model):
        centre, scale = centre[features], scale[features][:, features]
        if k == np.inf:
            columns.append(stats.multivariate_normal(centre, scale).logpdf(x))
        elif model.get("covariance") == "diagonal":
            columns.append(stats.t.logpdf(x, k, centre, np.sqrt(np.diag(scale))).sum(1))
        else:
            columns.append(stats.multivariate_t(centre, scale, df=k).logpdf(x))
    return np.stack([np.atleast_1d(column) for column in columns], 1)


def class_probabilities(model):
    return np.asarray(model.get("c", np.full(len(model["m"]), 1 / len(model["m"]))))


def predict_proba(model, x, features=slice(None)):
    weighted = special.softmax(log_density(model, x, features), 1) * class_probabilities(model)
    return weighted / weighted.sum(1, keepdims=True)


def log_evidence(prior, X, y):
    """By the chain rule: each point's density given those before it."""
    return sum(log_density(update(prior, X[:i], y[:i]), X[i])[0, y[i]] for i in range(len(y)))


def draw_effective(model, count, rng):
    """(classes, count, features) draws from the effective densities."""
    draws = []
    for centre, scale, k in effective(model):
        shape = (count, len(centre) if model.get("covariance") == "diagonal" else 1)
        radius = 1 if k == np.inf else np.sqrt(rng.chisquare(k, shape) / k)
        draws.append(centre + rng.multivariate_normal(0 * centre, scale, count) / radius)
    return np.array(draws)


def plane_grid(count=500):
    """Midpoints that cover the plane, and their areas."""
    angle = ((np.arange(count) + 0.5) / count - 0.5) * np.pi
    x, width = 2 * np.tan(angle), 2 * np.pi / count / np.cos(angle) ** 2
    return np.stack(np.meshgrid(x, x), -1).reshape(-1, 2), np.outer(width, width).ravel()


def grid_error(truth, chooser, loss):
    """The error of one two-feature model's OBC under another's effective population, smooth in both.

    The decision is softened over about one cell. Two widths cancel the leading bias, which leaves about 1e-5.
    """
    x, areas = plane_grid()
    risks = np.log(predict_proba(chooser, x) @ (loss - loss.min(0)).T + 1e-300)
    costs = (np.exp(log_density(truth, x)) * class_probabilities(truth) * areas[:, None]) @ loss.T
    narrow, wide = ((special.softmax(-risks / width, 1) * costs).sum() for width in (0.02, 0.04))
    return (4 * narrow - wide) / 3


def linear_error(model, a, b, loss):
    """The BEE of class 1 where a.x + b > 0, unless the covariance is diagonal."""
    above = np.array([stats.t.cdf((m @ a + b) / np.sqrt(a @ scale @ a), k) for m, scale, k in effective(model)])
    return class_probabilities(model) @ (loss[0] * (1 - above) + loss[1] * above)
