"""Users' populations, models and classifiers, as the library holds them.

An adapter checks what a user's method returns, passes on the marks of failure, and refuses a derivative that would be
wrong. Every other hook is the protocol's default, worked out from those guarded methods.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect, expect_match
from jaxobc.base.poison import is_unmarked, poison, poison_all
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space, is_point
from jaxobc.base.things import Adapter, Thing, defines, name_of, unwrapped, wrapped
from jaxobc.base.types import map_floats
from jaxobc.compiler.continuity import if_continuous
from jaxobc.compiler.programs import traced_afresh
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.random.noise import Bits, Request, key_of
from jaxobc.protocols.classifier import Classifier, refuse_missing
from jaxobc.protocols.constraints import Choices, Shapes, fields_from_real, fields_to_real, float_fields
from jaxobc.protocols.model import Model, known_c, log_label_probability
from jaxobc.protocols.population import Population, check_densities

_NOT_REPARAMETERISED = (
    "{}.{} is not a continuous function of the parameters for fixed random numbers, so a derivative through its draws "
    "would be wrong. Stop the gradient of what is drawn from, or differentiate estimate_error or true_error, which "
    "use the density."
)
_NOT_A_FIELD = (
    "{}.{} reads a value that is being differentiated but is not in a field, as a closure's is. Make it a field; a "
    "function with its parameters can be one, as jax.tree_util.Partial(function, parameters)."
)
_UPDATE_JUMPS = (
    "{}.update uses its key in a way that is not continuous in the prior or the data, as a Metropolis step does, so a "
    "derivative through it would be wrong. Stop the gradient of the prior and the data."
)
_NO_KEY = (
    "{}.update was given None for its key. If it needs one, pass key= to obc.update. The objectives held_out and "
    "leave_one_out have none to give: tune by evidence or expected_error."
)


def _called(thing: Thing, method: str, *arguments: Any) -> Any:
    """A user's method. Derivative rules see only the fields, so any other value that it reads must not move."""
    program, _ = traced_afresh(lambda own, *given: getattr(own, method)(*given), thing, *arguments)
    if program.free:
        no_derivative(program.free, _NOT_A_FIELD.format(name_of(thing), method))
    return getattr(thing, method)(*arguments)


def _checked_array(thing: Thing, method: str, value: Any, like: jax.ShapeDtypeStruct, meaning: str) -> Array:
    """What a method returned, checked for its shape and cast."""
    name = f"What {name_of(thing)}.{method} returns"
    if value is None:
        raise ValueError(f"{name} must be an array, not None.")
    return checks.shaped(name, jnp.asarray(value), like.shape, meaning).astype(like.dtype)


def _checked_thing(thing: Thing, method: str, value: Any, kind: type, space: Space | None = None) -> Any:
    """The population or model that a method returned: checked, in its source's precision, and marked if that is."""
    name = f"What {name_of(thing)}.{method} returns"
    expect(name, value, kind)
    if space is None:
        expect_match(name, value, "the model", thing)
    elif (value.classes, value.space) != (thing.classes, space):
        raise ValueError(
            f"{name} must have {thing.classes} classes and {space}, not {value.classes} and {value.space}."
        )
    if value.dtype != thing.dtype:
        value = map_floats(lambda leaf: leaf.astype(thing.dtype), value)
    return wrapped(poison_all(value, is_unmarked(thing)))


def _checked_marginal(thing: Thing, features: Array, kind: type) -> Any:
    """Any failure is a `ValueError`, as an absent method is: the user's method may be meant for something else."""
    if not defines(thing, "marginal"):
        raise ValueError(f"A {name_of(thing)} on {thing.space} has no marginal. Define its method marginal(features).")
    try:
        marginal = _called(thing, "marginal", features)
    except Exception as error:
        raise ValueError(
            f"{name_of(thing)}.marginal(features) failed on a traced array of indices, with {error!r}."
        ) from error
    return _checked_thing(thing, "marginal", marginal, kind, thing.space.resized(len(features)))


