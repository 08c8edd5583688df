"""A Gaussian model's hyperparameters as unconstrained numbers. S is divided by k, since their ratio matters most."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.fields import Constraint
from jaxobc.base.types import with_fields
from jaxobc.models.gaussian.conjugate import NormalInverseWishart
from jaxobc.protocols.constraints import Choices, Shapes, from_real, to_real

_CONSTRAINTS: dict[str, Constraint] = {
    "nu": "positive",
    "m": "real",
    "kappa": "positive",  # past D - 1, if the covariance is general
    "dof": "positive",
    "S": "positive_definite",
    "Sigma": "positive_definite",
    "c": "simplex",
    "alpha": "positive",
}


def _is_shared(model: NormalInverseWishart, name: str) -> bool:
    """Whether a field has no axis of classes."""
    return model.shared and name in ("kappa", "dof", "S", "Sigma")


def _lower_bound(model: NormalInverseWishart, name: str, features: int) -> int:
    return features - 1 if name == "kappa" and model.covariance == "general" else 0


def _with_scale(free: dict[str, Any], power: int) -> dict[str, Any]:
    """The real numbers with S multiplied by a power of k, if both are free."""
    if "S" not in free or (log_dof := free.get("kappa", free.get("dof"))) is None:
        return free
    logs = free["S"]["log"]
    log_dof = log_dof if len(logs) > 1 else log_dof.mean(keepdims=True)
    return free | {"S": free["S"] | {"log": logs + power * log_dof[:, None]}}


def hyperparameters(model: NormalInverseWishart) -> dict[str, Array]:
    """The fields that can be tuned, by name."""
    fields = vars(model)
    return {name: fields[name] for name in _CONSTRAINTS if fields[name] is not None}


def as_free(model: NormalInverseWishart, choices: Choices) -> tuple[dict[str, Any], Any, Shapes]:
    free = {}
    shapes = {}
    for name, field in hyperparameters(model).items():
        if name not in choices.freeze:
            value = field[None] if _is_shared(model, name) else field
            free[name] = to_real(name, value - _lower_bound(model, name, model.features), _CONSTRAINTS[name], choices)
            shapes[name] = value.shape
    emptied = dict.fromkeys([*free, "missing_rank"] if "S" in free else free)
    return _with_scale(free, -1), with_fields(model, **emptied), shapes


def from_free(frozen: NormalInverseWishart, free: dict[str, Any], shapes: Shapes) -> tuple[Any, Array | float]:
    features = (shapes["m"] if "m" in free else frozen.m.shape)[-1]
    fields = {}
    log_jacobians = []
    for name, real in _with_scale(free, 1).items():
        value, log_jacobian = from_real(real, _CONSTRAINTS[name], shapes[name])
        if least := _lower_bound(frozen, name, features):  # it must not round to the improper edge
            value = least + jnp.maximum(value, 2 * least * jnp.finfo(value.dtype).eps)
        fields[name] = value[0] if _is_shared(frozen, name) else value
        log_jacobians.append(log_jacobian)
    if "S" in free:
        fields["missing_rank"] = jnp.zeros(() if frozen.shared else shapes["S"][:1], fields["S"].dtype)
    return with_fields(frozen, **fields), sum(log_jacobians)


def natural_steps(model: NormalInverseWishart, free: dict[str, Any]) -> dict[str, Any]:
    """1, except in m, where it is the rough standard deviation of the feature."""
    steps = jax.tree.map(jnp.ones_like, free)
    if "m" not in steps:
        return steps
    _, dof, root, _ = model.belief()
    scales = jnp.sqrt(root.variances(model.features))
    scales = (scales if dof is None else scales / jnp.sqrt(dof)[:, None]).mean(0)
    return steps | {"m": steps["m"] * jnp.where(jnp.isfinite(scales), scales, 1)[None]}
