"""What the search for a prior asks of a Dirichlet or a normal-inverse-Wishart model."""

import abc
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Model
from jaxobc.base.samples import Sample
from jaxobc.base.types import pytree, static
from jaxobc.models.discrete import DiscreteModel
from jaxobc.models.discrete import information as dirichlet
from jaxobc.models.gaussian import information as wishart
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense

_LEAST_SHARE = 1e-3  # of beta is spread evenly, or REMLP would send that of an unseen bin to 0
_NUDGE = 0.01


@pytree
class Family(abc.ABC):
    """A model, seen through its features. Results have an entry for each class, or one if the classes share it."""

    model: Any
    levels: tuple[int, ...] = static()

    @abc.abstractmethod
    def with_strength_of(self, start: Any, learns: bool) -> Self:
        """With the weight of another model's belief; and, unless rows decide it, with its scale."""

    @abc.abstractmethod
    def nudged(self) -> Model:
        """Moved off any symmetry, at which what a regulator explains would have no slope."""

    @abc.abstractmethod
    def entropies(self, start: Any) -> tuple[Array, Array]:
        """That of the prior, and the expected one of a point."""

    @abc.abstractmethod
    def expected_logs(self, x: Array) -> Array:
        """E[log f(x | y)] of one point."""

    @abc.abstractmethod
    def explained(self, target: int, regulators: tuple[int, ...]) -> Array:
        """The share of a feature's uncertainty that some others remove."""

    @abc.abstractmethod
    def chance_of_effect(self, source: int, target: int, given: tuple[int, ...], rises: bool) -> Array:
        """The probability that one feature raises another, or lowers it."""

    def probability(self, event: Mapping[int, int], given: Mapping[int, int]) -> Array:
        raise ValueError("it needs a discrete model")

    def frozen(self, learns: bool) -> list[str]:
        return ["c" if self.model.alpha is None else "alpha"]

    def check_rows(self, rows: Sample) -> None:
        counts = np.asarray(rows.class_weights() > 0).sum(1)
        checks.require(counts > 0, lambda y: f"cost='remlp' needs rows of every class, but class {y} has none.")


@pytree
class Dirichlet(Family):
    @property
    def _cube(self) -> Array:
        return self.model.beta.reshape(-1, *self.levels)

    def _with(self, beta: Array) -> Any:
        return dataclasses.replace(self.model, beta=beta)

    def with_strength_of(self, start: Any, learns: bool) -> Self:
        shares = (1 - _LEAST_SHARE) * self.model.beta / self.model.beta.sum(1, keepdims=True)
        beta = start.beta.sum(1, keepdims=True) * (shares + _LEAST_SHARE / shares.shape[1])
        return dataclasses.replace(self, model=self._with(beta))

    def nudged(self) -> Model:
        return self._with(
            self.model.beta * np.exp(_NUDGE * np.random.default_rng(0).normal(size=self.model.beta.shape))
        )

    def entropies(self, start: Any) -> tuple[Array, Array]:
        return dirichlet.prior_entropy(self.model.beta), dirichlet.data_entropy(self.model.beta)

    def expected_logs(self, x: Array) -> Array:
        return dirichlet.expected_logs(self.model.beta)[:, x]

    def explained(self, target: int, regulators: tuple[int, ...]) -> Array:
        both, own = (dirichlet.joint_entropy(self._cube, each) for each in ((target, *regulators), regulators))
        return 1 - (both - own) / math.log(self.levels[target])

    def chance_of_effect(self, source: int, target: int, given: tuple[int, ...], rises: bool) -> Array:
        if given:
            raise ValueError("given= needs a Gaussian model. For bins, use knowledge.probability")
        return self.probability({target: (self.levels[target] - 1) * rises}, {source: self.levels[source] - 1})

    def probability(self, event: Mapping[int, int], given: Mapping[int, int]) -> Array:
        def total(states: Mapping[int, int]) -> Array:
            for feature, level in states.items():
                checks.whole_number(f"the level of feature {feature}", level, 0, self.levels[feature] - 1)
            chosen = self._cube[(slice(None), *(states.get(i, slice(None)) for i in range(len(self.levels))))]
            return chosen.reshape(len(chosen), -1).sum(1)

        return total({**given, **event}) / total(given)


