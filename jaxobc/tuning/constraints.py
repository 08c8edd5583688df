"""A model's hyperparameters as unconstrained real numbers, and back."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Model, expect
from jaxobc.base.types import pytree, static
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.transformed import TransformedModel
from jaxobc.numerics import linalg

Form = Literal["full", "diagonal", "scalar"]
Names = str | Iterable[str]

_FIELDS = ("nu", "m", "kappa", "dof", "S", "Sigma", "beta", "c", "alpha", "log_weights")
_SYNONYMS = {"kappa": "dof", "dof": "kappa", "weights": "log_weights"}


class _Choices(NamedTuple):
    freeze: frozenset[str]
    tie: frozenset[str]
    form: Form


@pytree
class Unconstrained:
    """A model as real numbers, any values of which `constrain` turns into a valid model.

    Attributes:
        free: The numbers, by hyperparameter. A tied one has a first axis of length 1.
        frozen: The model without them. Its gradient is zero; keep weight decay off it.
    """

    free: dict[str, Any]
    frozen: Any
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = static()


def core_of(model: Any) -> Any:
    """The model that holds the hyperparameters, under any bijectors."""
    return core_of(model.base) if isinstance(model, TransformedModel) else model


def _replaced(model: Any, fields: dict[str, Any]) -> Any:
    if isinstance(model, TransformedModel):
        return dataclasses.replace(model, base=_replaced(model.base, fields))
    return dataclasses.replace(model, **fields)


def _held(model: Any) -> list[str]:
    return [name for name in _FIELDS if getattr(model, name, None) is not None]


def _names(argument: str, given: Names, held: list[str]) -> frozenset[str]:
    names = [given] if isinstance(given, str) else list(given)
    names = [_SYNONYMS[name] if _SYNONYMS.get(name) in held else name for name in names]
    if unknown := [name for name in names if name not in held]:
        raise ValueError(f"{argument} names {unknown[0]!r}, but this model's hyperparameters are {', '.join(held)}.")
    return frozenset(names)


def _is_once(model: Any, name: str) -> bool:
    """Whether a field has no axis of classes."""
    return name == "log_weights" or (name in ("kappa", "dof", "S", "Sigma") and model.shared)


def _dof_offset(model: Any, name: str, free: dict[str, Any]) -> int:
    """The least value of a positive hyperparameter."""
    return free.get("m", model.m).shape[-1] - 1 if name == "kappa" and model.covariance == "general" else 0


def _log_weight(free: dict[str, Any], groups: int) -> Any:
    """log k, (groups or 1, 1). S is held over k, since along their ridge only the ratio matters much."""
    log_dof = free.get("kappa", free.get("dof"))
    return 0.0 if log_dof is None else (log_dof if groups > 1 else log_dof.mean(keepdims=True))[:, None]


def _scale_to_free(S: Array, form: Form) -> dict[str, Array]:
    """Log variances and, if full, a unit-free triangle: S = V L L^T V, with L = I + below and V diagonal."""
    if S.ndim == 3 and form == "full" and S.shape[-1] > 1:
        lower = linalg.cholesky(S)
        pivots, (rows, columns) = linalg.diagonal(lower), np.tril_indices(S.shape[-1], -1)
        return {"log": 2 * jnp.log(pivots), "below": (lower / pivots[..., None])[:, rows, columns]}
    variances = linalg.diagonal(S) if S.ndim == 3 else S.reshape(len(S), -1)
    return {"log": jnp.log(variances.mean(1, keepdims=True) if form == "scalar" else variances)}


def _scale_from_free(free: dict[str, Array], log_weight: Any, shape: tuple[int, ...]) -> Array:
    logs = free["log"] + log_weight
    if len(shape) < 3:
        return jnp.exp(logs if len(shape) == 2 else logs[:, 0])
    logs = jnp.broadcast_to(logs, (len(logs), shape[-1]))
    if "below" not in free:
        return linalg.diagonal_matrix(jnp.exp(logs))
    rows, columns = np.tril_indices(shape[-1], -1)
    unit = linalg.diagonal_matrix(jnp.ones_like(logs)).at[:, rows, columns].set(free["below"])
    lower = jnp.exp(logs / 2)[..., None] * unit
    return linalg.symmetrise(linalg.matmul(lower, lower.mT))


@jax.jit(static_argnums=1)
def _unconstrain(model: Model, choices: _Choices) -> Unconstrained:
    core, shapes = core_of(model), {}
    free: dict[str, Any] = {}
    for name in _held(core):
        if name in choices.freeze:
            continue
        value = getattr(core, name)
        value = value[None] if _is_once(core, name) else value
        shapes[name] = value.shape
        if name in ("S", "Sigma"):
            real: Any = _scale_to_free(value, choices.form)
        else:
            real = value if name in ("m", "log_weights") else jnp.log(value - _dof_offset(core, name, free))
        free[name] = jax.tree.map(lambda leaf: leaf.mean(0, keepdims=True), real) if name in choices.tie else real
    if "S" in free:
        free["S"]["log"] -= _log_weight(free, len(free["S"]["log"]))
    emptied = dict.fromkeys([*free, "missing_rank"] if "S" in free else free)
    return Unconstrained(free, _replaced(model, emptied), tuple(shapes.items()))


def unconstrain(model: Model, *, freeze: Names = (), tie: Names = (), S: Form = "full") -> Unconstrained:
    """A model as a pytree of real numbers, to train in any optimiser. `constrain` undoes it.

    Positive numbers become logs, probabilities logits, and matrices log-Cholesky factors. The bijector of a
    transformed model and the members of a finite one are always frozen.

    Args:
        model: A model that is proper, except perhaps in what is frozen.
        freeze: Hyperparameters to hold fixed, by name, such as ``["m", "c"]``.
        tie: Hyperparameters to hold equal across the classes. They start at the average of their real forms.
        S: "diagonal" or "scalar" holds S, or a known Sigma, to a diagonal or to a multiple of I.

    Examples:
        >>> prior = obc.gaussian_model(nu=[1, 4], m=[[0, 0], [1, 1]], kappa=6, S=3)
        >>> obc.constrain(obc.unconstrain(prior, tie="nu")).nu.round(4).tolist()
        [2.0, 2.0]
    """
    held = _held(core_of(expect("model", model, Model)))
    if not held:
        raise ValueError(f"A {type(model).__name__} has no hyperparameters that can be tuned.")
    form = checks.one_of("S", S, ("full", "diagonal", "scalar"))
    choices = _Choices(_names("freeze", freeze, held), _names("tie", tie, held), form)
    result = _unconstrain(model, choices)
    if not checks.is_traced(result):
        for name in held:  # an improper kappa spoils the real form of S too, and comes before it
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result.free.get(name))):
                raise ValueError(
                    f"{name} is at or past the edge of its range, where no real number stands for it. Start from a "
                    f"proper prior without zeros, or pass freeze={name!r}."
                )
    return result


@jax.jit
def _constrain(parameters: Unconstrained) -> Model:
    free, model = parameters.free, jax.lax.stop_gradient(parameters.frozen)
    core, fields, shapes = core_of(model), {}, dict(parameters.shapes)
    for name, real in free.items():
        if name in ("S", "Sigma"):
            value = _scale_from_free(real, _log_weight(free, len(real["log"])), shapes[name])
        elif name in ("m", "log_weights"):
            value = real if name == "m" else jax.nn.log_softmax(real)
        elif name == "c":
            value = jax.nn.softmax(jnp.broadcast_to(real, shapes[name]))
        else:
            offset = _dof_offset(core, name, free)
            value = offset + jnp.maximum(jnp.exp(real), 2 * offset * jnp.finfo(real.dtype).eps)
        value = jnp.broadcast_to(value, shapes[name])
        fields[name] = value[0] if _is_once(core, name) else value
    if "S" in free:
        fields["missing_rank"] = jnp.zeros(() if core.shared else shapes["S"][:1], fields["S"].dtype)
    return _replaced(model, fields)


def constrain(params: Unconstrained) -> Any:
    """The valid model that the real numbers from `unconstrain` stand for."""
    if not isinstance(params, Unconstrained):
        raise ValueError(f"params must come from unconstrain, not be a {type(params).__name__}.")
    return _constrain(params)


def units(model: Model, parameters: Unconstrained) -> dict[str, Any]:
    """A natural step in each free number: 1, except in m, where it is the model's spread in that feature."""
    steps, core = jax.tree.map(jnp.ones_like, parameters.free), core_of(model)
    if "m" in steps and isinstance(core, GaussianModel):
        steps["m"] *= core.spread()[None]
    return steps
