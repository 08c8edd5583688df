"""The Poisson-lognormal model (Knight, Ivanov and Dougherty, 2014), by Metropolis within Gibbs."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.types import static
from jaxobc.compiler import layout
from jaxobc.compiler.batching import varying_as
from jaxobc.models.counts.base import row_exposures
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.labels.sweeps import LabelSweep, admitted
from jaxobc.models.monte_carlo import CHAINS, DRAWS, as_chain_size, monte_carlo_model
from jaxobc.numerics import linalg
from jaxobc.numerics.chains import run_chains
from jaxobc.numerics.copies import on_copies
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.lognormal import Latent, proposal_noise, standard_draw
from jaxobc.numerics.random.noise import Bits, Normal, Uniform, fill, key_of, repeated
from jaxobc.populations.counts.base import Exposed
from jaxobc.populations.counts.lognormal import POINTS, PoissonLognormalPopulation, of_log_rates
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.protocols import Model, Population
from jaxobc.protocols.model import UNCERTAIN_LABELS, drawn_population

_POINTS_A_DRAW = 4  # each draw has its own, so their error averages out with that of the chains
_LABEL_THINNING = 4  # times the steps for each draw, if labels are drawn too
_NO_DERIVATIVE = (
    "A Metropolis step is not continuous in the prior or the data, so a derivative through the update of a "
    "Poisson-lognormal model would be wrong. Stop their gradient."
)


class PoissonLognormalModel(Exposed, Model):
    """A prior over Poisson-lognormal populations. Make one with `poisson_lognormal_model`.

    Attributes:
        log_rates: The belief about the mean and the covariance of the log rates.
    """

    log_rates: GaussianModel
    chains: int = static()
    draws: int = static()
    thinning: int = static()
    exposure: Array | None = None

    reads = ("observed", "exposure", UNCERTAIN_LABELS)

    @property
    def classes(self) -> int:
        return self.log_rates.classes

    @property
    def space(self) -> Space:
        return Counts(self.log_rates.features)

    def expected_c(self) -> Array:
        return self.log_rates.expected_c()

    def log_evidence(self, sample: Sample) -> Array:
        raise NotImplementedError("A Poisson-lognormal model has no evidence, since its update is by MCMC.")

    def declared_noise(self) -> Any:
        return {"log rates": self.log_rates.declared_noise(), "seed": Bits((2,))}

    def sample_from(self, noise: Any) -> PoissonLognormalPopulation:
        drawn = of_log_rates(self.log_rates.sample_from(noise["log rates"]), noise["seed"], POINTS)
        return dataclasses.replace(drawn, exposure=self.exposure)

    def update(self, sample: Sample, key: Array | None = None) -> Any:
        if key is None:
            raise ValueError("A Poisson-lognormal model is updated by MCMC, so it needs key=jax.random.key(0).")
        model, sample = no_derivative((self, sample), _NO_DERIVATIVE)
        sample = _one_row_a_copy(sample)
        init: Any = functools.partial(_first_log_rates, model, sample)
        sweep: Any = functools.partial(_sweep, model, sample)
        thinning = self.thinning
        if sample.has_uncertain_labels:
            thinning *= _LABEL_THINNING
            init = functools.partial(_first_with_labels, model, sample)
            sweep = functools.partial(_sweep_with_labels, model, sample, self.draws // 4 * thinning)
        members, traces = run_chains(key, init, sweep, chains=self.chains, draws=self.draws, thinning=thinning)
        return monte_carlo_model(members, self.chains, traces=traces)

    def for_pattern(self, observed: Any, **options: Any) -> Self:
        return dataclasses.replace(self, **options)

    def is_batch(self) -> bool:
        return self.log_rates.is_batch()

    def learns_c(self) -> bool:
        return self.log_rates.learns_c()

    def guard_boundary_gradient(self) -> Self:
        return dataclasses.replace(self, log_rates=self.log_rates.guard_boundary_gradient())

    def marginal(self, features: Array) -> Self:
        return dataclasses.replace(self, log_rates=self.log_rates.marginal(features))

    def hyperparameters(self) -> list[str]:
        return []

    def diagnose(self) -> None:
        self.log_rates.diagnose()

    def diagnose_sample(self, sample: Sample) -> None:
        weights = np.asarray(sample.weights)
        checks.require(
            (weights == np.floor(weights)).all() and weights.sum() <= len(weights),
            "A Poisson-lognormal model gives every row log rates of its own, so weights must be whole numbers whose "
            "sum is at most the number of rows. Repeat the rows instead.",
        )


def _one_row_a_copy(sample: Sample) -> Sample:
    """Each copy of a row has log rates of its own, so the weights are NaN unless they are whole numbers of rows."""
    weights = poison(sample.weights, (sample.weights == jnp.floor(sample.weights)).all())
    copies = on_copies(lambda rows: rows, dataclasses.replace(sample, weights=weights), len(weights))
    return dataclasses.replace(copies, weights=poison(copies.weights, ~jnp.isnan(weights.sum())))


def _first_log_rates(model: PoissonLognormalModel, sample: Sample, seed: Array) -> Array:
    """Those that the counts suggest, each moved by about its standard error so that the chains start apart."""
    log_rates = jnp.log((sample.X + 0.5) / row_exposures(model, sample)[:, None])
    if sample.observed is not None:
        log_rates = jnp.where(sample.observed, log_rates, model.log_rates.m[sample.y])
    z = fill({"start": Normal(sample.X.shape)}, seed, model.dtype)["start"]
    return varying_as(log_rates + z * jax.lax.rsqrt(sample.X + 0.5), (model, sample))


def _metropolis_step(
    log_rate: Array, mean: Array, whitener: Array, x: Array, exposure: Array, observed: Array | None, noise: Any
) -> Array:
    """One row's next log rates."""
    latent = Latent.of(x, exposure, observed, mean, whitener)
    origin = mean + latent.start
    return origin + latent.moved(log_rate - origin, standard_draw(noise["t"]), noise["accept"])


