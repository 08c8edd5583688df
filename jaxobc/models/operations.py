"""What can be done with any model: update it, weigh it, average it and draw from it."""

from typing import TypeVar

import jax
from jax import Array
from jaxtyping import Float

from jaxobc.base import checks
from jaxobc.base.data import as_sample
from jaxobc.base.protocols import Model, Population, Sample, expect
from jaxobc.base.types import Data, Sampling, T
from jaxobc.models.class_probabilities import SAMPLING_IS_NEEDED
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.noise import fill, seed_of

M = TypeVar("M", bound=Model)


def as_sampling(model: Model, sampling: Sampling | None) -> Sampling | None:
    """How a sample was drawn, if that matters to the model."""
    checks.one_of("sampling", sampling, ("random", "stratified", None))
    if model.learns_c and sampling is None:
        raise ValueError(SAMPLING_IS_NEEDED)
    return sampling


def sample_for(model: Model, X: Data, y: Data, weights: Data) -> Sample:
    """A sample checked against a model."""
    return as_sample(X, y, weights, model.classes, model.space, model.dtype)


def _explained(result: T, model: Model, sample: Sample, sampling: Sampling | None) -> T:
    if checks.is_marked(result):
        model.check_sample(sample, sampling)
    return checks.explained(result, model)


@jax.jit(static_argnums=2)
def _update(model: M, sample: Sample, sampling: Sampling | None) -> M:
    return tx.pack(model.unrolled().condition(sample, sampling))


@jax.jit(static_argnums=2)
def _log_evidence(model: Model, sample: Sample, sampling: Sampling) -> Array:
    return model.unrolled().log_evidence(sample, sampling)


@jax.jit
def _effective(model: Model) -> Population:
    return tx.pack(model.unrolled().effective())


@jax.jit
def _draw_population(key: Array, model: Model) -> Population:
    return tx.pack(model.unrolled().draw(fill({"population": model.noise()}, seed_of(key), model.dtype)["population"]))


def update(model: M, X: Data, y: Data, *, weights: Data = None, sampling: Sampling | None = None) -> M:
    """The posterior of a model after a labelled sample. It has the prior's structure, shapes and dtypes.

    Args:
        model: A prior, or an earlier posterior.
        X: Points, (n, D); bins, (n,), for a discrete model.
        y: Labels from 0 to K - 1, (n,).
        weights: How many times each row counts, (n,). A row of weight 0 may hold anything, NaN included.
        sampling: Needed if the class probabilities are unknown. "random" learns them from the class counts;
            "stratified" says that the experimenter chose the counts.

    Examples:
        >>> prior = obc.gaussian_model(nu=1, m=[[0.0], [1.0]], kappa=3, S=1)
        >>> obc.update(prior, [[-1.0], [2.0]], [0, 1]).m.tolist()
        [[-0.5], [1.5]]
    """
    sampling = as_sampling(expect("model", model, Model), sampling)
    sample = sample_for(model, X, y, weights)
    return _explained(_update(model, sample, sampling), model, sample, sampling)


def log_evidence(
    model: Model, X: Data, y: Data, *, weights: Data = None, sampling: Sampling = "stratified"
) -> Float[Array, ""]:
    """The log marginal likelihood of the points given their labels. It needs a prior proper in every class.

    Arguments are as in `update`. With ``sampling="random"`` it is that of the points and the labels together.
    """
    checks.one_of("sampling", sampling, ("random", "stratified"))
    sample = sample_for(expect("model", model, Model), X, y, weights)
    return _explained(_log_evidence(model, sample, sampling), model, sample, sampling)


def effective(model: Model) -> Population:
    """The effective population: the average of the model's populations, and its predictive distribution."""
    population = _effective(expect("model", model, Model))
    checks.explained(population.c, model)
    return population


def draw_population(key: Array, model: Model) -> Population:
    """Draw one population from a proper model."""
    population = _draw_population(checks.random_key(key), expect("model", model, Model))
    checks.explained(population.c, model)
    return population
