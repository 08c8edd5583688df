"""A posterior held as draws, from Markov chains or importance sampling, with how far to trust them."""

import dataclasses
import warnings
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.functions import callers_level
from jaxobc.base.poison import is_unmarked, poison
from jaxobc.base.samples import Sample
from jaxobc.base.types import static
from jaxobc.models.finite import FiniteModel
from jaxobc.models.mixture import MixtureModel
from jaxobc.models.weighted import WeightedModel, effective_number
from jaxobc.numerics.chains import mixing
from jaxobc.populations.members import count_of, member_of
from jaxobc.protocols import Model, Population

CHAINS = 8
DRAWS = 64  # kept of each chain
FEWEST_DRAWS = 4  # of a chain, for a split R-hat
MOST_R_HAT = 1.05
LEAST_EFFECTIVE_DRAWS = 100
_FEWEST_BATCHES = 8
_MOST_BATCHES = 16


class MonteCarloWarning(UserWarning):
    """A warning that a posterior's draws are too poor to trust.

    It comes when their `r_hat` is above 1.05, or their `effective_draws` under 100. Take more draws.
    """


class MonteCarloModel(WeightedModel):
    """A posterior by Monte Carlo: equally long independent `chains` of draws. A further update reweighs them.

    Attributes:
        r_hat: The largest split R-hat of the sampled quantities, which is near 1 once the chains agree. None for
            importance sampling.
        effective_draws: How many independent draws they are worth.
    """

    r_hat: Array | None
    effective_draws: Array
    chains: int = static()

    @property
    def batches(self) -> int:
        """How many equal runs of the draws give, by the spread of their results, a standard error.

        They are the chains, if there are 8 to 16: fewer would leave that spread in doubt, and more are each too short.
        """
        if self.r_hat is None or _FEWEST_BATCHES <= self.chains <= _MOST_BATCHES:
            return self.chains
        return min(_MOST_BATCHES, self.log_weights.shape[-1] // 2)

    def update(self, sample: Sample, key: Array | None = None) -> Self:
        posterior = super().update(sample, key)
        kept = jax.lax.stop_gradient(posterior.effective_members / self.effective_members)
        return dataclasses.replace(posterior, effective_draws=self.effective_draws * kept)

    def log_evidence(self, sample: Sample) -> Array:
        raise NotImplementedError("A posterior by Monte Carlo has no evidence. Use that of a model with exact updates.")

    def hyperparameters(self) -> list[str]:
        return []

    def keeps_its_form(self, sample: Sample) -> bool:
        return False

    def chain_at(self, index: Array) -> Model:
        return self.run_at(index, self.batches)

    def run_at(self, index: Array, runs: int) -> Model:
        """The model of one of so many equal runs of consecutive draws."""
        length = count_of(self.members) // runs
        rows = index * length + jnp.arange(length, dtype=index.dtype)
        kind = FiniteModel if isinstance(self, FiniteModel) else MixtureModel
        return kind(member_of(self.members, rows), self.log_weights[rows])


class DrawnPopulations(MonteCarloModel, FiniteModel):
    """Each draw is a population."""


class DrawnModels(MonteCarloModel, MixtureModel):
    """Each draw is a model, such as the conjugate posterior of one completion of the data."""


def monte_carlo_model(
    members: Any, chains: int, *, traces: Array | None = None, log_weights: Array | None = None
) -> MonteCarloModel:
    """The posterior whose draws are a stack of populations or models, chain after chain.

    Args:
        traces: Quantities of each draw of Markov chains, (chains, draws, quantities), with at least 4 draws.
        log_weights: Those of importance sampling, up to a constant.
    """
    logs = jnp.zeros(count_of(members), checks.float_dtype(members)) if log_weights is None else log_weights
    logs = jax.nn.log_softmax(poison(logs, is_unmarked(traces)))
    r_hat = None
    effective_draws = effective_number(jnp.exp(jax.lax.stop_gradient(logs)))
    if traces is not None:
        r_hat, independent = mixing(traces)
        effective_draws *= independent / len(logs)
    kind = DrawnPopulations if isinstance(members, Population) else DrawnModels
    return kind(members, logs, r_hat, effective_draws, chains)


def as_chain_size(name: str, value: int) -> int:
    """The checked argument "chains" or "draws"."""
    return checks.whole_number(name, value, 2 if name == "chains" else FEWEST_DRAWS, 2**20)


def drawn_parts(model: Any) -> list[MonteCarloModel]:
    """The posteriors by Monte Carlo within a model. Those in a stack of members are stacks too."""
    parts = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, MonteCarloModel))
    return [part for part in parts if isinstance(part, MonteCarloModel)]


def warn_of_poor_draws(model: Model) -> None:
    """Warn if any posterior by Monte Carlo within a concrete model has mixed poorly, or is worth few draws."""
    for part in () if checks.is_traced(model) else drawn_parts(model):
        r_hat = 1.0 if part.r_hat is None else float(part.r_hat.max())
        effective_draws = float(part.effective_draws.min())
        if r_hat > MOST_R_HAT or effective_draws < LEAST_EFFECTIVE_DRAWS:
            mixed = "" if part.r_hat is None else f", and their R-hat is {r_hat:.3g} (at most {MOST_R_HAT} is good)"
            warnings.warn(
                f"The posterior's draws are worth {effective_draws:.3g} independent ones (at least "
                f"{LEAST_EFFECTIVE_DRAWS} is good){mixed}. Its results and their standard errors may be wrong. "
                "Take more draws.",
                MonteCarloWarning,
                stacklevel=callers_level(),
            )


def require_exact_updates(what: str, model: Model) -> None:
    if drawn_parts(model):
        raise NotImplementedError(
            f"{what} needs exact updates, but this posterior is a set of draws, which further points would only "
            "reweigh. Plan with a model whose update is exact."
        )
