"""What can be done with any model: update it, weigh it, average it and draw from it."""

from typing import Any, TypeVar, cast

import numpy as np
from jax import Array
from jaxtyping import Float

from jaxobc.base import checks
from jaxobc.base.data import as_sample
from jaxobc.base.expect import expect
from jaxobc.base.frames import gaps_as_nan
from jaxobc.base.label_noise import with_recording
from jaxobc.base.samples import Sample
from jaxobc.base.things import wrapped
from jaxobc.base.types import Data, Sampling, T
from jaxobc.compiler.calls import jit
from jaxobc.models.labels.updates import update_by_uncertain_labels
from jaxobc.models.monte_carlo import as_chain_size, warn_of_poor_draws
from jaxobc.protocols import Model, Population
from jaxobc.protocols.model import as_sampling, drawn_population, evidence_of, posterior_of

M = TypeVar("M", bound=Model)


def sample_for(
    model: Model, X: Data, y: Data, weights: Data, observed: Data = None, exposure: Data = None, labelled: Data = None
) -> Sample:
    """A sample checked against a model."""
    return as_sample(X, y, weights, model.classes, model.space, model.dtype, observed, exposure, labelled)


def pattern_of(sample: Sample, observed: Data, weights: Data) -> Any:
    """A sample's mask, in NumPy if it was given so, and with no gap in a row that is known not to count."""
    if sample.observed is None or checks.is_traced(observed):
        return sample.observed
    mask = np.broadcast_to(np.asarray(gaps_as_nan(observed)), sample.observed.shape)
    is_known = weights is not None and not checks.is_traced(weights)
    return mask | (checks.numbers("weights", weights) == 0)[..., None] if is_known else mask


def _as_chain_options(**options: int | None) -> dict[str, int]:
    return {name: as_chain_size(name, n) for name, n in options.items() if n is not None}


def _for_pattern(model: Model, pattern: Any, **options: int) -> Model:
    return model if pattern is None and not options else model.for_pattern(pattern, **options)


def _may_repeat(weights: Data) -> bool:
    """Whether a row may stand for several points."""
    return weights is not None and (checks.is_traced(weights) or bool((checks.numbers("weights", weights) > 1).any()))


def _explained(result: T, model: Model, sample: Sample) -> T:
    if checks.is_marked(result):
        wrapped(model).diagnose_sample(sample)
    return checks.explained(result, model)


@jit()
def _update(model: Model, sample: Sample, key: Array | None) -> Model:
    return posterior_of(model, sample, key)


@jit()
def _log_evidence(model: Model, sample: Sample) -> Array:
    return evidence_of(model, sample)


@jit()
def _effective(model: Model) -> Population:
    return model.effective()


@jit()
def _draw_population(key: Array, model: Model) -> Population:
    return drawn_population(model, key)


