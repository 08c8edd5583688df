"""The moves of a Markov chain over uncertain labels: draw them given a population, and a population given them."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.compiler.batching import at_each_point
from jaxobc.numerics.random.noise import Uniform, fill, seed_of
from jaxobc.numerics.special import masked_log
from jaxobc.numerics.sums import scaled_products
from jaxobc.populations.exposed import for_row
from jaxobc.populations.queries import joint
from jaxobc.protocols import Model, Population
from jaxobc.protocols.model import evidence_of, known_c


def is_certain(sample: Sample) -> Array:
    """Whether what each row records leaves only one true label."""
    return (sample.label_likelihoods() > 0).sum(1) == 1


def certain_rows(sample: Sample) -> Sample:
    """The sample in which the other rows have weight 0."""
    y = sample.label_likelihoods().argmax(1).astype(sample.y.dtype)
    return sample.with_labels(y, sample.weights * is_certain(sample).astype(sample.weights.dtype))


def admitted(sample: Sample, seed: Array, progress: Array) -> Array:
    """1 for each row that counts yet, and 0 for the others, as the `progress` of a chain's start goes from 0 to 1.

    Rows without labels come in a few at a time, so that the labelled ones say which cluster is which class.
    """
    dtype = sample.weights.dtype
    if sample.labelled is None:
        return jnp.ones_like(sample.weights)
    turns = fill({"turns": Uniform(sample.y.shape)}, seed, dtype)["turns"]
    share = jnp.exp((progress.astype(dtype) - 1) * math.log(len(sample.y)))
    return (sample.labelled | (turns < jnp.where(progress > 0, share, 0))).astype(dtype)


class LabelSweep(NamedTuple):
    """A prior and its sample. The true labels are held as counts, (K, n): each row's weight in each class.

    Attributes:
        informed: The model after the rows whose labels are certain.
        has_copies: Whether a row may stand for several points, which can fall in different classes.
    """

    prior: Model
    informed: Model
    sample: Sample
    has_copies: bool

    @staticmethod
    def of(prior: Model, sample: Sample, key: Array, has_copies: bool = False) -> "LabelSweep":
        return LabelSweep(prior, prior.update_in_chain(certain_rows(sample), None, key), sample, has_copies)

    def _odds(self, population: Population, reads_points: Array | bool) -> Array:
        """The odds of each row's true label, (K, n). A point that the population cannot give says nothing."""
        sample = self.sample

        def of_row(row: tuple[Any, ...]) -> Array:
            x, observed, exposure, likelihoods = row
            c, logs = joint(for_row(population, exposure), x, observed)
            weights = c * likelihoods
            says_nothing = ((weights <= 0) | jnp.isneginf(logs)).all() | jnp.logical_not(reads_points)
            return scaled_products(jnp.where(says_nothing, likelihoods, weights), jnp.where(says_nothing, 0, logs))[0]

        rows = sample.X, sample.observed, sample.exposure, sample.label_likelihoods()
        return at_each_point(of_row, rows, population).T

    def labels(self, population: Population, key: Array, reads_points: Array | bool = True) -> Array:
        """Counts drawn given a population; NaN if that is marked."""
        weights = self.sample.weights
        odds = jnp.where((weights == 0)[None], 1, self._odds(population, reads_points))
        is_sound = ~jnp.isnan(odds.sum() + population.c.sum())
        if not self.has_copies:
            ends = [odds[0]]
            for k in range(1, len(odds)):
                ends.append(ends[-1] + odds[k])
            target = ends[-1] * fill({"labels": Uniform(weights.shape)}, seed_of(key), odds.dtype)["labels"]
            y = sum((end <= target).astype(jnp.int32) for end in ends[:-1]) + jnp.zeros_like(self.sample.y)
            return self.sample.with_labels(y, poison(weights, is_sound)).class_weights()
        chances = (odds / odds.sum(0, keepdims=True)).T
        certain = is_certain(self.sample)
        drawn = jax.random.multinomial(key, jnp.where(certain, 0, weights), chances, dtype=odds.dtype)
        return poison(jnp.where(certain[:, None], weights[:, None] * chances, drawn).T, is_sound)

    def completed(self, counts: Array) -> Sample:
        """The sample with these true labels, which came by chance. With copies it has each row once for each class."""
        sample = self.sample.with_sampling("random")
        if not self.has_copies:
            return sample.with_labels(counts.argmax(0).astype(sample.y.dtype), counts.sum(0))
        classes, count = counts.shape
        rows: dict[str, Any] = {name: jnp.concatenate([each] * classes) for name, each in sample.rows.items()}
        y = jnp.repeat(jnp.arange(classes, dtype=sample.y.dtype), count)
        return dataclasses.replace(sample, **rows).with_labels(y, counts.ravel())

    def _uncertain(self, counts: Array) -> Array:
        return counts * (~is_certain(self.sample)).astype(counts.dtype)[None]

    def posterior(self, counts: Array, population: Population, key: Array) -> Any:
        """The model given these labels. One update takes all the rows, unless only some may be evidence about c."""
        if self.sample.sampling == "random" or known_c(self.prior) is not None:
            return self.prior.update_in_chain(self.completed(counts), population, key)
        first, second = jax.random.split(key)
        informed = self.prior.update_in_chain(certain_rows(self.sample), population, first)
        return informed.update_in_chain(self.completed(self._uncertain(counts)), population, second)

    def exchanged(self, counts: Array, key: Array) -> Array:
        """A Metropolis move, which proposes that two classes exchange all their uncertain rows.

        Draws of single labels never cross from clusters under the wrong names to those under the right ones. The move
        needs the evidence, so a model that has none stays where it is.
        """
        pairing, acceptance = jax.random.split(key)
        classes = len(counts)
        pair = jax.random.permutation(pairing, classes)[:2]
        moved = self._uncertain(counts)
        proposed = moved[jnp.arange(classes, dtype=pair.dtype).at[pair].set(pair[::-1])]

        def log_probability(counts: Array) -> Array:
            recorded = jnp.where(counts > 0, counts * masked_log(self.sample.label_likelihoods().T), 0)
            return evidence_of(self.informed, self.completed(counts)) + recorded.sum()

        try:
            before, after = jax.vmap(log_probability)(jnp.stack([moved, proposed]))
        except NotImplementedError:
            return counts
        is_accepted = jnp.log(jax.random.uniform(acceptance, dtype=counts.dtype)) < after - before
        return jnp.where(is_accepted, counts - moved + proposed, counts)
