"""The host loop that minimises an objective with an optax optimiser."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.progress import progress_bar
from jaxobc.base.things import wrapped
from jaxobc.base.types import T, pytree, static
from jaxobc.compiler import layout
from jaxobc.compiler.cache import STUDIES
from jaxobc.compiler.calls import jit
from jaxobc.protocols import Model
from jaxobc.protocols.constraints import Form
from jaxobc.tuning.constraints import Names, Unconstrained, constrain, unconstrain
from jaxobc.tuning.protocols import Objective, as_objective

_AUDITS = 25  # times that a noisy run is evaluated on all the data, with one fixed key
_PATIENCE = 10  # steps in a row that a noisy run may skip for not being finite
_USUAL_STEPS = 64  # about as many as a run without noise takes to converge


@pytree
class Tuned:
    """The tuned prior, with a record of the search for it.

    Attributes:
        model: The best finite iterate.
        value: The objective there; on all the data sets, and with one fixed key, if the run was noisy.
        history: The objective as each step saw it, before its update.
        converged: Whether the gradient vanished: to the tolerance, or within its noise if the run was noisy.
        reason: Why the run stopped.
    """

    model: Any
    value: Array
    history: Array
    converged: bool = static()
    reason: str = static()


class _Problem(NamedTuple):
    """An objective as a function of a displacement from the prior, in units that make each coordinate about 1."""

    start: Unconstrained
    units: Any
    objective: Objective

    def model(self, position: Any) -> Model:
        free = jax.tree.map(lambda start, unit, step: start + unit * step, self.start.free, self.units, position)
        return constrain(self.start.with_free(free))

    def value(self, position: Any, key: Array | None, batch: Array | None) -> Array:
        model = wrapped(self.model(position))
        objective = self.objective if batch is None else self.objective.subset(batch)
        return objective.value(model, key).astype(model.dtype)


_value = jit(cache=STUDIES)(_Problem.value)
_value_and_gradient = jit(cache=STUDIES)(jax.value_and_grad(_Problem.value, 1))


def _stepper(optimizer: Any, compiled: Callable[[Any], Any] = jax.jit) -> Callable[..., tuple[Any, Any]]:
    import optax

    optimizer = optax.with_extra_args_support(optimizer)
    takes = inspect.signature(optimizer.update).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in takes.values())

    @compiled
    def step(problem: _Problem, position: Any, state: Any, value: Array, gradient: Any, *draws: Any) -> tuple[Any, Any]:
        def at(trial: Any, obj_fn: Any = None, grad_fn: Any = None) -> Array:  # a line search hands on the extras
            return problem.value(trial, *draws)

        extra = {
            "value": value,
            "grad": gradient,
            "value_fn": at,
            "obj_fn": at,
            "grad_fn": lambda x, _: jax.grad(at)(x),
        }
        extra = {name: each for name, each in extra.items() if takes_any or name in takes}
        updates, state = optimizer.update(gradient, state, position, **extra)
        return optax.apply_updates(position, updates), state

    return step


@functools.cache
def _lbfgs() -> tuple[Any, Any]:
    """The default optimiser and its step, whose compiled code later runs share."""
    import optax

    optimizer = optax.lbfgs()
    return optimizer, _stepper(optimizer, jit(cache=STUDIES))


def _minibatches(data_sets: int, key: Array, size: int) -> Iterator[np.ndarray]:
    """An epoch takes the data sets in a new order, and drops an incomplete batch."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    while True:
        order = rng.permutation(data_sets).astype(np.int32)
        yield from order[: data_sets - data_sets % size].reshape(-1, size)


def _draws(objective: Objective, key: Any, batch_size: int | None) -> Iterator[tuple[Array | None, Any]]:
    """Each step's key and minibatch."""
    batches = itertools.repeat(None) if batch_size is None else _minibatches(objective.data_sets or 0, key, batch_size)
    for step, batch in enumerate(batches, 1):
        yield jax.random.fold_in(key, step) if objective.is_random else None, batch


class _GradientMoments:
    """The running mean and variance of noisy gradients."""

    def __init__(self) -> None:
        self.count = 0
        self.total = np.zeros(())
        self.squares = np.zeros(())

    def add(self, gradient: np.ndarray) -> None:
        self.count += 1
        self.total = self.total + gradient
        self.squares = self.squares + gradient**2

    def is_noise(self, tolerance: float) -> bool:
        if self.count < 20:
            return False
        mean = self.total / self.count
        stderr = np.sqrt(np.maximum(self.squares / self.count - mean**2, 0) / (self.count - 1))
        return bool(np.all(np.abs(mean) <= tolerance + 3 * stderr))


