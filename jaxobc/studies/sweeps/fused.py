"""A whole trial as one program, which loops over blocks. It suits many trials that are too light to run in stages."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec

from jaxobc.compiler import target
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.layout import MOST_BLOCKS, CallShape, call_shape
from jaxobc.studies.blocks import block_size, prefers_batch_last
from jaxobc.studies.design import Design
from jaxobc.studies.kernel import Integrals, Kernel, Trials, distinct_leaves, whole_trial
from jaxobc.studies.stages.plans import Plan
from jaxobc.studies.sweeps import moments
from jaxobc.studies.sweeps.engines import AXIS, COUNTERS, EVERYWHERE, Cost, Engine, Point


class FusedPoint(Point):
    """A study traced as a single stage."""

    def __init__(self, study: Design, counts: Any, devices: tuple[Any, ...], trials: int) -> None:
        super().__init__(study, devices, trials)
        plan = Plan(trials)
        requests = study.trial_noise()
        dtype = self.dtype
        inputs = *plan.given((distinct_leaves(study), counts)), plan.drawn(requests, dtype)
        self.stage = stage = plan.stage(whole_trial, inputs)
        outline = stage.outline

        def trial(*given: Any) -> Integrals:
            leaves = jax.tree.leaves(given)
            return outline.result(leaves, stage(*itertools.compress(leaves, outline.reads)))

        self.arguments = [*plan.arguments.values()]
        self.calls_python = outline.calls_python
        self.alive = outline.footprint.alive
        self.room = block_size(outline.footprint, dtype, self.on_host, self.devices)
        loops_lapack = target.is_cpu() and bool(users_code(study))
        self.kernel = Kernel(trial, requests, dtype, prefers_batch_last(study, self.room), loops_lapack)
        wiring = outline.reads, outline.sources, outline.structure
        self.program = stage.identity, wiring, repr(requests), self.room, *self.kernel[2:], *self.types()

    def engine(self, trials: int, points: int, keeps: bool) -> Engine:
        return _Fused(self, call_shape(self.room, -(-trials // len(self.devices)), points, keeps), keeps)


class _Fused(Engine):
    def __init__(self, point: FusedPoint, shape: CallShape, keeps: bool) -> None:
        super().__init__(point, shape, keeps)
        inputs = [((shape.points, *each), dtype, EVERYWHERE) for each, dtype in point.types()]
        self._kernel = point.kernel
        identity = "fused", point.program, shape, keeps
        cost = Cost(point.stage.outline.operations, point.stage.outline.equations)
        self.executables = [
            self.compiled("trial", identity, cost, self._blocks, COUNTERS + inputs, PartitionSpec(AXIS))
        ]

    def run(self, arguments: Any, seed: np.ndarray, first: np.uint32, count: np.uint32) -> tuple[Any, Trials | None]:
        return self.executables[0].run(seed, first, count, *arguments)

    def _blocks(self, seed: Array, first: Array, count: Array, *arguments: Array) -> Any:
        block, steps, points = self.shape
        devices = len(self.devices)

        def at_point(step: Array, own: Any) -> tuple[Array, Trials | None]:
            offsets = (step * devices + self.device_index()) * block + jnp.arange(block, dtype=jnp.uint32)
            # Were the seed the same in every step, XLA would compile each word of each key as a kernel of its own.
            trials = self._kernel.run_block(own, None, jnp.where(step < count, seed, 0), first + offsets)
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
