"""A weighted finite set of populations as a model."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison, poison_all
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data
from jaxobc.compiler.batching import each_of
from jaxobc.models.weighted import WeightedModel, as_log_weights
from jaxobc.numerics.derivatives import undefined_slope
from jaxobc.numerics.linalg.factors import of_class
from jaxobc.numerics.random.noise import Uniform
from jaxobc.numerics.special import masked_log
from jaxobc.numerics.sums import sum_over_sample
from jaxobc.populations.exposed import for_row
from jaxobc.populations.members import as_members, as_stack, for_each, have_rows, member_of, sharing_rows
from jaxobc.populations.mixture import mixture
from jaxobc.protocols import Population
from jaxobc.protocols.model import SAMPLING_IS_NEEDED


def _own_log_density(member: Population, x: Array, y: Array, observed: Array | None, exposure: Array | None) -> Array:
    return of_class(for_row(member, exposure).log_density(x, observed), y)


class FiniteModel(WeightedModel):
    """A prior or posterior over a finite set of populations. Make one with `finite_model`."""

    def log_likelihoods(self, sample: Sample) -> Array:
        """Each row's weighted log likelihood under each member, (M, n); minus infinity where it is impossible."""
        labels_count = sample.sampling == "random"

        def of_member(member: Population) -> Array:
            of_row = functools.partial(_own_log_density, member)
            logs = each_of(of_row, sample.X, sample.y, sample.observed, sample.exposure)
            logs = logs + masked_log(member.c)[sample.y] if labels_count else logs
            possible = logs > -jnp.inf
            # A log weight of minus infinity cannot carry the derivative in the probability that ruled the member out.
            table = member.bin_table()
            chances = (member.c[sample.y] if labels_count else 1) * (1 if table is None else table[sample.y, sample.X])
            chances = jnp.broadcast_to(jnp.asarray(chances, logs.dtype), logs.shape)
            guard = 0 * undefined_slope(chances, (chances == 0) & (sample.weights != 0))
            weighted = guard + sample.weights * jnp.where(possible, logs, 0)
            return weighted - jnp.where(possible | (sample.weights == 0), 0, jnp.inf)

        return for_each(self.members, of_member)

    def _relative_log_likelihoods(self, sample: Sample) -> tuple[Array, Array]:
        """Each member's log likelihood, less a common term that would round their differences away; and that term."""

        def of_rows(rows: Sample) -> tuple[Array, Array]:
            logs = self.log_likelihoods(rows)
            common = jax.lax.stop_gradient(logs.max(0, keepdims=True))
            return (logs - common).sum(1), common.sum()

        return sum_over_sample(of_rows, sample, self.row_width)

    @property
    def row_width(self) -> int:
        """The numbers held while one row is weighed."""
        return 4 * self.members.c.size * math.prod(self.space.shape)

    def has_one_c(self) -> Array:
        return (self.members.c == self.members.c[:1]).all()

    def update(self, sample: Sample, key: Array | None = None) -> Self:
        logs, _ = self._relative_log_likelihoods(sample)
        return dataclasses.replace(self, log_weights=self.reweighed(logs, sample))

    def log_evidence(self, sample: Sample) -> Array:
        if have_rows(self.members):
            raise NotImplementedError(
                "Conditional populations have no density of x, so a model of them has no evidence. Compare models by "
                "their predict_log_proba on rows that they have not seen."
            )
        logs, common = self._relative_log_likelihoods(sample)
        return common + self.log_average(logs)

    def effective(self) -> Population:
        return mixture(self.members, self.weights)

    def declared_noise(self) -> Any:
        return {"member": Uniform()}

    def sample_from(self, noise: Any) -> Population:
        index, ok = self.drawn_index(noise["member"])
        return poison_all(member_of(self.members, index), ok)

    def is_ruled_out(self, sample: Sample) -> Array:
        def of_rows(rows: Sample) -> Array:
            logs = self.log_likelihoods(rows)
            return jnp.isneginf(logs).sum(1, dtype=logs.dtype)

        self, sample = jax.lax.stop_gradient((self, sample))
        impossible = sum_over_sample(of_rows, sample, self.row_width)
        return ((impossible > 0) | jnp.isneginf(self.log_weights)).all()

    def diagnose_sample(self, sample: Sample) -> None:
        self.diagnose()
        logs = np.asarray(self.log_likelihoods(sample)) + np.asarray(self.log_weights)[:, None]
        checks.require(
            np.isfinite(logs).cumprod(1).any(0),
            lambda row: (
                f"No member of the finite model could have produced the sample: row {row} rules out the last "
                "of them. Add members, or check the data."
            ),
        )
        checks.require(self.can_weigh(sample), SAMPLING_IS_NEEDED)

    def member_weights(self) -> Array:
        return self.weights

    def member_at(self, index: Array) -> Population:
        return member_of(self.members, index)


def finite_model(populations: Population | Sequence[Population], weights: Data = None) -> FiniteModel:
    """A model in which one of several given populations is true.

    It suits a small uncertainty class, or an ensemble. It takes the set for exact, so give a sampler's draws to
    `drawn_model`, which counts their noise. If the members differ in their class probabilities, `update` needs
    ``sampling=``. Its `weights` follow the data, and `effective_members` says how many members still count.
    Outside ``jit``, the MSE, RMS and interval give a `CollapseWarning` when that is under 10 and under 1 + M / 20.

    Args:
        populations: A list of populations of one kind and shape, or a stack of them from ``jax.vmap``.
        weights: Their relative probabilities, (M,). Equal by default.

    Raises:
        ValueError: If the populations differ in kind or shape, or are conditional ones of different rows.

    Examples:
        >>> make = lambda gap: obc.gaussian_population(mean=[[0.0], [gap]], cov=1.0)
        >>> model = obc.finite_model([make(-3.0), make(3.0)])
        >>> obc.update(model, [[2.5]], [1]).weights.round(3).tolist()
        [0.0, 1.0]
    """
    members, ok = sharing_rows(as_stack(as_members("populations", populations, Population)))
    model = FiniteModel(members, poison(as_log_weights(weights, members), ok))
    return checks.explained(model, model)
