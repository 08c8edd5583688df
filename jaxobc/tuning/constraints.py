"""A model's hyperparameters as unconstrained real numbers, and back."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison_all
from jaxobc.base.things import name_of, wrapped
from jaxobc.base.types import is_float, pytree, static
from jaxobc.compiler.calls import jit
from jaxobc.populations.discrete import DiscretePopulation
from jaxobc.protocols import Model
from jaxobc.protocols.constraints import Choices, Form

Names = str | Iterable[str]

_SYNONYMS = {"kappa": "dof", "dof": "kappa", "weights": "log_weights"}


@pytree
class Unconstrained:
    """A model as real numbers, any values of which `constrain` turns into a valid model.

    Attributes:
        free: The numbers, by hyperparameter. A tied one has a first axis of length 1.
        frozen: The model without them. Its gradient is zero, but weight decay would move it: see `mask`.
    """

    free: dict[str, Any]
    frozen: Any
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = static()

    @property
    def mask(self) -> "Unconstrained":
        """True at each free leaf and False at each frozen one, as for ``optax.adamw(..., mask=params.mask)``."""
        free = jax.tree.map(lambda _: True, self.free)
        frozen = jax.tree.map(lambda _: False, self.frozen)
        return Unconstrained(free, frozen, self.shapes)

    def with_free(self, free: dict[str, Any]) -> "Unconstrained":
        """The same with other free numbers, such as a sampler's position."""
        return Unconstrained(free, self.frozen, self.shapes)


def _names(argument: str, given: Names, held: list[str]) -> frozenset[str]:
    names = [given] if isinstance(given, str) else list(given)
    names = [_SYNONYMS[name] if _SYNONYMS.get(name) in held else name for name in names]
    if unknown := [name for name in names if name not in held]:
        raise ValueError(f"{argument} names {unknown[0]!r}, but this model's hyperparameters are {', '.join(held)}.")
    return frozenset(names)


@jit(1)
def _unconstrain(model: Model, choices: Choices) -> Unconstrained:
    free, frozen, shapes = model.as_free(choices)
    return Unconstrained(free, frozen, tuple(shapes.items()))


def unconstrain(model: Model, *, freeze: Names = (), tie: Names = (), S: Form = "full") -> Unconstrained:
    """Turn a model into real numbers that any optimiser may move freely.

    The result is a pytree, and `constrain` turns it back. Positive numbers become logs, probabilities logits, and
    matrices log pivots with a unit triangular factor; m stays as it is. kappa becomes the log of the effective degrees
    of freedom k, and while it is free the matrix is S / k. The bijector of a transformed model and the members of a
    finite or mixture model are always frozen. The hyperparameters of a model of your own are its arrays of floats, each
    under the constraint of its `field`.

    Args:
        model: A model that is proper, except perhaps in what is frozen.
        freeze: Hyperparameters to hold fixed, by name, such as ``["m", "c"]``.
        tie: Hyperparameters to hold equal across the classes. They start at the average of their real forms.
        S: "diagonal" or "scalar" holds S, or a known Sigma, to a diagonal or to a multiple of I.

    Raises:
        ValueError: If a free hyperparameter is at the edge of its range, as in an improper prior.

    Examples:
        >>> prior = obc.gaussian_model(nu=[1, 4], m=[[0, 0], [1, 1]], kappa=6, S=3)
        >>> obc.constrain(obc.unconstrain(prior, tie="nu")).nu.round(4).tolist()
        [2.0, 2.0]
    """
    held = wrapped(expect("model", model, Model)).hyperparameters()
    if not held:
        raise ValueError(f"A {name_of(model)} has no hyperparameters that can be tuned.")
    form = checks.one_of("S", S, ("full", "diagonal", "scalar"))
    choices = Choices(_names("freeze", freeze, held), _names("tie", tie, held), form)
    result = _unconstrain(model, choices)
    if not checks.is_traced(result):
        for name in held:  # an improper kappa spoils the real form of S too, and comes before it
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result.free.get(name))):
                raise ValueError(
                    f"{name} is at or past the edge of its range, where no real number stands for it. Start from a "
                    f"proper prior without zeros, or pass freeze={name!r}."
                )
    return result


def _frozen_probabilities(parameters: Unconstrained) -> list[tuple[str, Array]]:
    def is_table(node: Any) -> bool:
        return isinstance(node, DiscretePopulation)

    nodes = jax.tree.leaves_with_path(parameters.frozen, is_table)
    found = [("c", leaf) for path, leaf in nodes if getattr(path[-1], "name", None) == "c"]
    return found + [(name, getattr(node, name)) for _, node in nodes if is_table(node) for name in "cp"]


def _sum_to_one(probabilities: Array) -> Array:
    return (abs(probabilities.sum(-1) - 1) <= 2e-5).all()


@jit()
def _constrain(parameters: Unconstrained) -> tuple[Model, Array, Array]:
    frozen = jax.lax.stop_gradient(parameters.frozen)
    model, log_jacobian = frozen.from_free(parameters.free, dict(parameters.shapes))
    sound = [
        *(_sum_to_one(value) for _, value in _frozen_probabilities(parameters)),
        *((leaf < jnp.inf).all() for leaf in jax.tree.leaves(model) if is_float(leaf)),
    ]
    ok = jnp.array(sound, bool).all()
    return *poison_all((model, jnp.asarray(log_jacobian, model.dtype)), ok), ok


def _checked(params: Unconstrained) -> tuple[Model, Array]:
    if not isinstance(params, Unconstrained):
        raise ValueError(f"params must come from unconstrain, not be a {type(params).__name__}.")
    model, log_jacobian, ok = _constrain(params)
    if checks.is_traced(ok) or ok:
        return model, log_jacobian
    for name, value in _frozen_probabilities(params):
        checks.require(
            _sum_to_one(value),
            f"The frozen {name} no longer sums to 1, so an optimiser has moved what unconstrain froze. Keep weight "
            "decay off it, as with optax.adamw(..., mask=params.mask).",
        )
    raise ValueError("params holds NaN, or numbers so large that the model overflows. Lower the learning rate.")


def constrain(params: Unconstrained) -> Any:
    """Turn the real numbers from `unconstrain` back into a valid model.

    It refuses numbers that are not finite, and frozen probabilities that no longer sum to 1, as after weight decay
    without ``params.mask``. Under ``jit`` these give NaN. It cannot tell that any other frozen value has moved.

    Examples:
        >>> params = obc.unconstrain(obc.discrete_model(beta=[[8, 2], [3, 7]]))
        >>> print(f"{obc.constrain(params).beta[0, 0]:.1f}")
        8.0
    """
    return _checked(params)[0]


def log_jacobian(params: Unconstrained) -> Float[Array, ""]:
    """The log Jacobian of `constrain`, which a sampler of hyperparameters needs.

    It is log |det| of the derivative. Add it to a log density of the hyperparameters to sample `params`. That density
    is over the distinct entries of what is not frozen: one copy of what is tied, a matrix's lower triangle or else its
    diagonal or one multiple of I, and all but the last of a set of probabilities. Their logits have one direction that
    changes nothing, and the result includes a standard normal density along it.

    Examples:
        >>> params = obc.unconstrain(obc.discrete_model(beta=[[1, 2], [3, 4]]), freeze="c")
        >>> print(f"{obc.log_jacobian(params):.4f}")  # log(1 * 2 * 3 * 4)
        3.1781
    """
    return _checked(params)[1]
