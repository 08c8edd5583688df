"""A whole trial as one program, which loops over blocks. It suits many trials that are too light to run in stages."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec

from jaxobc.compiler.fusion import fenced
from jaxobc.compiler.layout import MOST_BLOCKS, CallShape, call_shape
from jaxobc.numerics.random.noise import fill
from jaxobc.studies.blocks import block_size
from jaxobc.studies.design import Design
from jaxobc.studies.kernel import Integrals, Trials, distinct_leaves, whole_trial
from jaxobc.studies.stages.blocks import StageLayout, over_trials
from jaxobc.studies.stages.plans import Plan
from jaxobc.studies.sweeps import moments
from jaxobc.studies.sweeps.engines import AXIS, COUNTER, EVERYWHERE, SEED, Cost, Count, Engine, Point


class FusedPoint(Point):
    """A study traced as a single stage."""

    def __init__(self, study: Design, counts: Any, devices: tuple[Any, ...], trials: Count) -> None:
        super().__init__(study, devices, trials)
        plan = Plan(self.trials)
        self.requests = study.trial_noise()
        inputs = *plan.given((distinct_leaves(study), counts)), plan.drawn(self.requests, self.dtype)
        self.stage = plan.stage(whole_trial, inputs)
        outline = self.stage.outline
        self.arguments = [*plan.arguments.values()]
        self.calls_python = outline.calls_python
        self.alive = outline.footprint.alive
        self.room = block_size(outline.footprint, self.dtype, self.on_host, self.devices)
        own = StageLayout.of(study, self.stage, self.devices, self.trials * len(study.sizes))
        self.layout = own._replace(trials=self.room, is_unrolled=False)  # the trial unrolls itself
        wiring = outline.reads, outline.sources, outline.structure
        self.program = self.stage.identity, wiring, repr(self.requests), self.layout, *self.types()

    def engine(self, trials: int, points: int, keeps: bool) -> Engine:
        return _Fused(self, call_shape(self.room, -(-trials // len(self.devices)), points, keeps), keeps)


class _Fused(Engine):
    def __init__(self, point: FusedPoint, shape: CallShape, keeps: bool) -> None:
        super().__init__(point, shape, keeps)
        arguments = [((shape.points, *each), dtype, EVERYWHERE) for each, dtype in point.types()]
        inputs = [SEED, COUNTER, COUNTER, *arguments]
        self._point = point
        identity = "fused", point.program, shape, keeps
        cost = Cost(point.stage.outline.operations, point.stage.outline.equations)
        self.executables = [self.compiled("trial", identity, cost, self._blocks, inputs, PartitionSpec(AXIS))]

    def run(self, arguments: Any, seed: np.ndarray, first: np.uint32, count: np.uint32) -> tuple[Any, Trials | None]:
        return self.executables[0].run(seed, first, count, *arguments)

    def _block(self, arguments: Any, seed: Array, lanes: Array) -> Integrals:
        point = self._point
        outline = point.stage.outline
        noise = jax.tree.leaves(fenced(fill(point.requests, seed, point.dtype, lanes)))
        inputs = [*arguments, *noise]
        varies = tuple(itertools.compress([False] * len(arguments) + [True] * len(noise), outline.reads))
        read = [*itertools.compress(inputs, outline.reads)]
        return outline.result(inputs, over_trials(point.stage, point.layout.within(len(lanes)), varies, read))

    def _blocks(self, seed: Array, first: Array, count: Array, *arguments: Array) -> Any:
        block, steps, points = self.shape
        devices = len(self.devices)

        def at_point(step: Array, own: Any) -> tuple[Array, Trials | None]:
            offsets = (step * devices + self.device_index()) * block + jnp.arange(block, dtype=jnp.uint32)
            # Were the seed the same in every step, XLA would compile each word of each key as a kernel of its own.
            trials = self._block(own, jnp.where(step < count, seed, 0), first + offsets)
            return moments.summarise(trials, offsets < count), trials.by_trial() if self.keeps else None

        @jax.jit
        def one(step: Array) -> tuple[Array, Trials | None]:
            step = step.astype(jnp.uint32)
            if points > 1:
                return jax.vmap(at_point, (None, 0), (0, 1))(step, arguments)
            summary, kept = at_point(step, [each[0] for each in arguments])
            return summary[None], jax.tree.map(lambda values: values[:, None], kept)

        def store(step: Array, state: Any) -> Any:
            summary, kept = one(step)
            return jax.lax.dynamic_update_index_in_dim(state[0], summary, step, 0), kept

        summary, kept = jax.tree.map(jnp.zeros_like, one.eval_shape(count))
        table = jnp.broadcast_to(summary, (steps or MOST_BLOCKS, *summary.shape))
        last = np.uint32(steps) if steps else (count - 1) // (block * devices) + 1
        return jax.lax.fori_loop(np.uint32(0), last, store, (table, kept))
