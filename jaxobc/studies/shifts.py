"""Truths whose training samples differ from the population that scores the classifiers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect, expect_match
from jaxobc.base.functions import as_pytree, is_users_function
from jaxobc.base.label_noise import as_recording
from jaxobc.base.poison import is_unmarked, poison
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.things import name_of, unwrapped, wrapped
from jaxobc.base.types import Data
from jaxobc.compiler.programs import result_shapes
from jaxobc.models.training import SampleRequest, Training, draw_training, offers_statistics, training_noise
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.random.counts import category
from jaxobc.numerics.random.noise import Bits, Uniform, fill, key_of
from jaxobc.protocols import Model, Population
from jaxobc.studies.study import as_truth
from jaxobc.studies.truths import AlteredSamples, Truth, TruthWrapper, as_source, at_fixed_noise, mean_c

_JUMPS = "Which labels are wrong jumps as the noise moves, so there is no derivative in it. Stop its gradient."


class WithLabelNoise(AlteredSamples):
    """A truth whose training labels are recorded with mistakes. Make one with `with_label_noise`.

    Attributes:
        recording: P(recorded label | true label), at [recorded, true].
    """

    recording: Array

    def row_noise(self) -> dict[str, Any]:
        return {"recording": Uniform()}

    def altered(self, sample: Sample, noise: Any) -> Sample:
        """Each class's own label is tried first, so more noise keeps the mistakes of less."""
        classes = np.arange(self.classes)
        steps = no_derivative(self.recording, _JUMPS)[np.add.outer(classes, classes) % self.classes, classes[:, None]]
        step = jax.vmap(category, (None, 0, 0))(steps, noise["recording"], sample.y)
        weights = poison(sample.weights, is_unmarked(self.recording))
        return dataclasses.replace(sample, y=(sample.y + step) % self.classes, weights=weights)


def with_label_noise(truth: Any, noise: Data) -> WithLabelNoise:
    """A study's truth whose training labels are sometimes wrong.

    Rules and estimators take the recorded labels for true, and classifiers are scored on the true labels. A stratified
    study fixes the true class counts, not the recorded ones. The source of `two_domains` keeps its own labels.

    The study draws points, not statistics. With one key they are those that `truth` itself gives with
    ``draw="points"``, and a higher rate spoils more of the same labels.

    Args:
        truth: Any truth that a `Study` takes.
        noise: A scalar, the probability that a label is wrong; it is then any other with equal probability. Or (K, K),
            the probability of each recorded label given the true one, at [recorded, true], so that columns sum to 1.

    Returns:
        A `truth` for `Study`. A `SequentialStudy` does not take it.

    Raises:
        ValueError: If `noise` has another shape or does not hold such probabilities, or the truth has label noise
            already.

    Examples:
        >>> truth = obc.with_label_noise(obc.discrete_population(p=[[1, 0], [0, 1]]), 1.0)
        >>> study = obc.Study(truth=truth, rules={"votes": obc.rules.histogram()}, sizes=[10])
        >>> obc.simulate(jax.random.key(0), study, 1).error.item()
        1.0
    """
    truth = as_truth(truth)
    inner = as_source(truth)
    has_noise = inner.holds(lambda node: isinstance(node, WithLabelNoise))
    checks.require(not has_noise, "The truth already has label noise. Give the one without it the matrices' product.")
    return WithLabelNoise(truth, as_recording("noise", noise, inner.classes, inner.dtype))


class WithTraining(TruthWrapper):
    """A truth whose samples come from an `other` population. Make one with `with_training`."""

    other: Any

    def _truth_and_other(self, noise: Any) -> tuple[Truth, Population]:
        """One trial's truth, and the population of its samples."""
        truth = self.inner.realised(noise)
        if isinstance(self.other, Population):
            return truth, self.other
        other = self.other(key_of(noise["training"]), unwrapped(truth.population))
        expect("What other returns", other, Population)
        return truth, wrapped(_matching("what other returns", other, truth))

    def _population_noise(self) -> dict[str, Any]:
        return {"population": self.inner.source_noise(), "training": Bits((2,))}  # type: ignore[attr-defined]

    def _truth_and_other_from(self, words: Array) -> tuple[Truth, Population]:
        return self._truth_and_other(fill(self._population_noise(), words, self.dtype))

    @functools.cached_property
    def _abstract_other(self) -> Population:
        return result_shapes(lambda words: self._truth_and_other_from(words)[1], jax.ShapeDtypeStruct((2,), jnp.uint32))

    @property
    def is_gaussian(self) -> bool:
        return offers_statistics(self._abstract_other)

    def expected_c(self) -> Array:
        """The truth's own, which may be exact, if a function leaves the class probabilities as they are."""
        if isinstance(self.other, Population):
            return self.other.c

        def both(words: Array) -> tuple[Array, Array]:
            truth, other = self._truth_and_other_from(words)
            return truth.expected_c(), other.c

        own, other = at_fixed_noise(both)
        is_unchanged = (abs(own - other) <= 4 * jnp.finfo(own.dtype).eps * own).all()
        return jnp.where(is_unchanged, self.inner.expected_c(), mean_c(other))

    def noise(self, rows: int, needs: Needs | None, random: bool) -> Any:
        return self._population_noise() | training_noise(self._abstract_other, rows, needs, random)

    def realised(self, noise: Any) -> "WithTraining":
        return WithTraining(*self._truth_and_other(noise))

    def sample(self, request: SampleRequest, noise: Any) -> Training:
        return draw_training(self.other, request, noise)


def _matching(name: str, other: Population, truth: Truth) -> Population:
    """A population whose points the truth's rules can take."""
    expect_match("The truth", truth, name, other)
    if other.dtype != truth.dtype:
        raise ValueError(f"The truth is {truth.dtype}, but {name} is {other.dtype}.")
    return other


def with_training(
    truth: Model | Population | Callable[[Array], Population],
    other: Population | Callable[[Array, Population], Population],
) -> WithTraining:
    """A study's truth whose training samples come from another population.

    Classifiers are still scored on `truth`. A stratified total is split by the class probabilities of `other`.

    With one key, the study has the populations and the random numbers of a study of `truth` alone, provided that both
    draw points or both draw statistics.

    Args:
        truth: A model, a population or a ``function(key)``, as in `Study`.
        other: The population that every sample comes from. Or a ``function(key, population)`` that JAX can trace, and
            that makes it from each trial's true population.

    Returns:
        A `truth` for `Study`, `with_gaps` or `with_label_noise`. A `SequentialStudy` does not take it.

    Raises:
        ValueError: If the two differ in their classes, features or dtype, `other` is a model, or `truth` is a `Dataset`
            or is already wrapped. What a function returns is checked when the `Study` is made.

    Examples:
        >>> truth = obc.discrete_population(p=[[0.8, 0.2], [0.3, 0.7]])
        >>> swapped = obc.with_training(truth, lambda key, population: obc.discrete_population(p=population.p[::-1]))
        >>> study = obc.Study(truth=swapped, rules={"votes": obc.rules.histogram()}, sizes=[200])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1).error.item():.2f}")
        0.75
    """
    own = as_truth(truth)
    if isinstance(own, Truth):
        advice = " Apply with_gaps and with_label_noise to its result." * isinstance(own, AlteredSamples)
        raise ValueError(
            f"with_training needs a model, a population or a function as the truth, not a {name_of(own)}.{advice}"
        )
    if callable(other) and is_users_function(other):
        return WithTraining(own, as_pytree(other))
    population = expect("other, unless it is a function,", cast(Population, other), Population)
    return WithTraining(own, _matching("other", population, as_source(own)))
