"""A study's fields, and what follows from them: its truth, its parts, and what each trial has to draw."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.samples import Needs
from jaxobc.base.types import Sampling, pytree, static
from jaxobc.compiler import shortcuts
from jaxobc.compiler.calls import jit
from jaxobc.models.training import SampleRequest
from jaxobc.numerics.random.counts import apportion
from jaxobc.numerics.random.noise import key_of
from jaxobc.populations.sampling import Size, total_of
from jaxobc.protocols import Model, Population
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import RouteMethod
from jaxobc.studies.dataset import Dataset
from jaxobc.studies.protocols import Estimator, Metric, Part, Rule, Run
from jaxobc.studies.truths import Truth, as_source

Draw = Literal["auto", "statistics", "points"]
_SIZES_AT_ONCE = 64  # so that more sizes compile nothing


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
    estimate_on: tuple[tuple[str, tuple[str, ...]], ...] = static(default=(), kw_only=True)

    method: ClassVar[RouteMethod] = "auto"

    @property
    def series(self) -> dict[str, list[str]]:
        """The names of the estimates and the metrics in its results."""
        return {"estimator": [*self.estimators], "metric": [*self.metrics]}

    @abc.abstractmethod
    def trial_noise(self, rows: int = 0) -> Any:
        """The requests for the noise behind one trial, whose samples may be padded to so many rows."""

    @abc.abstractmethod
    def run_trial(self, counts: Array | None, noise: Any) -> Any:
        """The `Integrals` of one trial, with the sizes along the last axis."""

    @abc.abstractmethod
    def run_stages(self, run: Run, requests: list[SampleRequest], noise: Any) -> list["Scores"]:
        """The same trial, size by size."""


class Scores(NamedTuple):
    """A trial's values at one size, each list in the order of the rules."""

    errors: list[Integral]
    estimates: list[list[Integral]]
    metrics: list[list[Integral]]


def begun(truth: Truth, noise: Any) -> tuple[Truth, dict[str, Array]]:
    """A trial's first stage: its truth, and a key for each purpose."""
    return truth.realised(noise), {purpose: key_of(words) for purpose, words in noise["keys"].items()}


def source(study: Design) -> Truth:
    return as_source(study.truth)


def parts(study: Design) -> list[tuple[str, Part]]:
    kinds = ("rules", "estimators", "metrics")
    return [(f"{kind}[{name!r}]", part) for kind in kinds for name, part in getattr(study, kind).items()]


def skipped(study: Design) -> frozenset[tuple[str, str]]:
    """Each rule and estimator that `estimate_on` keeps apart."""
    return frozenset((rule, name) for name, chosen in study.estimate_on for rule in study.rules if rule not in chosen)


def skipped_estimate(run: Run, dtype: np.dtype) -> Integral:
    """The NaN that stands for an estimate which `estimate_on` leaves out."""
    return run.given(Integral(*np.full(2, np.nan, dtype)))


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


def class_counts(study: Design) -> Any:
    """The (size, class) counts of a stratified study, in NumPy unless they are traced."""
    if study.sampling == "random":
        return None
    truth = source(study)
    count = len(study.sizes)
    padded = np.pad(np.array(totals(study), truth.dtype), (0, -count % _SIZES_AT_ONCE))
    split = _apportioned(truth, padded)
    xp = checks.namespace(split)
    given = np.array([(-1,) * truth.classes if isinstance(size, int) else size for size in study.sizes], truth.dtype)
    return xp.where(given < 0, xp.asarray(split)[:count], given)


@jit()
def _apportioned(truth: Truth, totals: Any) -> Array:
    return jax.vmap(apportion, (0, None))(totals, truth.expected_c())
