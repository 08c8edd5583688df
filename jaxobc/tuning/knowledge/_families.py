"""What the search for a prior asks of a Dirichlet or a normal-inverse-Wishart model."""

import abc
import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.samples import Sample
from jaxobc.base.types import pytree, static
from jaxobc.models.discrete import DiscreteModel
from jaxobc.models.discrete import information as dirichlet
from jaxobc.models.gaussian import information as wishart
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense
from jaxobc.protocols import Model
from jaxobc.tuning.knowledge._statements import Statement

_LEAST_SHARE = 1e-3  # of beta is spread evenly, or REMLP would send that of an unseen bin to 0
_PERTURBATION = 0.01


@pytree
class PriorFamily(abc.ABC):
    """A model, seen through its features. Results have an entry for each class, or one if the classes share it."""

    model: Any
    levels: tuple[int, ...] = static()

    @abc.abstractmethod
    def with_strength_of(self, start: Any, fits_rows: bool) -> Self:
        """Rescaled to the start's sums of beta; or, unless rows decide it, to the start's diagonal of S."""

    @abc.abstractmethod
    def perturbed(self) -> Model:
        """The model moved slightly. At a symmetric one, the share that a regulator explains has a gradient of 0."""

    @abc.abstractmethod
    def entropies(self, start: Any) -> tuple[Array, Array]:
        """The entropy of the prior, and the expected entropy of a point."""

    @abc.abstractmethod
    def expected_logs(self, x: Array) -> Array:
        """E[log f(x | y)] of one point."""

    @abc.abstractmethod
    def encoded(self, statement: Statement) -> tuple[Any, ...]:
        """A statement with indices, as the arguments of `explained` or `chance`. All of a kind have one shape."""

    @abc.abstractmethod
    def explained(self, *encoded: Any) -> Array:
        """The share of a feature's uncertainty that some others remove."""

    @abc.abstractmethod
    def chance(self, *encoded: Any) -> Array:
        """The probability that any other statement bounds."""

    @property
    def is_shared(self) -> bool:
        return getattr(self.model, "shared", False)

    def frozen(self, fits_rows: bool) -> list[str]:
        return ["c" if self.model.alpha is None else "alpha"]

    def check_rows(self, rows: Sample) -> None:
        counts = np.asarray(rows.class_weights() > 0).sum(1)
        checks.require(counts > 0, lambda y: f"cost='remlp' needs rows of every class, but class {y} has none.")


@pytree
class DirichletFamily(PriorFamily):
    def _with(self, beta: Array) -> Any:
        return dataclasses.replace(self.model, beta=beta)

    def with_strength_of(self, start: Any, fits_rows: bool) -> Self:
        shares = (1 - _LEAST_SHARE) * self.model.beta / self.model.beta.sum(1, keepdims=True)
        beta = start.beta.sum(1, keepdims=True) * (shares + _LEAST_SHARE / shares.shape[1])
        return dataclasses.replace(self, model=self._with(beta))

    def perturbed(self) -> Model:
        noise = np.random.default_rng(0).normal(size=self.model.beta.shape)
        return self._with(self.model.beta * np.exp(_PERTURBATION * noise))

    def entropies(self, start: Any) -> tuple[Array, Array]:
        return dirichlet.prior_entropy(self.model.beta), dirichlet.data_entropy(self.model.beta)

    def expected_logs(self, x: Array) -> Array:
        return dirichlet.expected_logs(self.model.beta)[:, x]

    def encoded(self, statement: Statement) -> tuple[Any, ...]:
        features = list(statement.features)
        subjects = statement.subjects
        table = np.indices(self.levels).reshape(len(self.levels), -1)[features]
        levels = np.take(self.levels, features)
        if statement.kind == "regulate":
            both, given = (np.ravel_multi_index(table[first:], levels[first:]) for first in (0, 1))
            return both, given, math.log(levels[0])
        states = statement.states
        if statement.kind != "probability":
            checks.require(len(features) == 2, "given= needs a Gaussian model. For bins, use knowledge.probability")
            table = table[::-1]
            levels = levels[::-1]
            subjects = 1
            states = (levels[0] - 1) * (statement.kind == "activates"), levels[1] - 1
        checks.require(states < levels, lambda i: f"feature {features[i]} has only the levels 0 to {levels[i] - 1}")
        holds = table == np.array(states)[:, None]
        return holds.all(0), holds[subjects:].all(0)

    def explained(self, *encoded: Any) -> Array:
        both, given, most = encoded
        beta = self.model.beta
        return 1 - (dirichlet.merged_entropy(beta, both) - dirichlet.merged_entropy(beta, given)) / most

    def chance(self, *encoded: Any) -> Array:
        event, given = (jnp.where(bins[None], self.model.beta, 0).sum(1) for bins in encoded)
        return event / given


