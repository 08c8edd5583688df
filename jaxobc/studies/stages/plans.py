"""A trial as a list of steps, each of which runs a stage on earlier values. Making one computes nothing."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxobc.base.samples import Sample
from jaxobc.base.things import Thing, wrapped
from jaxobc.base.types import T, is_key
from jaxobc.compiler import layout, shortcuts
from jaxobc.compiler.closures import users_code
from jaxobc.models.training import SampleRequest
from jaxobc.numerics.random.noise import Bits
from jaxobc.studies.design import Design, Scores, needs, source, totals
from jaxobc.studies.kernel import distinct_leaves
from jaxobc.studies.protocols import Part, Run
from jaxobc.studies.stages.traces import Stage, Value, stage_of, value_of, values_in


class Inseparable(Exception):
    """A result holds a user's functions, which may have closed over values that cannot leave their stage."""


class Step(NamedTuple):
    """A stage, and the numbers of the values that it reads and makes."""

    stage: Stage
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class _Recording(Run):
    """A run whose stages are programs of their own."""

    def group(self, function: Callable[..., T], *arguments: Any) -> T:
        with contextlib.suppress(Inseparable):
            return function(self, *arguments)
        return self(function, Run(), *arguments)


class Plan(_Recording):
    """Records the stages of a trial. One that is asked for twice on the same values is one step.

    Attributes:
        trials: About how many the sweep will run.
        arguments: The arrays that are given, by the numbers of their values.
        noise: The numbers of the values that are drawn, for the `requests`.
        varies: Whether each value differs between trials.
    """

    def __init__(self, trials: int) -> None:
        self.trials = trials
        self.values: list[Value] = []
        self.varies: list[bool] = []
        self.arguments: dict[int, Any] = {}
        self.requests: Any = None
        self.noise: list[int] = []
        self.steps: dict[Hashable, Step] = {}
        self._numbers: dict[int, int] = {}
        self._stages: dict[Hashable, Stage] = {}

    def _new(self, value: Value, varies: bool) -> int:
        self._numbers[id(value)] = len(self.values)
        self.values.append(value)
        self.varies.append(varies)
        return len(self.values) - 1

    def number_of(self, value: Value) -> int:
        return self._numbers[id(value)]

    def given(self, tree: T) -> T:
        """With a value in place of each array."""

        def value(array: Any) -> Value:
            aval = jax.typeof(array)
            number = self._new(value_of(aval.shape, aval.dtype, aval.weak_type), varies=False)
            self.arguments[number] = array if is_key(array) else np.asarray(array, aval.dtype)
            return self.values[number]

        return jax.tree.map(value, tree)

    def drawn(self, requests: Any, dtype: np.dtype) -> Any:
        """With a value in place of each request for noise."""
        noise = jax.tree.map(
            lambda each: value_of(each.shape, np.uint32 if isinstance(each, Bits) else dtype), requests
        )
        self.requests = requests
        self.noise = [self._new(value, varies=True) for value in jax.tree.leaves(noise)]
        return noise

    def stage(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Stage:
        return stage_of(function, arguments, self._stages)

    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        stage = self.stage(function, arguments)
        outline = stage.outline
        inputs = values_in(arguments)
        read = tuple(map(self.number_of, itertools.compress(inputs, outline.reads)))
        if (key := (stage.identity, read)) not in self.steps:
            varying = sum(self.varies[number] << place for place, number in enumerate(read))
            outputs = zip(outline.outputs, outline.depends, strict=True)
            made = tuple(self._new(value_of(*kind), bool(depends & varying)) for kind, depends in outputs)
            self.steps[key] = Step(stage, read, made)
        result = outline.result(inputs, [self.values[number] for number in self.steps[key].outputs])
        if users_code(result):
            raise Inseparable
        return result

    def steps_behind(self, results: Any) -> list[Step]:
        """The steps that these values depend on, in order."""
        wanted = {*map(self.number_of, jax.tree.leaves(results))}
        steps = []
        for step in reversed(self.steps.values()):
            if wanted.intersection(step.outputs):
                wanted.update(step.inputs)
                steps.append(step)
        return steps[::-1]

    def on_sample(self, sample: Any, size: int, largest: int) -> Run:
        return _OnSample(self, sample, size, largest) if isinstance(sample, Sample) else self


def _first_rows(sample: Sample, count: int) -> Sample:
    rows: dict[str, Any] = {name: each[:count] for name, each in sample.rows.items()}
    return dataclasses.replace(sample, **rows)


def _parts_in(tree: Any) -> list[Part]:
    return [node for node in jax.tree.leaves(tree, lambda node: isinstance(node, Part)) if isinstance(node, Part)]


@dataclasses.dataclass(frozen=True)
class _OnSample(_Recording):
    """Gives each stage as many rows of a padded sample as suit it, so that other sizes find it compiled."""

    plan: Plan
    sample: Sample
    size: int
    largest: int

    def given(self, tree: T) -> T:
        return self.plan.given(tree)

    def _rows(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> int:
        padded = self.sample.y.shape[0]
        if not any(leaf is self.sample.X for leaf in jax.tree.leaves(arguments)):
            return padded
        if not all(part.takes_padding for part in _parts_in(arguments)):
            return self.size
        if padded == self.largest:
            return padded
        outline = self.plan.stage(function, arguments).outline
        inputs = values_in(arguments)
        result = outline.result(inputs, [value_of(*each) for each in outline.outputs])
        keeps_rows = isinstance(result, Thing) and any(padded in leaf.shape for leaf in jax.tree.leaves(result))
        is_cheap = layout.wastes_little(outline.operations * self.plan.trials) and not keeps_rows
        return padded if is_cheap else self.largest

    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        rows = self._rows(function, arguments)
        if rows < self.sample.y.shape[0]:
            shorter = self.plan(_first_rows, self.sample, rows)
            pairs = zip(jax.tree.leaves(self.sample), jax.tree.leaves(shorter), strict=True)
            replaced = {id(old): new for old, new in pairs}
            arguments = jax.tree.map(lambda leaf: replaced.get(id(leaf), leaf), arguments)
        return self.plan(function, *arguments)


def numbers_in(values: list[Value]) -> int:
    return sum(math.prod(value.shape) for value in values)


def plan_of(study: Design, counts: Any, trials: int) -> tuple[Plan, list[Scores]]:
    """The plan of a study with these concrete class counts, and its results at each size."""
    plan = Plan(trials)
    truth = source(study)
    sizes = totals(study)
    rows = max(sizes)
    if not shortcuts.is_on("padding"):
        padded = sizes
    else:
        rows = rows if needs(study) else layout.roomy_rows(rows, math.prod(truth.space.shape), trials)
        padded = [rows] * len(sizes)
    distinct = distinct_leaves(study)
    outlined = wrapped(plan.given(distinct).whole())
    by_size = zip(np.array(sizes, truth.dtype), [None] * len(sizes) if counts is None else counts, padded, strict=True)
    requests = plan.given([SampleRequest(*each) for each in by_size])
    return plan, outlined.run_stages(plan, requests, plan.drawn(study.trial_noise(rows), truth.dtype))