def update(
    model: M,
    X: Data,
    y: Data,
    *,
    weights: Data = None,
    sampling: Sampling | None = None,
    key: Array | None = None,
    observed: Data = None,
    exposure: Data = None,
    labelled: Data = None,
    label_noise: Data = None,
    chains: int | None = None,
    draws: int | None = None,
) -> M:
    """The posterior of a model after it has seen a sample.

    A conjugate model keeps its structure, shapes and dtypes. The exceptions are a Gaussian model after gaps or with
    ``S=obc.diagonal(...)``, and a negative binomial one after exposures.

    Gaps must be missing at random. A row with no entries still counts towards the class probabilities. A general
    covariance has an exact update if the mask is concrete and one order of the features nests the gaps of all the
    classes, and otherwise needs Gibbs sampling. Such a drawn posterior takes further rows only if their gaps are
    nested.

    A row whose label is missing or may be wrong has the likelihood sum_k P(y | k) c_k f(x | k), where P(y | k) is 1 if
    it has no label. The true labels are drawn by Gibbs sampling, and the posterior mixes those of the completed
    samples. It has no evidence and no derivative. Nothing is drawn for a `finite_model`, or if a concrete `labelled` is
    all True and a concrete `label_noise` is 0.

    Args:
        model: A prior, or an earlier posterior.
        X: Points, (n, D); bins, (n,), for a discrete model.
        y: Labels from 0 to K - 1, (n,).
        weights: How many times each row counts, (n,). A row of weight 0 may hold anything, NaN included.
        sampling: Needed if the class probabilities are unknown. "random" learns them from the class counts;
            "stratified" says that the experimenter chose the counts.
        key: A JAX random key, needed only if the update draws. The posterior then has `r_hat` and `effective_draws`.
        observed: A boolean mask of the entries of X that are known, (n, D). The others may be NaN.
        exposure: Each row's size factor, (n,), for a model of counts. 1 by default.
        labelled: A boolean mask of the rows that have a label, (n,). The others' y is ignored, and may be -1, NaN or
            None. They are points of the population as they come, and so are evidence about the class probabilities
            whatever `sampling` is.
        label_noise: The probability that a label is wrong, and is then any other class with equal probability. Or a
            matrix (K, K) of P(recorded | true) at [recorded, true], whose columns sum to 1. Unknown class probabilities
            then need ``sampling="random"``, unless the model is a `finite_model`.
        chains: How many Markov chains to run, if gaps or labels need them. 8 by default.
        draws: How many draws each chain keeps, after a warm-up half as long. 64 by default.

    Raises:
        ValueError: If the shapes disagree, a value is not finite, or `sampling` or `key` is needed and not given. If
            `labelled` is not boolean, or `label_noise` does not hold probabilities. If gaps or labels are drawn, and
            such a row's weight is not whole or the other rows leave the prior improper.

    Warns:
        MonteCarloWarning: If the posterior is drawn, and `r_hat` is above 1.05 or `effective_draws` under 100.

    Examples:
        >>> prior = obc.gaussian_model(nu=1, m=[[0.0], [1.0]], kappa=3, S=1)
        >>> obc.update(prior, [[-1.0], [2.0]], [0, 1]).m.tolist()
        [[-0.5], [1.5]]
        >>> X, key = [[-1.0], [2.0], [2.5], [3.0]], jax.random.key(0)
        >>> posterior = obc.update(prior, X, [0, 1, -1, -1], labelled=[True, True, False, False], key=key)
        >>> obc.predict(obc.optimal_classifier(posterior), [[0.0], [2.5]]).tolist()
        [0, 1]
        >>> candidates = obc.finite_model([obc.discrete_population(p=p) for p in ([[1, 0], [0, 1]], [[0, 1], [1, 0]])])
        >>> print(f"{obc.update(candidates, [0], [0], label_noise=0.1).weights[0]:.2f}")
        0.90
    """
    sampling = as_sampling(expect("model", model, Model), sampling)
    sample = sample_for(model, X, y, weights, observed, exposure, labelled).with_sampling(sampling)
    sample = with_recording(sample, label_noise)
    key = None if key is None else checks.random_key(key)
    pattern = pattern_of(sample, observed, weights)
    options = _as_chain_options(chains=chains, draws=draws)
    if sample.has_uncertain_labels:
        posterior = update_by_uncertain_labels(model, sample, key, pattern, _may_repeat(weights), **options)
    else:
        prior = _for_pattern(model, pattern, **options)
        posterior = _explained(_update(prior, sample, key), prior, sample)
    warn_of_poor_draws(posterior)
    return cast(M, posterior)


def log_evidence(
    model: Model,
    X: Data,
    y: Data,
    *,
    weights: Data = None,
    sampling: Sampling = "stratified",
    observed: Data = None,
    exposure: Data = None,
) -> Float[Array, ""]:
    """The log probability that a model gives to a sample.

    It is the log marginal likelihood of the points given their labels, log ∫ π(θ) prod_i f(x_i | y_i, θ) dθ, a scalar.
    It needs a prior that is proper in every class.

    Arguments are as in `update`. With ``sampling="random"`` it is that of the points and the labels together.

    Raises:
        ValueError: If the prior is improper.
        NotImplementedError: If the model has no evidence, as a blend and a posterior by Monte Carlo have none.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> print(f"{jax.numpy.exp(obc.log_evidence(model, [0, 1], [0, 1])):.2f}")  # 0.8 * 0.7
        0.56
    """
    sampling = checks.one_of("sampling", sampling, ("random", "stratified"))
    sample = sample_for(expect("model", model, Model), X, y, weights, observed, exposure).with_sampling(sampling)
    model = _for_pattern(model, pattern_of(sample, observed, weights))
    return _explained(_log_evidence(model, sample), model, sample)


def effective(model: Model) -> Population:
    """The population that a model predicts for a new point.

    This effective population, or predictive distribution, is the average of the model's populations. Where c is
    independent of the other parameters θ, its density is f(x | y) = ∫ f(x | y, θ) π(θ) dθ.

    Raises:
        ValueError: If the model is still improper. The message says what it needs.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> print(f"{obc.effective(model).p[0, 0]:.1f}")  # 8 / (8 + 2)
        0.8
    """
    population = _effective(expect("model", model, Model))
    checks.explained(population.c, model)
    return population


def draw_population(key: Array, model: Model) -> Population:
    """Draw one population at random from a model.

    Raises:
        ValueError: If the model is improper.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> obc.draw_population(jax.random.key(0), model).p.shape
        (2, 2)
    """
    population = _draw_population(checks.random_key(key), expect("model", model, Model))
    checks.explained(population.c, model)
    return population
