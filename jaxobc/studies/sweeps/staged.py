"""A trial as one program for each stage. The host takes a block of trials through them."""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec

from jaxobc.compiler import layout, target
from jaxobc.compiler.executables import Executable
from jaxobc.compiler.layout import CallShape
from jaxobc.numerics.random.noise import fill
from jaxobc.studies.blocks import HOST_BLOCK, block_size, trials_in_memory
from jaxobc.studies.design import Design, Scores
from jaxobc.studies.kernel import Integrals, Trials
from jaxobc.studies.stages.blocks import StageLayout, over_block
from jaxobc.studies.stages.plans import Step, numbers_in, plan_of
from jaxobc.studies.sweeps import moments
from jaxobc.studies.sweeps.engines import AXIS, COUNTER, EVERYWHERE, SEED, Cost, Count, Engine, Point


class StagedPoint(Point):
    """A study traced stage by stage.

    Attributes:
        results: The numbers of the values in each size's `Scores`.
        spent: For each step, the values that no later one needs.
        uses: How often a trial runs each stage. A short sweep counts one use, so that more of them compile nothing.
    """

    def __init__(self, study: Design, counts: Any, devices: tuple[Any, ...], trials: Count) -> None:
        super().__init__(study, devices, trials)
        devices = self.devices
        self.plan, scores = plan_of(study, counts, self.trials)
        plan = self.plan
        self.steps = plan.steps_behind(scores)
        self.results = jax.tree.map(plan.number_of, scores)
        self.arguments = [*plan.arguments.values()]
        self.calls_python = any(step.stage.outline.calls_python for step in self.steps)
        self.spent, self.alive = self._lifetimes()
        stages = {step.stage.identity: step.stage for step in self.steps}
        counted = (step.stage.identity for step in self.steps) if layout.is_long() else stages.keys()
        self.uses = collections.Counter(counted)
        self.layouts = {name: StageLayout.of(study, stage, devices, self.trials) for name, stage in stages.items()}
        if target.is_cpu():  # each stage loops over as many trials as suit it, so that another rule changes no other
            most = min(layout.trials_in_stages(*trials), trials_in_memory(self.alive, self.dtype, devices))
            self.room = layout.trials_in_block(max(math.prod(plan.values[each].shape) for each in plan.noise), most)
        else:
            whole = max(each.outline.footprint for each in stages.values())._replace(alive=self.alive)
            self.room = block_size(whole, self.dtype, self.on_host, devices)
        wiring = tuple((step.stage.identity, step.inputs, step.outputs) for step in self.steps)
        results = tuple(jax.tree.leaves(self.results)), jax.tree.structure(self.results)
        places = tuple(plan.arguments), repr(plan.requests)
        self.program = wiring, results, places, self.room, *self.layouts.values(), *self.types()

    def _size(self, numbers: Any) -> int:
        """How many numbers each trial holds in these values. Those that all trials share do not count."""
        return numbers_in([self.plan.values[each] for each in numbers if self.plan.varies[each]])

    def _lifetimes(self) -> tuple[list[set[int]], int]:
        """What is spent after each step, and the most numbers that a trial holds at once."""
        needed = set(jax.tree.leaves(self.results))
        held = most = self._size(needed)
        spent = []
        for step in reversed(self.steps):
            spent.append({*step.inputs, *step.outputs} - needed)
            needed |= spent[-1]
            held += self._size(spent[-1])
            most = max(most, held + step.stage.outline.footprint.alive)
            held -= self._size(step.outputs)
        return spent[::-1], most

    def trials_in_call(self) -> int:
        """Heavy trials fill only part of a block, so that a few can use all cores and be interrupted."""

        def cost(trials: int) -> float:
            stages = (step.stage for step in self.steps)
            run = ((each, max(trials, min(self.layouts[each.identity].trials, self.room))) for each in stages)
            return sum(layout.CALL + stage.outline.operations * count for stage, count in run) / trials

        most = min(self.room, HOST_BLOCK) if self.on_host else self.room
        if cost(most) < layout.HEAVY_TRIAL:
            return most
        return min(2**power for power in range(most.bit_length()) if cost(2**power) <= 1.02 * cost(most))

    def should_fuse(self, sizes: int, is_alone: bool) -> bool:
        outlines = [step.stage.outline for step in self.steps]
        passed = self._size(self.plan.noise) + sum(self._size(step.outputs) for step in self.steps)
        calls = len(outlines) + 4  # the noise, and the moments on the host
        overhead = calls * layout.CALL / min(self.room, layout.CPU_BLOCK[1]) + passed * layout.HANDOVER
        overhead += len(jax.tree.leaves(self.results)) * layout.MOMENT
        distinct = sum({each.program: each.equations for each in outlines}.values())
        copies = max(sum(each.equations for each in outlines) // sizes - distinct, 0)
        work = sum(each.operations for each in outlines)
        return layout.fuses(self.trials, work, overhead, distinct, copies, is_alone)

    def engine(self, trials: int, points: int, keeps: bool) -> Engine:
        shape = layout.call_shape(self.room, -(-trials // len(self.devices)), points, keeps=True)
        return _Staged(self, shape._replace(steps=1), keeps)


def _places(results: list[Scores]) -> Integrals:
    """Where each of a trial's results stands among their leaves, counting from 1. One that is absent is at 0."""
    leaves, structure = jax.tree.flatten(results)
    numbered = jax.tree.unflatten(structure, np.arange(1, len(leaves) + 1))
    by_size = [Integrals.of(each, np.dtype(np.int32), np) for each in numbered]
    return jax.tree.map(lambda *places: np.stack(places, -1), *by_size)


class _Staged(Engine):
    """A value is an array with an axis of points first, and one of trials last if it varies."""

    def __init__(self, point: StagedPoint, shape: CallShape, keeps: bool) -> None:
        super().__init__(point, shape, keeps)
        self._point = point
        self._plan = point.plan
        self._results, self._structure = jax.tree.flatten(point.results)
        self._places = _places(point.results)
        if target.is_cpu():
            self.stride = self.most = point.trials_in_call()
        self._noise = self._noise_program()
        programs: dict[Any, Executable] = {}
        self._programs = []
        for step in point.steps:
            key = step.stage.identity, *(self._plan.varies[each] for each in step.inputs)
            if key not in programs:
                programs[key] = self._stage_program(step)
            self._programs.append(programs[key])
        self._summary = None if target.is_cpu() else self._moments_program()
        self.executables = [*programs.values(), self._noise, *filter(None, [self._summary])]

    def _spec(self, number: int) -> PartitionSpec:
        leading = (None,) * (1 + self._plan.values[number].ndim)
        return PartitionSpec(*leading, AXIS) if self._plan.varies[number] else EVERYWHERE

    def _input(self, number: int) -> tuple[tuple[int, ...], Any, PartitionSpec]:
        value = self._plan.values[number]
        trials = (self.shape.block * len(self.devices),) * self._plan.varies[number]
        return (self.shape.points, *value.shape, *trials), value.dtype, self._spec(number)

    def _at_points(self, function: Callable[..., Any], shared: int) -> Callable[..., Any]:
        """The function mapped over the grid points, which share its first `shared` arguments."""

        def mapped(*inputs: Any) -> Any:
            bound = functools.partial(function, *inputs[:shared])
            if self.shape.points > 1:
                return jax.vmap(bound, axis_size=self.shape.points)(*inputs[shared:])
            return jax.tree.map(lambda each: each[None], bound(*(each[0] for each in inputs[shared:])))

        return mapped

    def _offsets(self) -> Array:
        return self.device_index() * self.shape.block + jnp.arange(self.shape.block, dtype=jnp.uint32)

    def _noise_program(self) -> Executable:
        requests = self._plan.requests
        dtype = self._point.dtype

        def noise(seed: Array, first: Array) -> list[Array]:
            return jax.tree.leaves(fill(requests, seed, dtype, first + self._offsets()))

        identity = "noise", repr(requests), dtype, self.shape
        drawn = [self._plan.values[each] for each in self._plan.noise]
        cost = Cost(layout.DRAW * numbers_in(drawn), layout.DRAW * len(drawn))
        specs = [*map(self._spec, self._plan.noise)]
        return self.compiled("noise", identity, cost, self._at_points(noise, shared=2), [SEED, COUNTER], specs)

    def _stage_program(self, step: Step) -> Executable:
        stage = step.stage
        reads = tuple(self._plan.varies[each] for each in step.inputs)
        makes = tuple(self._plan.varies[each] for each in step.outputs)
        own = self._point.layouts[stage.identity].within(self.shape.block)
        function = self._at_points(functools.partial(over_block, stage, own, self.shape.block, reads, makes), shared=1)
        inputs = [COUNTER, *map(self._input, step.inputs)]
        identity = stage.identity, own, self.shape, reads, makes
        specs = [*map(self._spec, step.outputs)]
        cost = Cost(stage.outline.operations * self._point.uses[stage.identity], stage.outline.equations)
        return self.compiled(stage.title, identity, cost, function, inputs, specs)

    def _moments(self, results: Sequence[Any], wanted: Any, xp: Any) -> tuple[Any, Trials | None]:
        """The moments of a block, and any trials to keep."""
        rows = [xp.broadcast_to(each, wanted.shape) for each in (0, *results)]

        def stacked(places: np.ndarray) -> Any:
            """The rows at these places. Indexing one stacked table would take a GPU's compiler seconds longer."""
            return xp.array([rows[each] for each in places.flat], self._point.dtype).reshape(*places.shape, len(wanted))

        trials = jax.tree.map(stacked, self._places)
        return moments.summarise(trials, wanted), trials.by_trial() if self.keeps else None

    def _moments_program(self) -> Executable:
        """An accelerator takes a block's moments itself, since its trials are too many for the host."""

        def at_point(count: Array, *values: Array) -> Any:
            return self._moments(values, self._offsets() < count, jnp)

        def summary(*inputs: Array) -> Any:
            table, kept = self._at_points(at_point, shared=1)(*inputs)
            return table[None], jax.tree.map(lambda values: values.swapaxes(0, 1), kept)

        inputs = [COUNTER, *map(self._input, self._results)]
        identity = "moments", self._structure, self._point.dtype, self.shape, self.keeps
        return self.compiled("moments", identity, Cost(0, 0), summary, inputs, PartitionSpec(AXIS))

    def run(self, arguments: Any, seed: np.ndarray, first: np.uint32, count: np.uint32) -> tuple[Any, Trials | None]:
        values = dict(zip(self._plan.arguments, arguments, strict=True))
        values.update(zip(self._plan.noise, self._noise.run(seed, first), strict=True))
        wanted = jax.device_put(count, self.sharding())
        for step, program, spent in zip(self._point.steps, self._programs, self._point.spent, strict=True):
            values.update(zip(step.outputs, program.run(wanted, *map(values.get, step.inputs)), strict=True))
            for number in spent:
                del values[number]
        results = [values[number] for number in self._results]
        if self._summary:
            return self._summary.run(wanted, *results)
        on_host = [np.asarray(each)[0] for each in results]
        with np.errstate(all="ignore"):
            table, kept = self._moments(on_host, np.arange(self.shape.block) < count, np)
        return table[None, None], jax.tree.map(lambda values: values[:, None], kept)
