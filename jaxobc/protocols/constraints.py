"""A model's hyperparameters as real numbers, by the constraints that its fields declare."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.fields import Constraint, declared_constraint
from jaxobc.base.functions import is_library_type
from jaxobc.base.types import is_float, is_static, with_fields
from jaxobc.numerics import linalg

Form = Literal["full", "diagonal", "scalar"]


class Choices(NamedTuple):
    """What `unconstrain` was asked for."""

    freeze: frozenset[str]
    tie: frozenset[str]
    form: Form


Shapes = dict[str, tuple[int, ...]]


def _matrices_to_real(S: Array, form: Form) -> dict[str, Array]:
    """Log variances and, if full, a unit-free triangle: S = V L L^T V, with L = I + below and V diagonal."""
    if S.ndim == 3 and form == "full" and S.shape[-1] > 1:
        lower = linalg.cholesky(S)
        pivots = linalg.diagonal(lower)
        rows, columns = np.tril_indices(S.shape[-1], -1)
        return {"log": 2 * jnp.log(pivots), "below": (lower / pivots[..., None])[:, rows, columns]}
    variances = linalg.diagonal(S) if S.ndim == 3 else S.reshape(len(S), -1)
    return {"log": jnp.log(variances.mean(1, keepdims=True) if form == "scalar" else variances)}


def _matrices_from_real(real: dict[str, Array], shape: tuple[int, ...]) -> tuple[Array, Array]:
    logs = real["log"]
    if len(shape) < 3:
        return jnp.exp(logs if len(shape) == 2 else logs[:, 0]), logs.sum()
    side = shape[-1]
    all_logs = jnp.broadcast_to(logs, (len(logs), side))
    if "below" not in real:
        return linalg.diagonal_matrix(jnp.exp(all_logs)), logs.sum()
    rows, columns = np.tril_indices(side, -1)
    unit = linalg.diagonal_matrix(jnp.ones_like(logs)).at[:, rows, columns].set(real["below"])
    lower = jnp.exp(logs / 2)[..., None] * unit
    return linalg.symmetrise(linalg.matmul(lower, lower.mT)), (side + 1) / 2 * logs.sum()


def _simplex_log_jacobian(logits: Array) -> Array:
    """K logits have one direction that changes nothing. A standard normal density on it keeps a sampler in place."""
    total = jax.nn.logsumexp(logits, -1)
    return jax.nn.log_softmax(logits).sum() + jax.scipy.stats.norm.logpdf(total).sum()


def to_real(name: str, value: Array, constraint: Constraint, choices: Choices) -> Any:
    """A hyperparameter's real form. Matrices come as a stack, or as one of their diagonals or multiples of I."""
    if constraint == "positive_definite":
        real: Any = _matrices_to_real(value, choices.form)
    elif constraint == "unit_interval":
        real = jax.scipy.special.logit(value)
    else:
        real = jnp.log(value) if constraint in ("positive", "simplex") else value
    return jax.tree.map(lambda leaf: leaf.mean(0, keepdims=True), real) if name in choices.tie and value.ndim else real


def from_real(real: Any, constraint: Constraint, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The hyperparameter, and the log Jacobian of its distinct entries in the real numbers."""
    if constraint == "positive_definite":
        value, log_jacobian = _matrices_from_real(real, shape)
    elif constraint in ("simplex", "log_simplex"):
        normalised = jax.nn.softmax if constraint == "simplex" else jax.nn.log_softmax
        value = normalised(jnp.broadcast_to(real, shape))
        log_jacobian = _simplex_log_jacobian(real)
    elif constraint == "unit_interval":
        value = jax.nn.sigmoid(real)
        log_jacobian = (jax.nn.log_sigmoid(real) + jax.nn.log_sigmoid(-real)).sum()
    elif constraint == "positive":
        value = jnp.exp(real)
        log_jacobian = real.sum()
    else:
        value = real
        log_jacobian = jnp.zeros((), real.dtype)
    return jnp.broadcast_to(value, shape), log_jacobian


def _constraints(model: Any) -> dict[str, Constraint]:
    return {each.name: declared_constraint(each) or "real" for each in dataclasses.fields(model) if not is_static(each)}


def _lacks_class_axis(constraint: Constraint, shape: tuple[int, ...]) -> bool:
    """Whether it is one matrix or the weights of members, and so has no axis of classes to tie along."""
    return (constraint, len(shape)) in (("positive_definite", 2), ("log_simplex", 1))


def float_fields(model: Any) -> list[str]:
    """The names of the fields that are arrays of floats."""
    held = {name: getattr(model, name) for name in _constraints(model)}
    return [name for name, value in held.items() if isinstance(value, jax.Array | np.ndarray) and is_float(value)]


def fields_to_real(model: Any, names: list[str], choices: Choices) -> tuple[dict[str, Any], Any, Shapes]:
    """The real form of each of these fields that is not frozen, the model without them, and their shapes."""
    constraints = _constraints(model)
    free = {}
    shapes = {}
    for name in (name for name in names if name not in choices.freeze):
        value = getattr(model, name)
        if constraints[name] == "positive_definite" and (value.ndim not in (2, 3) or len({*value.shape[-2:]}) > 1):
            raise ValueError(f"{name} must be a square matrix or a stack of them, but has shape {value.shape}.")
        needs_axis = _lacks_class_axis(constraints[name], value.shape)
        free[name] = to_real(name, value[None] if needs_axis else value, constraints[name], choices)
        shapes[name] = value.shape
    return free, with_fields(model, **dict.fromkeys(free)), shapes


def fields_from_real(frozen: Any, free: dict[str, Any], shapes: Shapes) -> tuple[Any, Array | float]:
    """The model that `fields_to_real` took apart, and the log Jacobian of its hyperparameters."""
    constraints = _constraints(frozen)
    fields = {}
    total = []
    for name, real in free.items():
        is_weights = name == "log_weights" and is_library_type(type(frozen))
        shape = shapes[name][-1:] if is_weights else shapes[name]  # pickles of 0.1.0 have (1, members)
        needs_axis = _lacks_class_axis(constraints[name], shape)
        value, log_jacobian = from_real(real, constraints[name], (1,) * needs_axis + shape)
        fields[name] = value[0] if needs_axis else value
        total.append(log_jacobian)
    return with_fields(frozen, **fields), sum(total)
