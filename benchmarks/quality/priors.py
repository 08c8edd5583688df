"""The BEE beside the true error, for the priors of docs/priors.md. Usage: python benchmarks/quality/priors.py"""

import ast
import functools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxobc as obc

TRIALS = {2: 200, 20: 200, 200: 40}  # by the number of features
POINTS = 512  # a class, for each sampled error

# The correlation of neighbouring features, the Bayes error, and the class sizes.
TRUTHS = {
    "hard": (0.0, 0.25, (20, 20)),
    "uneven": (0.0, 0.1, (30, 10)),
    "correlated": (0.8, 0.1, (20, 20)),
}


def functions_of(page):
    """Those that a page of the manual defines, so that what is measured is what it says."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    code = ast.parse("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)))
    code.body = [node for node in code.body if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)]
    names = {}
    exec(compile(code, page, "exec"), names)
    return names


PAGE = functions_of("priors.md")


def fixed_truth(features, correlation, bayes_error):
    """Features of unlike places and scales. The classes differ in one fixed direction of the whitened ones."""
    rng = np.random.default_rng(features)
    index = np.arange(features)
    scales = rng.lognormal(size=features)
    lower = scales[:, None] * np.linalg.cholesky(correlation ** abs(index[:, None] - index))
    direction = rng.normal(size=features)
    gap = lower @ direction * -2 * stats.norm.ppf(bayes_error) / np.linalg.norm(direction)
    centre = 5 * scales * rng.normal(size=features)
    return obc.gaussian_population(mean=[centre, centre + gap], cov=lower @ lower.T)


def guessed(X, y, bayes_error):
    return obc.update(PAGE["weak_prior"](X, bayes_error), X, y)


def averaged(X, y):
    return PAGE["averaged_posterior"](X, y)


@functools.cache
def stated(covariance, shared):
    """The posterior as a function of nu and dof, with the page's m and mean_covariance."""

    def posterior(X, y, nu, dof):
        given = {"m": jnp.stack([X.mean(0)] * 2), "mean_covariance": obc.diagonal(X.var(0))}
        return obc.update(obc.gaussian_model(nu=nu, dof=dof, covariance=covariance, shared=shared, **given), X, y)

    return posterior


@functools.partial(jax.jit, static_argnums=(0, 1))
def _trials(learn, trials, truth, y, numbers):
    def trial(key):
        keys = jax.random.split(key, 3)
        X = jax.vmap(truth.sample)(jax.random.split(keys[0], len(y)), y)
        posterior = learn(X, y, *numbers)
        classifier = obc.optimal_classifier(posterior)
        options = {"method": "sampled", "samples": POINTS}
        estimate = obc.estimate_error(posterior, classifier, key=keys[1], **options)
        return estimate.value, obc.true_error(truth, classifier, key=keys[2], **options).value

    return jax.lax.map(trial, jax.random.split(jax.random.key(0), trials))


def errors(features, name, learn, *numbers, trials=None):
    """Each trial's BEE and true error, (2, trials)."""
    correlation, bayes_error, sizes = TRUTHS[name]
    truth = fixed_truth(features, correlation, bayes_error)
    return np.array(
        _trials(learn, trials or TRIALS[features], truth, np.repeat([0, 1], sizes), tuple(map(float, numbers)))
    )


def of_guesses(features, name):
    bayes_error = TRUTHS[name][1]
    yield errors(features, name, stated("general", True), 1, 4)
    for factor in (1, 0.5, 1.5):
        yield errors(features, name, guessed, factor * bayes_error)
    yield errors(features, name, averaged)


def structures(features):
    """The covariance, whether it is shared, nu and dof, for the hard truth."""
    nu = 2 * features / (2 * stats.norm.ppf(TRUTHS["hard"][1])) ** 2
    return {
        "shared diagonal, dof = 4": ("diagonal", True, nu, 4),
        "separate diagonal, dof = 4": ("diagonal", False, nu, 4),
        "separate diagonal, as advised": ("diagonal", False, 2 * nu, 2 * nu),
        "separate general, dof = D + 2": ("general", False, nu, features + 2),
        "separate general, as advised": ("general", False, 2 * nu, nu * (features + 1)),
    }


def of_structure(name):
    for features in (20, 200):
        covariance, shared, *numbers = structures(features)[name]
        yield errors(features, "hard", stated(covariance, shared), *numbers)


def print_row(label, cells):
    """The means, and after the row the largest standard error and each cell's RMS of the BEE less the true error."""
    cells = list(cells)
    means = " | ".join("{:.2f} / {:.2f}".format(*cell.mean(1)) for cell in cells)
    stderr = max(stats.sem(cell, axis=1).max() for cell in cells)
    rms = np.sqrt([((estimate - error) ** 2).mean() for estimate, error in cells])
    print(f"| {label} | {means} |  ± {stderr:.3f}, RMS {rms.round(2)}", flush=True)


if __name__ == "__main__":
    print("| features | truth | ν = 1, dof = 4 | right guess | half of it | 1.5 times it | averaged |")
    for features in TRIALS:
        for name in TRUTHS:
            print_row(f"{features} | {name}", of_guesses(features, name))
    print("\n| covariance | 20 features | 200 |")
    for name in structures(20):
        print_row(name, of_structure(name))
