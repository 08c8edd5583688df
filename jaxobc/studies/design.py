"""A study's fields, and what follows from them: its truth, its parts, and what each trial has to draw."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.samples import Needs
from jaxobc.base.types import Sampling, pytree, static
from jaxobc.compiler import shortcuts
from jaxobc.compiler.calls import jit
from jaxobc.numerics.random.counts import apportion
from jaxobc.populations.sampling import Size, total_of
from jaxobc.protocols import Model, Population
from jaxobc.studies.dataset import Dataset
from jaxobc.studies.protocols import Estimator, Metric, Part, Rule
from jaxobc.studies.truths import Truth, as_source

Draw = Literal["auto", "statistics", "points"]


@pytree
class Design(abc.ABC):
    """The checked fields of a `Study`, and what the kernel asks of each kind of study."""

    truth: Model | Population | Dataset | Callable[[Array], Population]
    rules: Mapping[str, Rule]
    estimators: Mapping[str, Estimator]
    metrics: Mapping[str, Metric]
    loss: Array | None
    sizes: tuple[Size, ...] = static()
    sampling: Sampling = static()
    samples: int = static()
    draw: Draw = static()

    @property
    def series(self) -> dict[str, list[str]]:
        """The names of the estimates and the metrics in its results."""
        return {"estimator": [*self.estimators], "metric": [*self.metrics]}

    @abc.abstractmethod
    def trial_noise(self) -> Any:
        """The requests for the noise behind one trial."""

    @abc.abstractmethod
    def run_trial(self, counts: Array | None, noise: Any) -> Any:
        """The `Integrals` of one trial, with the sizes along the last axis."""


def source(study: Design) -> Truth:
    return as_source(study.truth)


def parts(study: Design) -> list[tuple[str, Part]]:
    kinds = ("rules", "estimators", "metrics")
    return [(f"{kind}[{name!r}]", part) for kind in kinds for name, part in getattr(study, kind).items()]


def totals(study: Design) -> list[int]:
    return [total_of(size) for size in study.sizes]


def needs(study: Design) -> Needs | None:
    """The statistics that the study draws, or None if it draws points."""
    wanted = [part.needs for _, part in parts(study)]
    known = [each for each in wanted if each is not None]
    refused = study.draw == "points" or (study.draw == "auto" and not shortcuts.is_on("drawn statistics"))
    if refused or len(known) < len(wanted) or not source(study).is_gaussian:
        return None
    return Needs(*map(any, zip(*known, strict=True)))


def class_counts(study: Design) -> Array | None:
    """The (size, class) counts of a stratified study."""
    return None if study.sampling == "random" else _class_counts(source(study), study.sizes)


@jit(1)
def _class_counts(truth: Truth, sizes: tuple[Size, ...]) -> Array:
    c = truth.expected_c()
    split = jax.vmap(apportion, (0, None))(jnp.array([total_of(size) for size in sizes], c.dtype), c)
    given = np.array([(-1,) * len(c) if isinstance(size, int) else size for size in sizes], c.dtype)
    return jnp.where(given < 0, split, given)