def _repeated(function: Callable[..., T], count: int) -> Callable[..., T]:
    """A compiled function that is laid out for so many calls."""

    def call(*arguments: Any) -> T:
        with layout.repeated(count):
            return function(*arguments)

    return call


class _Run:
    """An optimiser's state, and the best iterate so far."""

    def __init__(
        self, problem: _Problem, optimizer: Any, steps: int, audit_key: Array | None, batch_size: int | None
    ) -> None:
        self.problem = problem
        self.steps = steps
        self.audit_key = audit_key
        self.batch_size = batch_size
        self.noisy = audit_key is not None or batch_size is not None
        self.position = self.best = jax.tree.map(jnp.zeros_like, problem.start.free)
        self.optimizer = optimizer
        self.state = None
        lbfgs, lbfgs_step = _lbfgs()
        calls = steps if self.noisy else min(steps, _USUAL_STEPS)
        self.step = _repeated(lbfgs_step.pinned() if optimizer is lbfgs else _stepper(optimizer), calls)
        self.value = _repeated(_value.pinned(), min(steps, _AUDITS))
        self.value_and_gradient = _repeated(_value_and_gradient.pinned(), calls)
        self.history: list[float] = []
        self.least = self._audited()
        if not math.isfinite(self.least):
            problem.objective.explain(problem.model(self.position))
            raise ValueError(f"The objective is {self.least} at the prior, so there is nowhere to start.")

    def _audited(self) -> float:
        """The objective on all the data, with one fixed key. The least of noisy values would only be the luckiest."""
        arguments = self.problem, self.position, self.audit_key, None
        return float(self.value_and_gradient(*arguments)[0] if self.batch_size is None else self.value(*arguments))

    def _offer(self, value: float) -> None:
        if math.isfinite(value) and value <= self.least:
            self.least = value
            self.best = self.position

    def _result(self, converged: bool, reason: str) -> Tuned:
        self._offer(self._audited())
        model = self.problem.model(self.best)
        value = jnp.asarray(np.asarray(self.least, model.dtype))
        history = jnp.asarray(np.asarray(self.history, model.dtype))
        return Tuned(model, value, history, converged, reason)

    def _advance(self, value: Array, gradient: Any, draws: tuple[Any, ...]) -> None:
        is_first = self.state is None
        try:
            with jax.numpy_dtype_promotion("standard"):  # optax mixes its counts with floats
                state = self.optimizer.init(self.position) if is_first else self.state
                self.position, self.state = self.step(self.problem, self.position, state, value, gradient, *draws)
        except (TypeError, AttributeError, ValueError) as error:
            if not is_first:
                raise
            name = getattr(self.optimizer.update, "__qualname__", "").partition(".")[0]
            raise ValueError(
                f"tune cannot drive this optimizer ({name}): {error}. It passes the gradient, the parameters, value, "
                "grad, value_fn, obj_fn and grad_fn. For any other, write a loop with unconstrain and constrain."
            ) from error

    def finish(self, key: Array | None, tolerance: float, bar: Any) -> Tuned:
        last_quarter = _GradientMoments()
        failures = 0
        audit_period = -(-self.steps // _AUDITS)
        for index, draws in zip(range(self.steps), _draws(self.problem.objective, key, self.batch_size), strict=False):
            value, gradient = self.value_and_gradient(self.problem, self.position, *draws)
            slopes = np.concatenate([leaf.ravel() for leaf in jax.device_get(jax.tree.leaves(gradient))], dtype=float)
            self.history.append(float(value))
            bar.set_postfix(objective=self.history[-1], refresh=False)
            bar.update()
            if not self.noisy:
                self._offer(self.history[-1])
            elif index and index % audit_period == 0:
                self._offer(self._audited())
            failures = 0 if math.isfinite(self.history[-1]) and np.isfinite(slopes).all() else failures + 1
            if failures > self.noisy * _PATIENCE:
                return self._result(False, "The objective or its gradient stopped being finite.")
            if failures:
                continue
            if not self.noisy and abs(slopes).max() <= tolerance:
                return self._result(True, "The gradient is within the tolerance.")
            if 4 * index >= 3 * self.steps:
                last_quarter.add(slopes)
            self._advance(value, gradient, draws)
        if self.noisy and last_quarter.is_noise(tolerance):
            return self._result(True, "Over the last quarter of the steps, the mean gradient is within its noise.")
        return self._result(False, "The steps ran out.")


def _checked_batch(objective: Objective, batch_size: int | None, key: Array | None) -> int | None:
    if batch_size is None:
        return None
    if objective.data_sets is None:
        raise ValueError("batch_size needs an objective over data sets. Make your own with obc.objectives.mean_over.")
    batch_size = checks.whole_number("batch_size", batch_size, 1, 2**31)
    if batch_size >= objective.data_sets:
        return None
    if key is None:
        raise ValueError("Minibatches are random, and so need a key: pass key=jax.random.key(0).")
    return batch_size


def _checked_optimizer(optimizer: Any, steps: int, noisy: bool) -> Any:
    import optax

    if optimizer is None:
        return optax.adam(optax.cosine_decay_schedule(0.1, max(steps, 1)), b2=0.9) if noisy else _lbfgs()[0]
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(f"optimizer must be an optax optimiser, such as optax.adam(0.05), not {optimizer!r}.")
    return optimizer


def tune(
    prior: Model,
    objective: Callable[..., Array],
    *,
    optimizer: Any = None,
    steps: int = 300,
    freeze: Names = (),
    tie: Names = (),
    S: Form = "full",
    batch_size: int | None = None,
    key: Array | None = None,
    tolerance: float = 1e-4,
    progress: bool | None = None,
) -> Tuned:
    """Minimise an objective over a prior's hyperparameters, keeping the prior valid.

    The optimiser sees the displacement of `unconstrain`'s numbers from their start, with m in units of the prior's
    spread. So one learning rate suits all, and weight decay pulls towards the prior.

    A run without noise stops once the gradient is within the tolerance. A noisy run, with minibatches or a random
    objective, takes all its steps, and skips those that are not finite unless more than 10 come in a row. Its iterates
    are compared 25 times, on all the data and with one key. It has converged if the mean gradient over its last quarter
    is within three standard errors of the tolerance.

    Args:
        prior: Where to start.
        objective: From `jaxobc.objectives`, or your own ``function(model)`` or ``function(model, key)``.
        optimizer: An optax optimiser. By default L-BFGS; or for a noisy run Adam, with b2 = 0.9 and a rate that decays
            from 0.1. It is given the gradient, the parameters, `value`, `grad`, `value_fn`, `obj_fn` and `grad_fn`.
        steps: The most updates to make.
        freeze: As in `unconstrain`, and so are `tie` and `S`.
        batch_size: Data sets in each step. By default all.
        key: A JAX random key, for minibatches or a random objective.
        tolerance: The run has converged when no entry of the gradient is larger.
        progress: Whether to show a progress bar on stderr. By default it appears after two seconds, unless stderr is
            a log. The environment variable TQDM_DISABLE turns it off.

    Raises:
        ValueError: If every hyperparameter is frozen, or it is called under ``jit``, ``vmap`` or ``grad``. If the
            optimiser needs anything that it is not given, as ``optax.lookahead`` does.

    Examples:
        >>> prior = obc.discrete_model(beta=[[1, 1], [1, 1]])
        >>> result = obc.tune(prior, lambda model: ((model.beta - 3) ** 2).sum(), freeze="c")
        >>> result.converged, result.model.beta.round(2).tolist()
        (True, [[3.0, 3.0], [3.0, 3.0]])
    """
    start = unconstrain(prior, freeze=freeze, tie=tie, S=S)
    if not start.free:
        raise ValueError("Every hyperparameter is frozen, so there is nothing to tune.")
    objective = as_objective(objective).checked(prior)
    steps = checks.whole_number("steps", steps, 0, 2**31 - 1)
    if checks.is_traced(prior, objective, key):
        raise ValueError("tune runs on the host and cannot be traced. Under jit, vmap or grad, use unconstrain.")
    checks.non_negative("tolerance", checks.numbers("tolerance", tolerance), prior.dtype)
    audit_key = objective.key_for(key)
    batch_size = _checked_batch(objective, batch_size, key)
    optimizer = _checked_optimizer(optimizer, steps, noisy=objective.is_random or batch_size is not None)
    problem = _Problem(start, wrapped(constrain(start)).natural_steps(start.free), jax.device_put(objective))
    run = _Run(problem, optimizer, steps, audit_key, batch_size)
    with progress_bar(progress, steps, "steps") as bar:
        return run.finish(None if key is None else checks.random_key(key), tolerance, bar)