def _checked_projection(thing: Thing, A: Array, kind: type) -> Any:
    if not defines(thing, "project"):
        raise ValueError(f"A {name_of(thing)} has no exact projection. Define its method project(A).")
    return _checked_thing(thing, "project", _called(thing, "project", A), kind, thing.space.resized(len(A)))


def _declares_noise(thing: Population | Model) -> bool:
    """A class with `sample` may use the name `sample_from` for something else, if it has no `declared_noise`."""
    declares = defines(thing, "declared_noise")
    if declares != defines(thing, "sample_from") and (declares or not defines(thing, "sample")):
        raise ValueError(f"{name_of(thing)} must define both declared_noise and sample_from, or neither.")
    return declares


def _checked_noise(thing: Population | Model) -> Any:
    if not _declares_noise(thing):
        return Bits((2,))
    requests = thing.declared_noise()
    leaves = jax.tree.leaves(requests)
    if not (leaves and all(isinstance(each, Request) for each in leaves)):
        raise ValueError(
            f"What {name_of(thing)}.declared_noise returns must be obc.NormalNoise(shape), obc.UniformNoise(shape) or "
            f"a pytree of them, not {requests!r}."
        )
    return requests


def _drawn(thing: Population | Model, noise: Any, *label: Array) -> tuple[str, Any]:
    """The name of the user's sampler, and its draw. A derivative raises unless the draw is continuous in the thing."""
    method = "sample_from" if _declares_noise(thing) else "sample"

    def arguments(noise: Any, *label: Array) -> tuple[Any, ...]:
        return (*label, noise) if method == "sample_from" else (key_of(noise), *label)

    def of_first_class(own: Any, noise: Any) -> Any:
        return getattr(own, method)(*arguments(noise, *(jnp.int32(0) for _ in label)))

    guarded = if_continuous(of_first_class, thing, noise, _NOT_REPARAMETERISED.format(name_of(thing), method))
    return method, _called(guarded, method, *arguments(noise, *label))


class PopulationAdapter(Adapter, Population, adapts=Population):
    """A user's population."""

    @property
    def c(self) -> Array:
        return self.base.c

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        if observed is not None:
            raise ValueError(f"A {name_of(self)} cannot integrate out features, so it takes no observed=.")
        like = jax.ShapeDtypeStruct((self.classes,), self.dtype)
        logs = _checked_array(self, "log_density", _called(self.base, "log_density", x), like, "one for each class")
        return poison(logs, is_point(x) & is_unmarked(self))

    def declared_noise(self) -> Any:
        return _checked_noise(self.base)

    def sample_from(self, y: Array, noise: Any) -> Array:
        method, x = _drawn(self.base, noise, jnp.asarray(y, jnp.int32))
        x = _checked_array(self, method, x, self.space.point(self.dtype), "that of one point")
        if defines(self.base, "log_density"):
            self.log_density(x)  # derivative rules read it, so it must be in the program that caches go by
        if self.space.bins is not None:
            return jnp.where(is_unmarked(self) & (x < self.space.bins), x, -1)
        return poison(x, is_unmarked(self))

    def marginal(self, features: Array) -> Any:
        return _checked_marginal(self.base, features, Population)

    def project(self, A: Array) -> Any:
        return _checked_projection(self.base, A, Population)

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        check_densities(self, x)


