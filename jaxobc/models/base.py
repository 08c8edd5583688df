"""One face for the library's models and users' own."""

import abc
import dataclasses
from functools import singledispatch
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import returned_array, returned_thing
from jaxobc.base.poison import is_unmarked, poison, poison_all
from jaxobc.base.protocols import Model, Population
from jaxobc.base.samples import Sample
from jaxobc.base.types import Sampling
from jaxobc.compiler.continuity import if_continuous
from jaxobc.numerics.random.noise import Bits, fill, key_of, seed_of
from jaxobc.populations.base import call_method, reparameterised

_UPDATE_JUMPS = (
    "{}.update uses its key in a way that is not continuous in the prior or the data, as a Metropolis step does, so a "
    "derivative through it would be wrong. Stop the gradient of the prior and the data."
)
_NO_KEY = (
    "{}.update was given None for its key. If it needs one, pass key= to obc.update. The objectives held_out and "
    "leave_one_out have none to give: tune by evidence or expected_error."
)


class BuiltinModel(Model):
    """A model that may be unrolled, and whose draws are a function of declared noise. NaN marks an improper one."""

    @abc.abstractmethod
    def condition(self, sample: Any, sampling: Sampling | None, key: Array | None = None) -> Self:
        """The posterior, given a sample or the statistics that it needs."""

    @abc.abstractmethod
    def log_evidence(self, sample: Sample, sampling: Sampling | None = None) -> Array:
        """The log marginal likelihood of the points: with their labels if these were random, else given them."""

    @abc.abstractmethod
    def expected_c(self) -> Array:
        """The expected class probabilities, (K,)."""

    @abc.abstractmethod
    def noise(self) -> Any:
        """The noise requests behind one population."""

    @abc.abstractmethod
    def draw(self, noise: Any) -> Population:
        """A population drawn from the model."""

    def update(self, sample: Sample, key: Array | None) -> Self:
        return self.condition(sample, as_sampling(self, sample.sampling), key)

    def sample(self, key: Array) -> Population:
        return self.draw(fill({"population": self.noise()}, seed_of(key), self.dtype)["population"])


_UNREAD = {"observed": "cannot learn from rows with gaps", "exposure": "has no size factors"}


def _check_reads(model: Model, sample: Any) -> None:
    for name, lack in _UNREAD.items():
        if getattr(sample, name, None) is not None and name not in model.reads:
            raise ValueError(f"A {type(model).__name__} {lack}, so it takes no {name}=.")


@singledispatch
def for_pattern(model: Model, observed: Any, **options: int) -> Any:
    """The model to condition on rows with this mask, which is a NumPy array if it is concrete.

    Args:
        options: `chains` and `draws`, if the caller gave them.
    """
    return model


def posterior_of(model: Model, sample: Any, sampling: Sampling | None, key: Array | None = None) -> Any:
    """Any model's posterior; NaN if the sample is marked."""
    _check_reads(model, sample)
    if isinstance(model, BuiltinModel):
        return model.condition(sample, sampling, key)
    given = model, dataclasses.replace(sample, sampling=sampling)
    if key is not None:
        message = _UPDATE_JUMPS.format(type(model).__name__)
        given = if_continuous(lambda pair, key: pair[0].update(pair[1], key), given, key, message)
    try:
        posterior = returned_thing(model, "update", call_method(given[0], "update", given[1], key), Model)
    except TypeError as error:
        if key is None:
            error.add_note(_NO_KEY.format(type(model).__name__))
        raise
    return poison_all(posterior, is_unmarked((model, sample.weights)))


def log_label_probability(c: Array, counts: Array) -> Array:
    """Of a sequence of labels with these counts, under known class probabilities."""
    return (counts * jnp.log(jnp.where(counts == 0, 1, c))).sum()


def _known_c(model: Model) -> Array | None:
    """A user's field c. A property of that name may be only the mean of a belief."""
    return vars(model).get("c")


def evidence_of(model: Model, sample: Sample, sampling: Sampling | None) -> Array:
    """Any model's log marginal likelihood: of the points with their labels if these were random, else given them."""
    _check_reads(model, sample)
    if isinstance(model, BuiltinModel):
        return model.log_evidence(sample, sampling)
    like = jax.ShapeDtypeStruct((), model.dtype)
    value = returned_array(model, "log_evidence", call_method(model, "log_evidence", sample), like, "a scalar")
    if sampling == "random":
        if (c := _known_c(model)) is None:
            raise NotImplementedError(
                f"The evidence of random labels needs known class probabilities, a field c, in {type(model).__name__}. "
                "Use sampling='stratified', which takes the labels as given."
            )
        value += log_label_probability(c, sample.class_weights().sum(1))
    return poison(value, is_unmarked((model, sample.weights)))


def effective_of(model: Model) -> Population:
    """Any model's effective population; NaN if the model is improper."""
    if isinstance(model, BuiltinModel):
        return model.effective()
    population = returned_thing(model, "effective", call_method(model, "effective"), Population)
    return poison_all(population, is_unmarked(model))


def expected_c_of(model: Model) -> Array:
    """Any model's expected class probabilities, (K,)."""
    if isinstance(model, BuiltinModel):
        return model.expected_c()
    return effective_of(model).c if (c := _known_c(model)) is None else c


def population_noise(model: Model) -> Any:
    """The noise requests behind one population of any model. Those of a user's are the words of a key."""
    return model.noise() if isinstance(model, BuiltinModel) else Bits((2,))


def draw_from(model: Model, noise: Any) -> Population:
    """A population drawn from any model; NaN if the model is improper."""
    if isinstance(model, BuiltinModel):
        return model.draw(noise)
    key = key_of(noise)
    drawn = call_method(reparameterised(model, type(model).sample, key), "sample", key)
    return poison_all(returned_thing(model, "sample", drawn, Population), is_unmarked(model))


SAMPLING_IS_NEEDED = (
    "The model does not know its class probabilities, so it needs sampling='random' (the class counts are evidence "
    "about them) or sampling='stratified' (the experimenter chose the counts)."
)


def as_sampling(model: Model, sampling: Sampling | None) -> Sampling | None:
    """How a sample was drawn, if that matters to the model."""
    sampling = checks.one_of("sampling", sampling, ("random", "stratified", None))
    if learns_c(model) and sampling is None:
        raise ValueError(SAMPLING_IS_NEEDED)
    return sampling


@singledispatch
def learns_c(model: Model) -> bool:
    """Whether class counts can be evidence, so that an update must know how the sample was drawn."""
    return False


@singledispatch
def for_averaging(model: Model) -> Any:
    """The model, marked where the derivatives of its draws do not average to that of their mean."""
    return model


@singledispatch
def scored_draw(model: Model, noise: Any) -> tuple[Population, Array | None]:
    """A drawn population; and, if a member was chosen, a factor of 1 that carries the derivative of that choice."""
    return draw_from(model, noise), None


@singledispatch
def expected_population(model: Model) -> Population:
    """The population whose parameters are the expected ones; NaN if they do not exist."""
    raise ValueError(f"A {type(model).__name__} has no parameters to average. Use obc.rules.optimal.")


@singledispatch
def is_ruled_out(model: Model, sample: Sample, sampling: Sampling | None) -> Array | bool:
    """Whether the sample is impossible, for a model that then has NaN as its evidence and posterior."""
    return False


@singledispatch
def diagnose_sample(model: Model, sample: Sample, sampling: Sampling | None) -> None:
    """Raise a `ValueError` if the model cannot weigh this concrete sample."""
