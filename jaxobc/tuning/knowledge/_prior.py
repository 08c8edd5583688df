"""The prior of least cost among those of one strength that agree with some statements."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.frames import column_names, require_same_columns
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data, map_floats, pytree, static
from jaxobc.compiler.batching import each_of
from jaxobc.compiler.calls import jit
from jaxobc.models.operations import M, sample_for
from jaxobc.protocols import Model
from jaxobc.tuning.knowledge._families import PriorFamily, family_of
from jaxobc.tuning.knowledge._statements import Statement
from jaxobc.tuning.loop import tune
from jaxobc.tuning.protocols import Objective

Cost = Literal["entropy", "mdip", "remlp"]

_PENALTIES = np.minimum(100 * 3.0 ** np.arange(16), 1e6)
_FEASIBILITY = 1e-7  # the shortfall that is left in a statement that must hold
_CONTRADICTION = 1e-4  # the least shortfall that no prior removes


@pytree
class Lagrangian(Objective):
    """The cost plus each shortfall times its weight, with that hinge smoothed about the present multipliers.

    Repeating `tune` and the update of the multipliers reaches the hinge's own minimum: the method of multipliers.

    Attributes:
        encoded: The statements, stacked under the quantity that they bound, so that many compile as fast as one.
        bounds: Each one's least and greatest value.
        weights: For each statement, bound and class; 0 where it does not apply.
        cost_weight: The cost's own weight, which is 0 in the search for any prior that agrees.
    """

    start: PriorFamily
    rows: Sample | None
    encoded: dict[str, tuple[Array, ...]]
    bounds: Array
    weights: Array
    multipliers: Array
    penalty: Array
    cost_weight: Array
    cost: Cost = static()

    def family(self, model: Model) -> PriorFamily:
        return dataclasses.replace(self.start, model=model).with_strength_of(self.start.model, self.cost == "remlp")

    def shortfalls(self, model: Model) -> Array:
        """Positive where a bound is broken, as (statement, bound, class)."""
        family = self.family(model)
        values = [each_of(getattr(family, quantity), *each) for quantity, each in sorted(self.encoded.items())]
        value = jnp.concatenate(values) if values else jnp.zeros((0, 1), model.dtype)
        return jnp.stack([self.bounds[:, :1] - value, value - self.bounds[:, 1:]], 1)

    def updated_multipliers(self, shortfalls: Array) -> Array:
        return jnp.clip(self.multipliers + self.penalty * shortfalls, 0, self.weights)

    def _cost(self, family: PriorFamily) -> Array:
        if self.rows is not None:
            weights = self.rows.class_weights()
            logs = jax.vmap(family.expected_logs, out_axes=1)(self.rows.X)
            return -((weights * logs).sum(1) / weights.sum(1)).sum()
        prior, data = family.entropies(self.start.model)
        return (data - prior if self.cost == "mdip" else -prior).sum()

    def value(self, model: Model, key: Array | None) -> Array:
        shortfalls = self.shortfalls(model)
        new = jax.lax.stop_gradient(self.updated_multipliers(shortfalls))  # they maximise the sum below
        hinges = new * shortfalls - (new - self.multipliers) ** 2 / (2 * self.penalty)
        return self.cost_weight * self._cost(self.family(model)) + hinges.sum()


@jit()
def _updated_multipliers(problem: Lagrangian, model: Model) -> Array:
    return problem.updated_multipliers(problem.shortfalls(model))


def _minimised(problem: Lagrangian, model: Model) -> tuple[Model, Array]:
    frozen = problem.start.frozen(problem.cost == "remlp")
    model = tune(model, problem, freeze=frozen, steps=500, tolerance=1e-6, progress=False).model
    return model, _updated_multipliers(problem, model)


def _check_consistent(problem: Lagrangian, statements: list[Statement]) -> None:
    """Where the sum of the squared shortfalls is least, those that are left belong to a contradiction."""
    strict = jnp.where(problem.weights > 0, np.inf, problem.weights)
    search = dataclasses.replace(
        problem, weights=strict, cost_weight=0 * problem.cost_weight, penalty=100 * problem.penalty
    )
    _, multipliers = _minimised(search, problem.start.perturbed())
    broken: Any = np.asarray(multipliers / search.penalty > _CONTRADICTION).any(1)
    if broken.any():
        y = int(broken.any(0).argmax())
        own = broken.any(1) if problem.start.is_shared else broken[:, y]
        texts = [each.text for each, is_broken in zip(statements, own, strict=True) if is_broken]
        lead = (
            "These statements contradict each other" if len(texts) > 1 else "No prior of this strength agrees with this"
        )
        raise ValueError(f"{lead}, in class {y}: {'; '.join(texts)}. Drop or weaken one.")


def _solved(problem: Lagrangian) -> Model:
    model = problem.start.perturbed()
    for penalty in _PENALTIES:
        problem = dataclasses.replace(problem, penalty=jnp.asarray(penalty))
        model, multipliers = _minimised(problem, model)
        if abs(multipliers - problem.multipliers).max(initial=0) < _FEASIBILITY * penalty:
            return problem.family(model).model
        problem = dataclasses.replace(problem, multipliers=multipliers)
    raise ValueError(
        "The statements leave almost no prior that agrees with them all. Weaken some, or give them weights."
    )


def _quantity(statement: Statement) -> str:
    return "explained" if statement.kind == "regulate" else "chance"


def _names(features: Sequence[Any] | None, family: PriorFamily) -> Sequence[Any]:
    side = len(family.levels)
    names = range(side) if features is None else [*features]
    if isinstance(features, str | set | frozenset) or not len(names) == len(set(names)) == side:
        raise ValueError(f"features must be {side} distinct names, one for each feature of start, in their order.")
    return names


def _indexed(statements: Sequence[Statement], family: PriorFamily, names: Sequence[Any]) -> list[Statement]:
    """Checked, and in order of their quantity."""
    if not (isinstance(statements, Sequence) and all(isinstance(each, Statement) for each in statements)):
        raise ValueError("statements must be a list, made by calls such as obc.knowledge.activates(0, 1).")

    def checked(statement: Statement) -> Statement:
        try:
            statement = statement.indexed(names, family.model.classes)
            family.encoded(statement)
            if family.is_shared and len(set(statement.classes or ())) < family.model.classes:
                raise ValueError("the classes share one covariance, so it must be of them all")
        except ValueError as error:
            raise ValueError(f"In the statement that {statement.text}: {str(error).rstrip('.')}.") from None
        return statement

    return sorted(map(checked, statements), key=_quantity)


def _lagrangian(family: PriorFamily, rows: Sample | None, statements: list[Statement], cost: Cost) -> Lagrangian:
    encoded = {
        quantity: tuple(map(np.array, zip(*map(family.encoded, group), strict=True)))
        for quantity, group in itertools.groupby(statements, _quantity)
    }
    bounds = np.reshape([(each.low, each.high) for each in statements], (-1, 2))
    weights = np.zeros((*bounds.shape, family.model.classes))
    for own, each in zip(weights, statements, strict=True):
        own[:, each.classes] = each.weight
    numbers = jax.device_put((encoded, bounds, weights, np.zeros_like(weights), _PENALTIES[0], np.float64(1)))
    return Lagrangian(family, rows, *numbers, cost=cost)  # type: ignore[misc]


def knowledge_prior(
    start: M,
    statements: Sequence[Statement],
    *,
    cost: Cost = "entropy",
    X: Data = None,
    y: Data = None,
    features: Sequence[Any] | None = None,
    levels: Sequence[int] | None = None,
) -> M:
    """The vaguest prior that agrees with known facts, such as a pathway.

    It runs `tune` on the host, in float64, so it cannot be traced. The method of multipliers meets each bound to 1e-7.
    The search is local: with `regulate` other priors may be as good, and a conflict is one that it could not resolve.

    For a Gaussian model "entropy" and "mdip" give one answer, and change only the correlations. The entropy is that of
    the mean and the precision at the start's diagonal of inverse(S), since at a fixed diagonal of S it has no maximum.
    The result is then scaled back to the start's variances. "remlp" fits the means and all of S, and so needs rows that
    span the features. For a discrete model a thousandth of each class's beta is spread evenly, so that no bin gets 0.

    Args:
        start: A proper `discrete_model`, or a `gaussian_model` with a general covariance. The result keeps its class
            probabilities and its strength: the sums of beta, or nu and kappa. Unless the cost is "remlp", it keeps
            the means and the diagonal of S too.
        statements: From `jaxobc.knowledge`.
        cost: What to minimise. "entropy" is minus the prior's entropy. "mdip", for the maximal data information prior,
            adds the expected entropy of a point. "remlp" is minus the mean expected log likelihood of some rows.
        X: For "remlp", those rows, with their labels `y`. They must not also update the prior.
        features: The features' names, in order, if the statements use names. If any name is not text, as a gene's
            number is not, then every number in a statement is a name, and never a position.
        levels: For a discrete model, each feature's number of levels; 2 by default. The bins are their joint states, as
            ``numpy.ravel_multi_index`` numbers them.

    Raises:
        ValueError: If no prior agrees with all the statements, even if they have weights. The message lists those
            that conflict.

    Examples:
        >>> flat = obc.discrete_model(beta=[[2.5] * 4] * 2)
        >>> prior = obc.knowledge_prior(flat, [obc.knowledge.activates(0, 1, classes=1)])
        >>> [round(each, 3) for each in prior.beta[1].tolist()]
        [2.035, 2.035, 0.593, 5.337]
    """
    cost = checks.one_of("cost", cost, ("entropy", "mdip", "remlp"))
    if checks.is_traced(expect("start", start, Model), X, y, jax.device_put(0)):
        raise ValueError(
            "knowledge_prior runs on the host and cannot be traced. Build the prior first, and pass it in."
        )
    if (cost == "remlp") != (X is not None) or (X is None) != (y is None):
        raise ValueError("cost='remlp' needs rows X and their labels y, and no other cost takes them.")
    start.diagnose()
    with jax.enable_x64():
        family = family_of(map_floats(lambda leaf: leaf.astype(np.float64), start), levels)
        names = _names(features, family)
        require_same_columns("X", column_names(X), [*names], "the features")
        require_same_columns("levels", [*getattr(levels, "keys", list)()], [*names], "the features")
        known = _indexed(statements, family, names)
        rows = None if X is None else sample_for(family.model, X, y, None)
        if rows is not None:
            family.check_rows(rows)
        problem = _lagrangian(family, rows, known, cost)
        _check_consistent(problem, known)
        return map_floats(lambda leaf: leaf.astype(start.dtype), _solved(problem))  # type: ignore[return-value]
