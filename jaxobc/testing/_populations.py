"""The laws of a population."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.spatial
from jax import Array

from jaxobc.base.spaces import Counts, Space
from jaxobc.base.things import defines, unwrapped, wrapped
from jaxobc.numerics.random.noise import fill, seed_of
from jaxobc.protocols import Population
from jaxobc.risk.sensitivity import with_score_function
from jaxobc.testing._densities import require_density, require_same_law
from jaxobc.testing._gradients import lines_through, require_gradient, require_gradient_of_draws
from jaxobc.testing._laws import (
    can_draw,
    for_rows,
    require,
    require_transformable,
    require_zero_mean,
    samplers,
    some_marginal,
)


def point_of(population: Population, key: Array, y: Array) -> Array:
    """As the library draws it."""
    population = wrapped(population)
    return population.sample_from(y, fill(population.declared_noise(), seed_of(key), population.dtype))


def own_log_density(population: Population, x: Array, y: Array) -> Array:
    return wrapped(population).log_density(x)[y]


def require_points(points: np.ndarray, space: Space) -> None:
    require(np.isfinite(points), "sample draws points that are not finite.")
    if space.is_discrete:
        require((points >= 0) & (points == np.floor(points)), f"sample draws points that are not in {space!r}.")


def _require_row_probabilities(points: np.ndarray, population: Population, y: int, law: str) -> None:
    """That the probabilities of a population's rows sum to 1, and that each row is drawn with its probability."""
    rows = np.asarray(population.support_rows())
    logs = for_rows(lambda own, row: own.log_density(row), population, rows)[:, y]
    total = np.exp(logs.astype(float)).sum()
    require(abs(total - 1) < 1e-3, f"{law} The probabilities of its rows sum to {total:.4g}.")
    distances, places = scipy.spatial.KDTree(rows).query(np.vstack([rows, points]))  # equal rows get one place
    require(distances <= 1e-5 * abs(rows).max(), f"{law} It draws points that are not among its rows.")
    own, drawn = np.split(places, [len(rows)])
    chances = np.bincount(own, np.exp(logs), len(rows))
    with np.errstate(divide="ignore"):
        require_density(drawn, lambda place: np.log(chances[place]), True, law)


def require_class_density(points: np.ndarray, population: Population, y: int, law: str) -> None:
    """Where every draw of counts has one total, the density may be that given the total, as a multinomial's is."""
    if wrapped(population).has_rows():
        return _require_row_probabilities(points, wrapped(population), y, law)
    totals = np.unique(points.sum(1)) if isinstance(population.space, Counts) else np.zeros(0)

    def log_density(x: np.ndarray) -> np.ndarray:
        logs = for_rows(lambda own, point: wrapped(own).log_density(point), population, x)[:, y]
        return np.where(x.sum(1) == totals[0], logs, -np.inf) if len(totals) == 1 else logs

    require_density(points, log_density, population.space.is_discrete, law)


def _point_by_key(population: Population, key: Array, y: Array) -> Array:
    return unwrapped(population).sample(key, y)


def _require_same_classes(X: np.ndarray, others: np.ndarray, y: Array, law: str) -> None:
    for label in np.unique(y).tolist():
        rows = np.asarray(y) == label
        require_same_law(X[rows], others[rows], f"{law}, in class {label}.")


def _check_marginal(population: Population, keys: Array, y: Array, X: np.ndarray) -> None:
    """That a marginal's density and draws are those of the same features of the whole points."""
    if (found := some_marginal(population)) is None:
        return
    marginal, features = found
    X = X[:, features]
    law = f"marginal is not the distribution of the features {features}"
    require(np.allclose(marginal.c, population.c, atol=1e-5), f"{law}, in c.")
    if defines(marginal, "log_density"):
        for label in np.unique(y).tolist():
            require_class_density(X[np.asarray(y) == label], marginal, label, f"{law}, in class {label}.")
    if can_draw(marginal):
        _require_same_classes(X, for_rows(point_of, marginal, keys, y), y, f"{law}, by its draws")


def _check_gradients(population: Population, keys: Array, y: Array, X: np.ndarray) -> None:
    rows = X.reshape(len(X), -1).astype(float)
    centre = np.median(rows, 0)
    width = np.ptp(np.quantile(rows, [0.1, 0.9], axis=0), axis=0) + 1e-30

    def bounded(each: Population, key: Array, y: Array) -> Array:
        z = jnp.tanh((point_of(each, key, y).ravel() - centre) / width)[:12]
        return jnp.concatenate([z, z * z])

    def scored(each: Population, x: Array, y: Array) -> Array:
        return own_log_density(with_score_function(wrapped(each)), x, y)

    X = X if population.space.bins else X.astype(float)
    if not population.space.is_discrete:
        require_gradient_of_draws(bounded, population, keys, y)
    if defines(population, "log_density"):
        require_gradient("log_density", own_log_density, population, X[:256], y[:256])
        # With rows, c follows from the other fields and no error uses the score, so a field may not move alone.
        for field, line in () if wrapped(population).has_rows() else lines_through(scored, population, X, y):
            scores = line(0)[1][:, None] * (np.asarray(y)[:, None] == np.unique(y)[None])
            law = f"The gradient of log_density in {field} does not average to 0 over the draws."
            require_zero_mean(scores, f"{law} Is a normalising term missing, or does the density jump?")


def check_population_laws(population: Population, key: Array, samples: int, gradients: bool = True) -> None:
    c = np.asarray(population.c)
    require(c.ndim == 1 and (c >= 0).all() and abs(c.sum() - 1) < 1e-4, f"c must be probabilities, but is {c}.")
    if not can_draw(population):
        raise ValueError(
            f"The laws of a population are about its draws, but {type(population).__name__} has no sample."
        )
    possible = np.flatnonzero(c > 0)
    keys = jax.random.split(key, samples * len(possible))
    y = jnp.asarray(np.tile(possible, samples), jnp.int32)
    for name, sampler in (ways := samplers(population)).items():
        require_transformable(name, sampler, population, keys[0], y[0])
    X = for_rows(point_of, population, keys, y)
    require_points(X, population.space)
    if defines(population, "log_density"):
        require_transformable("log_density", type(population).log_density, population, jnp.asarray(X[0]))
        for label in possible.tolist():
            law = f"log_density is not the normalised density of what sample draws, in class {label}."
            require_class_density(X[np.asarray(y) == label], population, label, law)
    if len(ways) > 1:
        by_key = for_rows(_point_by_key, population, keys, y)
        _require_same_classes(X, by_key, y, "sample and sample_from do not draw alike")
    _check_marginal(population, keys, y, X)
    if gradients:
        with jax.enable_x64():
            _check_gradients(population, keys[: samples // 2], y[: samples // 2], X[: samples // 2])