def _sweep(
    model: PoissonLognormalModel, sample: Sample, log_rates: Array, seed: Array, number: Array
) -> tuple[Array, PoissonLognormalPopulation, Array]:
    """A step of `run_chains`: draw a population given the rows' log rates, and then move those given it."""
    latent_sample = Sample(log_rates, sample.y, sample.weights, sample.classes, None, sample.sampling)
    return _finish_sweep(model, sample, model.log_rates.update(latent_sample), log_rates, seed, number)


def _finish_sweep(
    model: PoissonLognormalModel, sample: Sample, belief: GaussianModel, log_rates: Array, seed: Array, number: Array
) -> tuple[Array, PoissonLognormalPopulation, Array]:
    """The rest of a sweep, from the belief that the rows' log rates give."""
    count, side = sample.X.shape
    row_noise = repeated({"t": proposal_noise(side), "accept": Uniform()}, count)
    noise = fill(model.declared_noise() | {"rows": row_noise}, seed, model.dtype, number)

    posterior = dataclasses.replace(model, log_rates=belief)
    population = dataclasses.replace(posterior.sample_from(noise), points=_POINTS_A_DRAW)

    means = population.mean[sample.y]
    whiteners = linalg.inverse_lower(population.root)[sample.y]
    exposures = row_exposures(model, sample)
    by_row = log_rates, means, whiteners, sample.X, exposures, sample.observed, noise["rows"]
    with layout.repeated(count):  # of a sweep, only the search for each row's mode repays unrolling
        moved = jax.vmap(_metropolis_step)(*by_row)

    rows, columns = np.tril_indices(side)
    return moved, population, jnp.concatenate([population.mean, population.root[:, rows, columns]], -1).ravel()


def _log_rate_population(population: Any) -> GaussianPopulation:
    return GaussianPopulation(population.c, population.mean, Factor(population.root))


def _label_sweep(model: PoissonLognormalModel, sample: Sample, log_rates: Array, key: Array) -> LabelSweep:
    """Given their log rates, the rows are a Gaussian sample."""
    return LabelSweep.of(model.log_rates, dataclasses.replace(sample, X=log_rates, observed=None, exposure=None), key)


def _first_with_labels(model: PoissonLognormalModel, sample: Sample, seed: Array) -> tuple[Array, Population]:
    log_rates = _first_log_rates(model, sample, seed)
    informed: Any = _label_sweep(model, sample, log_rates, key_of(seed)).informed
    return log_rates, _log_rate_population(
        drawn_population(dataclasses.replace(model, log_rates=informed), key_of(~seed))
    )


def _sweep_with_labels(
    model: PoissonLognormalModel,
    sample: Sample,
    start: int,
    state: tuple[Array, Population],
    seed: Array,
    number: Array,
) -> tuple[tuple[Array, Population], PoissonLognormalPopulation, Array]:
    """The same step, which first draws the labels. Its state also holds the Gaussian population of the log rates.

    Args:
        start: The steps over which the rows without labels are admitted.
    """
    log_rates, gaussian = state
    keys = jax.random.split(jax.random.fold_in(key_of(seed), number), 3)
    sweep = _label_sweep(model, sample, log_rates, keys[0])
    counts = sweep.labels(gaussian, keys[1], number > 0)
    counts = sweep.exchanged(counts, keys[2])
    shares = admitted(sample, seed, number.astype(counts.dtype) / start)
    belief = sweep.posterior(counts * shares[None], gaussian, keys[0])
    completed = sample.with_labels(sweep.completed(counts).y, sample.weights)
    log_rates, population, trace = _finish_sweep(model, completed, belief, log_rates, seed, number)
    return (log_rates, _log_rate_population(population)), population, trace


def poisson_lognormal_model(
    log_rates: GaussianModel, *, chains: int = CHAINS, draws: int = DRAWS, thinning: int = 8
) -> PoissonLognormalModel:
    """A prior for up to about ten correlated counts.

    The counts are Poisson, with log rates that are Gaussian and drawn anew for each point (Knight, Ivanov and
    Dougherty, 2014). `update` needs a key. Its chains draw a mean and a covariance given the rows' log rates, and then
    move those by a Metropolis step. The posterior is ``chains * draws`` populations, with `r_hat` and
    `effective_draws`, and has no derivative. The prior itself has no evidence and no effective population.

    A prediction costs a Newton search for each draw and class. An MSE scores the OBC under every draw, so its cost
    grows as the square of their number: give it ``samples=64``.

    Args:
        log_rates: A `gaussian_model` of the log rates at exposure 1. It holds the class probabilities too.
        chains: How many Markov chains run side by side.
        draws: How many populations each keeps, after a warm-up half as long.
        thinning: The steps between those. Small counts mix slowly, and need more.

    Raises:
        ValueError: If `log_rates` is not from `gaussian_model`.

    Examples:
        >>> log_rates = obc.gaussian_model(nu=1, m=[[1, 1], [2, 1]], dof=5, mean_covariance=0.3)
        >>> obc.poisson_lognormal_model(log_rates).classes
        2
    """
    if not isinstance(expect("log_rates", log_rates, Model), GaussianModel):
        raise ValueError(f"log_rates must come from gaussian_model, not be a {type(log_rates).__name__}.")
    chains = as_chain_size("chains", chains)
    draws = as_chain_size("draws", draws)
    thinning = checks.whole_number("thinning", thinning, 1, 2**10)
    return PoissonLognormalModel(log_rates, chains, draws, thinning)
