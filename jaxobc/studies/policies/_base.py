"""What a sequential study asks of a policy, and what it offers one at each step."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.types import Sampling
from jaxobc.numerics.random.counts import category
from jaxobc.numerics.random.noise import Uniform, fill
from jaxobc.populations.sampling import draw_points, sample_noise
from jaxobc.protocols import Model, Population
from jaxobc.studies.protocols import Part, Run


class Step(NamedTuple):
    """One policy's state, and the trial's supply of points. The policies of a trial share that supply.

    Attributes:
        counts: The points of each class so far.
        number: That of the step, from 0.
        pool: How many unlabelled points are offered.
    """

    posterior: Model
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

    def of_class(self, y: Array) -> tuple[Array, Array]:
        """A class's next point and its label, which is -1 if y is no class."""
        lane = self.counts[y].astype(jnp.int32) * len(self.counts) + y
        x = self.population.sample_from(y, self._noise("point", self.population.declared_noise(), lane))
        return x, jnp.where((y >= 0) & (y < len(self.counts)), y, -1)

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

    @abc.abstractmethod
    def next_point(self, key: Array, step: Step) -> tuple[Array, Array]:
        """A point and its label; the label -1 if no choice could be made."""

    def next_point_in_stages(self, run: Run, key: Array, step: Step) -> tuple[Array, Array]:
        return run(type(self).next_point, self, key, step)

    def is_done(self, key: Array, step: Step) -> Array | bool:
        """Whether to collect no more."""
        return False


def as_index(what: str, chosen: Any) -> Array:
    """What a user's function chose."""
    if chosen is None or jnp.shape(chosen) or not jnp.issubdtype(jax.typeof(chosen).dtype, jnp.integer):
        raise ValueError(f"A policy's function must return one integer, {what}.")
    return jnp.asarray(chosen).astype(jnp.int32)
