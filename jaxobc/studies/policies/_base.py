"""What a sequential study asks of a policy, and what it offers one at each step."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.base.types import Sampling
from jaxobc.numerics.random.counts import category
from jaxobc.numerics.random.noise import Uniform, fill
from jaxobc.populations.sampling import draw_points, sample_noise
from jaxobc.protocols import Model, Population
from jaxobc.studies.protocols import Part, Run


class Choice(NamedTuple):
    """A point and its label, which is -1 if no choice could be made; and the pool, in which that point has weight 0."""

    point: Array
    label: Array
    rest_of_pool: Sample | None = None


class Step(NamedTuple):
    """One policy's state, and the trial's supply of points. The policies of a trial share that supply.

    Attributes:
        posterior: That of the labelled points, by which the policy chooses and classifies.
        given_pools: That of all the points offered so far, if the policy chooses among them. Only it can judge errors.
        counts: The points of each class so far.
        number: That of the step, from 0.
        pool: How many unlabelled points are offered.
    """

    posterior: Model
    given_pools: Model | None
    counts: Array
    loss: Array | None
    population: Population
    seed: Array
    number: Array
    pool: int

    def _noise(self, name: str, requests: Any, lane: Array) -> Any:
        return fill({name: requests}, self.seed, self.counts.dtype, lane.astype(jnp.uint32))[name]

    def random_label(self) -> Array:
        return category(self.population.c, self._noise("label", Uniform(), self.number))

    def of_class(self, y: Array) -> Choice:
        """A class's next point and its label, which is -1 if y is no class."""
        lane = self.counts[y].astype(jnp.int32) * len(self.counts) + y
        x = self.population.sample_from(y, self._noise("point", self.population.declared_noise(), lane))
        return Choice(x, jnp.where((y >= 0) & (y < len(self.counts)), y, -1))

    def offered(self) -> tuple[Array, Array]:
        """This step's pool, and its hidden labels."""
        noise = self._noise("pool", sample_noise(self.population, self.pool), self.number)
        return draw_points(self.population, None, noise)


class Policy(Part, abc.ABC):
    """A way to choose the next labelled point."""

    on_host = has_costly_errors = False

    @property
    def sampling(self) -> Sampling:
        """Whether its labels are evidence about the class probabilities."""
        return "random"

    @property
    def pool_chains(self) -> int:
        """The Markov chains behind its posterior given the pools; 0 if it does not choose among points."""
        return 0

    @property
    def may_stop(self) -> bool:
        return False

    @abc.abstractmethod
    def next_point(self, key: Array, step: Step) -> Choice:
        """What it takes at this step."""

    def next_point_in_stages(self, run: Run, key: Array, step: Step) -> Choice:
        return run(type(self).next_point, self, key, step)

    def is_done(self, key: Array, step: Step) -> Array | bool:
        """Whether to collect no more."""
        return False


def as_index(what: str, chosen: Any) -> Array:
    """What a user's function chose."""
    if chosen is None or jnp.shape(chosen) or not jnp.issubdtype(jax.typeof(chosen).dtype, jnp.integer):
        raise ValueError(f"A policy's function must return one integer, {what}.")
    return jnp.asarray(chosen).astype(jnp.int32)