@pytree
class NormalWishartFamily(PriorFamily):
    @property
    def _belief(self) -> tuple[Array, Array]:
        return self.model.S.reshape(-1, *self.model.S.shape[-2:]), self.model.kappa.reshape(-1)

    def _with(self, S: Array) -> Any:
        return dataclasses.replace(self.model, S=S.reshape(self.model.S.shape))

    def _rescaled(self, squares: Array) -> Array:
        return self._belief[0] * linalg.outer(jnp.sqrt(squares), jnp.sqrt(squares))

    def with_strength_of(self, start: Any, fits_rows: bool) -> Self:
        S = self._belief[0]
        ratios = linalg.diagonal(start.S.reshape(S.shape)) / linalg.diagonal(S)
        return self if fits_rows else dataclasses.replace(self, model=self._with(self._rescaled(ratios)))

    def perturbed(self) -> Model:
        S = self._belief[0]
        scales = jnp.sqrt(linalg.diagonal(S))
        return self._with(S + _PERTURBATION * linalg.outer(scales, scales))

    def entropies(self, start: Any) -> tuple[Array, Array]:
        """At the start's diagonal of the inverse of S. At a fixed diagonal of S they would grow without bound."""
        S, kappa = self._belief
        own, wanted = (linalg.diagonal(dense.inverse(each)) for each in (S, start.S.reshape(S.shape)))
        S = self._rescaled(own / wanted)
        return wishart.prior_entropy(S, kappa, self.model.nu[: len(S)]), wishart.data_entropy(S, kappa)

    def expected_logs(self, x: Array) -> Array:
        return wishart.expected_log_densities(*self._belief, self.model.nu, self.model.m, x)

    def encoded(self, statement: Statement) -> tuple[Any, ...]:
        checks.require(statement.kind != "probability", "it needs a discrete model")
        subjects = statement.features[: statement.subjects]
        given = statement.features[statement.subjects :]
        rest = [i for i in range(len(self.levels)) if i not in statement.features]
        return np.array([*given, *subjects, *rest]), len(given), statement.kind == "activates"

    def explained(self, *encoded: Any) -> Array:
        order, given, _ = encoded
        alone = wishart.conditional_entropy(*self._belief, jnp.roll(order, -given), jnp.zeros_like(given))
        return -jnp.expm1(2 * (wishart.conditional_entropy(*self._belief, order, given) - alone))

    def chance(self, *encoded: Any) -> Array:
        order, given, activates = encoded
        positive = wishart.chance_positive(*self._belief, order, given)
        return jnp.where(activates, positive, 1 - positive)

    def frozen(self, fits_rows: bool) -> list[str]:
        return [*super().frozen(fits_rows), "nu", "kappa", *["m"] * (not fits_rows)]

    def check_rows(self, rows: Sample) -> None:
        super().check_rows(rows)
        X, y, used = jax.device_get((rows.X, rows.y, rows.weights > 0))
        centred = [X[used & (y == label)] - X[used & (y == label)].mean(0) for label in range(rows.classes)]
        ranks = [*map(np.linalg.matrix_rank, [np.concatenate(centred)] if self.is_shared else centred)]
        checks.require(
            min(ranks) == X.shape[1],
            f"cost='remlp' needs rows that spread in all {X.shape[1]} features, but they span only {min(ranks)} "
            "dimensions. Give more rows, or use cost='entropy'.",
        )


def family_of(model: Model, levels: Any) -> PriorFamily:
    """The checked family of a starting model."""
    if type(model) is GaussianModel and model.covariance == "general":
        if levels is not None:
            raise ValueError("levels is for a discrete model, whose bins are the joint states of its features.")
        return NormalWishartFamily(model, (0,) * model.features)
    if not isinstance(model, DiscreteModel):
        raise ValueError("start must be a discrete_model, or a gaussian_model with a general covariance and a whole S.")
    bins = model.beta.shape[1]
    levels = (2,) * (bins.bit_length() - 1) if levels is None else np.atleast_1d(levels).tolist()
    levels = tuple(checks.whole_number("levels", count, 2, bins) for count in levels)
    if math.prod(levels) != bins:
        raise ValueError(
            f"Features with levels={levels} have {math.prod(levels)} joint states, but start has {bins} bins."
        )
    return DirichletFamily(model, levels)