@pytree
class NormalWishart(Family):
    @property
    def _belief(self) -> tuple[Array, Array]:
        return self.model.S.reshape(-1, *self.model.S.shape[-2:]), self.model.kappa.reshape(-1)

    def _with(self, S: Array) -> Any:
        return dataclasses.replace(self.model, S=S.reshape(self.model.S.shape))

    def _rescaled(self, squares: Array) -> Array:
        return self._belief[0] * linalg.outer(jnp.sqrt(squares), jnp.sqrt(squares))

    def with_strength_of(self, start: Any, learns: bool) -> Self:
        S = self._belief[0]
        ratios = linalg.diagonal(start.S.reshape(S.shape)) / linalg.diagonal(S)
        return self if learns else dataclasses.replace(self, model=self._with(self._rescaled(ratios)))

    def nudged(self) -> Model:
        S = self._belief[0]
        along = jnp.sqrt(linalg.diagonal(S))
        return self._with(S + _NUDGE * linalg.outer(along, along))

    def entropies(self, start: Any) -> tuple[Array, Array]:
        """At the start's diagonal of the inverse of S. At a fixed diagonal of S they would grow without bound."""
        S, kappa = self._belief
        own, wanted = (linalg.diagonal(dense.inverse(each)) for each in (S, start.S.reshape(S.shape)))
        S = self._rescaled(own / wanted)
        return wishart.prior_entropy(S, kappa, self.model.nu[: len(S)]), wishart.data_entropy(S, kappa)

    def expected_logs(self, x: Array) -> Array:
        return wishart.expected_log_densities(*self._belief, self.model.nu, self.model.m, x)

    def explained(self, target: int, regulators: tuple[int, ...]) -> Array:
        given, alone = (wishart.conditional_entropy(*self._belief, target, each) for each in (regulators, ()))
        return -jnp.expm1(2 * (given - alone))

    def chance_of_effect(self, source: int, target: int, given: tuple[int, ...], rises: bool) -> Array:
        chance = wishart.chance_positive(*self._belief, (source, target), given)
        return chance if rises else 1 - chance

    def frozen(self, learns: bool) -> list[str]:
        return [*super().frozen(learns), "nu", "kappa", *["m"] * (not learns)]

    def check_rows(self, rows: Sample) -> None:
        super().check_rows(rows)
        X, y, used = jax.device_get((rows.X, rows.y, rows.weights > 0))
        centred = [X[used & (y == label)] - X[used & (y == label)].mean(0) for label in range(rows.classes)]
        ranks = [*map(np.linalg.matrix_rank, [np.concatenate(centred)] if self.model.shared else centred)]
        checks.require(
            min(ranks) == X.shape[1],
            f"cost='remlp' needs rows that spread in all {X.shape[1]} features, but they span only {min(ranks)} "
            "dimensions. Give more rows, or use cost='entropy'.",
        )


def family_of(model: Model, levels: Any) -> Family:
    """The checked family of a starting model."""
    if type(model) is GaussianModel and model.covariance == "general":
        if levels is not None:
            raise ValueError("levels is for a discrete model, whose bins are the joint states of its features.")
        return NormalWishart(model, (0,) * model.features)
    if not isinstance(model, DiscreteModel):
        raise ValueError("start must be a discrete_model, or a gaussian_model with a general covariance and a whole S.")
    bins = model.beta.shape[1]
    levels = (2,) * (bins.bit_length() - 1) if levels is None else np.atleast_1d(levels).tolist()
    levels = tuple(checks.whole_number("levels", count, 2, bins) for count in levels)
    if math.prod(levels) != bins:
        raise ValueError(
            f"Features with levels={levels} have {math.prod(levels)} joint states, but start has {bins} bins."
        )
    return Dirichlet(model, levels)
