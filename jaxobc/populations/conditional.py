"""A model of P(y | x) as a population, whose x is one of some given rows."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.spaces import Reals, Space, is_point
from jaxobc.base.things import unwrapped
from jaxobc.base.types import Data, T, is_float, is_key, static
from jaxobc.compiler import eager
from jaxobc.compiler.batching import at_each_point, in_batches, most_points, visible_batch
from jaxobc.compiler.calls import jit
from jaxobc.compiler.closures import PointFunctions
from jaxobc.compiler.meshes import on_own_axes
from jaxobc.compiler.programs import Program, traced_afresh
from jaxobc.numerics.random.noise import Uniform
from jaxobc.populations.discrete import DiscretePopulation
from jaxobc.protocols import Population

_LEAST_C = 1e-30  # so that f(x | y) = P(y | x) / c[y] is finite


class ConditionalPopulation(Population, PointFunctions):
    """P(y | x) = softmax(logits(params, x)), with x uniform over the rows of X. Make one with `conditional_population`.

    Attributes:
        c: The mean of P(y | x) over the rows, (K,).
        params: The first argument of `logits`.
        X: The rows, (n, D).
    """

    c: Array
    params: Any
    X: Array
    logits: Callable[[Any, Array], Any] = static()

    @property
    def space(self) -> Space:
        return Reals(self.X.shape[-1])

    @property
    def domain(self) -> Space:
        return self.space

    def outputs(self, point: Array) -> Array:
        """The logits. Those of a stack's first member stand for the others'."""
        first = (0,) * (self.c.ndim - 1)
        params = jax.tree.map(lambda leaf: leaf[first], self.params) if first else self.params
        return jnp.asarray(self.logits(unwrapped(params), point))

    def explicit(self, point: Array) -> Self:
        return self  # the traced values that `logits` reads are already among the `params`

    def log_probabilities(self, x: Array) -> Array:
        """log P(y | x), (K,)."""
        logits = self.outputs(x).astype(self.c.dtype).ravel()
        is_log_odds = len(logits) == 1
        logs = jax.nn.log_sigmoid(jnp.concatenate([-logits, logits])) if is_log_odds else jax.nn.log_softmax(logits)
        return poison(logs, is_point(x))

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        """The probability of a row within each class. Any other point gets what it would have as a row."""
        if observed is not None:
            raise ValueError("A conditional population cannot integrate out features, so it takes no observed=.")
        return self.log_probabilities(x) - (jnp.log(self.c) + math.log(len(self.X)))

    def has_rows(self) -> bool:
        return True

    def support_rows(self) -> Array:
        return self.X

    def declared_noise(self) -> Any:
        return {"bin": Uniform()}

    def sample_from(self, y: Array, noise: Any) -> Array:
        row = as_bins(self).sample_from(y, noise)
        return poison(self.X[row], row >= 0)

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        _require_logits(self, x, "x")


def as_bins(population: Population) -> DiscretePopulation:
    """A population that has rows, as a discrete one with a bin for each row.

    It is made from c f(x | y) alone, in which a conditional population's c cancels. So that field carries no
    derivative, and `params` carries all of it.
    """
    logs = at_each_point(population.log_density, population.support_rows(), population).T
    return DiscretePopulation(population.c * jnp.exp(logs).sum(1), jax.nn.softmax(logs))


def with_one_copy_of_rows(stack: T) -> T:
    """A stack of populations that have the same rows, with those of the first alone, as (1, n, D)."""

    def is_conditional(node: Any) -> bool:
        return isinstance(node, ConditionalPopulation)

    def kept(node: Any) -> Any:
        return dataclasses.replace(node, X=node.X[:1]) if is_conditional(node) else node

    return jax.tree.map(kept, stack, is_leaf=is_conditional)


def _require_logits(population: ConditionalPopulation, x: Array, name: str) -> None:
    logs = np.asarray(at_each_point(population.log_probabilities, x, population))
    checks.require(
        ~np.isnan(logs), lambda row, _: f"logits gives NaN or infinity at row {row} of {name}. Check it and its params."
    )


@jit(1)
def _mean_probabilities(population: ConditionalPopulation, most: int) -> Array:
    """NaN if a class is impossible at every row."""
    logs = in_batches(population.log_probabilities, population.X, most)
    return poison(jnp.maximum(jnp.exp(logs).mean(0), _LEAST_C), (logs > -jnp.inf).any(0).all())


def _as_params(params: Any, dtype: np.dtype) -> tuple[Any, Any]:
    """The parameters as JAX arrays, with their floats in one precision; and whether those are finite."""
    pairs, structure = jax.tree.flatten_with_path(params)
    leaves = []
    ok: Any = True
    for path, leaf in pairs:
        name = f"params{jax.tree_util.keystr(path)}"
        is_mask = getattr(leaf, "dtype", type(leaf)) == bool  # noqa: E721
        leaf = leaf if is_key(leaf) or is_mask else checks.points(name, leaf)
        if is_float(leaf):
            ok &= checks.finite(name, leaf, dtype)
        leaves.append(checks.cast(leaf, dtype) if is_float(leaf) else jnp.array(leaf))
    return jax.tree.unflatten(structure, leaves), ok


def _evaluate(held: tuple[Program, Any], x: Array) -> Array:
    program, params = held
    return on_own_axes(program, *jax.tree.leaves(params), x)[0]


def _traced(logits: Callable[[Any, Array], Any], params: Any, point: jax.ShapeDtypeStruct) -> Program:
    try:
        return traced_afresh(lambda *given: jnp.asarray(logits(*given)), params, point)[0]
    except (TypeError, ValueError) as error:
        error.add_note(
            f"conditional_population calls logits(params, x) on one traced row, of shape {point.shape}. A list in "
            "params stays a list, so give a vector or a matrix as an array."
        )
        raise


def _classes_of(output: Any) -> int:
    if not (is_float(output) and output.ndim <= 1 and output.size):
        raise ValueError(
            "logits(params, x) takes one row, and must return floats: one for each class, or the log odds of class 1 "
            f"alone. It returns {output.dtype} with shape {output.shape}."
        )
    return max(output.size, 2)


def conditional_population(logits: Callable[[Any, Array], Any], params: Any, X: Data) -> ConditionalPopulation:
    """A population made from a model of the label given the point.

    P(y | x) is softmax(logits(params, x)). The point x is one of the n rows of X, each as likely as any other, so `c`
    is the mean of P(y | x) over them. Any classifier's errors, ROC curve and AUC are exact sums over the rows. Their
    derivatives in `params` and X are exact, and that in the classifier is 0, since a small move changes no decision.
    Its Bayes classifier and `predict_proba` work at any point.

    Give several with the same `logits` and X to `drawn_model` or `finite_model`, whose OBC follows the mean of their
    P(y | x). ``jax.vmap`` copies X for every draw, unless it and that call are within one ``jax.jit``.

    It has no density of x: its `log_density` is log P(y | x) - log(n c[y]), the probability of a row within its class.
    So it takes no ``observed=``, has no `marginal` or projection, and mixes only with others of the same rows. A model
    of them has no evidence. It holds code, which `save` refuses; a pickle of it, or of its classifier, holds X.

    Args:
        logits: A function of `params` and one point, (D,), that JAX can trace. It returns a logit for each class,
            (K,), or one number, which is the log odds of class 1.
        params: An array, or a pytree of arrays. A list is a pytree, and is not made into an array.
        X: Unlabelled rows that stand for the points to be classified, (n, D).

    Raises:
        ValueError: If `X` or `params` is not finite, or `logits` returns another shape, gives NaN at a row, or rules a
            class out at every row. Under ``jit``, bad values give a `c` of NaN.

    Examples:
        >>> population = obc.conditional_population(lambda w, x: w * x[0], 2.0, [[-1.0], [0.5], [2.0]])
        >>> print(f"{obc.bayes_error(population).value:.4f} {obc.predict_proba(population, [1.0])[1]:.4f}")
        0.1354 0.8808
    """
    if not callable(logits):
        raise ValueError(f"logits must be a function of params and one row, not a {type(logits).__name__}.")
    dtype = checks.float_dtype(params, X)
    X = checks.numbers("X", X)
    if X.ndim != 2 or not X.size:
        raise ValueError(f"X must have shape (n, D), with at least one row and one feature, but has shape {X.shape}.")
    params, ok = _as_params(params, dtype)
    ok &= checks.finite("X", X, dtype)
    batch = visible_batch((params, X))
    X = checks.cast(X, dtype)
    if eager.is_jitted():  # or XLA would take minutes to fold constants over the copies that vmap stands for
        X = jax.lax.optimization_barrier(X)
    else:
        remedy = "Call vmap and drawn_model or finite_model within one jax.jit, which makes no copies."
        checks.fits("The copies of X that vmap makes", (batch, *X.shape), remedy)
    point = jax.ShapeDtypeStruct(X.shape[1:], dtype)
    program = _traced(logits, params, point)
    classes = _classes_of(program.code.jaxpr.outvars[0].aval)
    if program.free:  # what a function closes over cannot be differentiated by a rule, or leave a vmap
        params = program, params
        logits = _evaluate
    population = ConditionalPopulation(jnp.ones(classes, dtype), params, X, logits)
    c = poison(_mean_probabilities(population, most_points(batch)), ok)
    if checks.is_marked(c):
        _require_logits(population, population.X, "X")
        raise ValueError("logits gives a class minus infinity at every row of X. Leave that class out, or add rows.")
    return dataclasses.replace(population, c=c)