class ClassifierAdapter(Adapter, Classifier, adapts=Classifier):
    """A user's classifier."""

    @property
    def decisions(self) -> int:
        """Anything of that name but an integer is for the user's own purposes."""
        stated = self.base.decisions
        if not isinstance(stated, int):
            return self.classes
        return checks.whole_number(f"{name_of(self)}.decisions", stated, self.classes, checks.MAX_ELEMENTS)

    def scores(self, x: Array) -> Array:
        like = jax.ShapeDtypeStruct((self.decisions,), self.dtype)
        meaning = "one for each class, or for each of the `decisions` that it states"
        scores = _checked_array(self, "scores", _called(self.base, "scores", x), like, meaning)
        return poison(scores, is_point(x) & is_unmarked(self))

    def log_probabilities(self, x: Array, observed: Array | None = None) -> Array:
        if not defines(self.base, "log_probabilities"):
            return super().log_probabilities(x, observed)
        refuse_missing(self, observed)
        like = jax.ShapeDtypeStruct((self.classes,), self.dtype)
        given = _called(self.base, "log_probabilities", x)
        logits = _checked_array(self, "log_probabilities", given, like, "one for each class")
        return poison(jax.nn.log_softmax(logits), is_point(x) & is_unmarked(self))


class ModelAdapter(Adapter, Model, adapts=Model):
    """A user's model."""

    @property
    def reads(self) -> tuple[str, ...]:
        return self.base.reads

    def update(self, sample: Sample, key: Array | None) -> Any:
        model = self.base
        if key is not None:
            message = _UPDATE_JUMPS.format(name_of(self))
            model, sample = if_continuous(lambda pair, key: pair[0].update(pair[1], key), (model, sample), key, message)
        try:
            posterior = _called(model, "update", sample, key)
        except TypeError as error:
            if key is None:
                error.add_note(_NO_KEY.format(name_of(self)))
            raise
        return poison_all(_checked_thing(self, "update", posterior, Model), is_unmarked(sample.weights))

    def log_evidence(self, sample: Sample) -> Array:
        given_labels = _called(self.base, "log_evidence", dataclasses.replace(sample, sampling="stratified"))
        value = _checked_array(self, "log_evidence", given_labels, jax.ShapeDtypeStruct((), self.dtype), "a scalar")
        if sample.sampling == "random":
            value += self._log_label_evidence(sample)
        return poison(value, is_unmarked((self, sample.weights)))

    def _log_label_evidence(self, sample: Sample) -> Array:
        if (c := known_c(self)) is None:
            raise NotImplementedError(
                f"The evidence of random labels needs known class probabilities, a field c, in {name_of(self)}. "
                "Use sampling='stratified', which takes the labels as given."
            )
        return log_label_probability(c, sample.class_weights().sum(1))

    def effective(self) -> Population:
        return _checked_thing(self, "effective", _called(self.base, "effective"), Population)

    def expected_population(self) -> Population:
        if not defines(self.base, "expected_population"):
            raise ValueError(
                f"A {name_of(self)} has no parameters to average. Define its method expected_population(), or use "
                "obc.rules.optimal."
            )
        return _checked_thing(self, "expected_population", _called(self.base, "expected_population"), Population)

    def declared_noise(self) -> Any:
        return _checked_noise(self.base)

    def sample_from(self, noise: Any) -> Population:
        return _checked_thing(self, *_drawn(self.base, noise), Population)

    def marginal(self, features: Array) -> Any:
        return _checked_marginal(self.base, features, Model)

    def project(self, A: Array) -> Any:
        return _checked_projection(self.base, A, Model)

    def chain_at(self, index: Array) -> Any:
        """Its fields may hold posteriors by Monte Carlo."""

        def is_held(node: Any) -> bool:
            return isinstance(node, Model) and node is not self.base

        def of_field(node: Any) -> Any:
            return unwrapped(wrapped(node).chain_at(index)) if is_held(node) and not wrapped(node).is_batch() else node

        return wrapped(jax.tree.map(of_field, self.base, is_leaf=is_held))

    def hyperparameters(self) -> list[str]:
        return float_fields(self.base)

    def as_free(self, choices: Choices) -> tuple[dict[str, Any], Any, Shapes]:
        return wrapped(fields_to_real(self.base, self.hyperparameters(), choices))

    def from_free(self, free: dict[str, Any], shapes: Shapes) -> tuple[Any, Array | float]:
        return wrapped(fields_from_real(self.base, free, shapes))
