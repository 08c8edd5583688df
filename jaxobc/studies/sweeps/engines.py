"""What turns a range of trials into their moments: one program for a whole trial, or one for each of its stages."""

import abc
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec, Sharding

from jaxobc.compiler import layout, names, target
from jaxobc.compiler.cache import STAGES
from jaxobc.compiler.executables import Executable
from jaxobc.compiler.layout import CallShape
from jaxobc.studies.blocks import runs_on_host
from jaxobc.studies.design import Design, source
from jaxobc.studies.kernel import Trials

AXIS = "trials"
EVERYWHERE = PartitionSpec()

# The shape, type and sharding of a program's seed, and of a first trial's index or a count of trials.
SEED = (2,), np.dtype(np.uint32), EVERYWHERE
COUNTER = (), np.dtype(np.uint32), EVERYWHERE


class Count(NamedTuple):
    """About how many trials a sweep will run: at each point of its grid, and in all."""

    each: int
    total: int


class Cost(NamedTuple):
    """A program's operations in each trial, and the equations to compile."""

    operations: float
    equations: int


class Point(abc.ABC):
    """A study traced for some devices.

    Attributes:
        devices: Those that share each call.
        trials: About how many the sweep has, at all its points.
        arguments: The study's arrays, on the host.
        program: Equal for points that differ only in their arguments.
        room: The most trials that a device should run at once.
        alive: The most numbers that a trial holds at once.
        calls_python: Whether it has a callback.
    """

    arguments: list[Any]
    program: Hashable
    room: int
    alive: int
    calls_python: bool

    def __init__(self, study: Design, devices: tuple[Any, ...], trials: Count) -> None:
        self.on_host = runs_on_host(study)
        self.devices = devices[:1] if self.on_host or target.is_cpu() else devices
        self.trials = trials.total
        self.dtype = source(study).dtype

    def types(self) -> list[tuple[tuple[int, ...], Any]]:
        return [(each.shape, each.dtype) for each in self.arguments]

    @abc.abstractmethod
    def engine(self, trials: int, points: int, keeps: bool) -> "Engine":
        """The engine for `trials` trials at each of `points` such points. With `keeps`, it gives single trials too."""


class Engine(abc.ABC):
    """Runs points that differ only in their arguments. A result's second axis is the point.

    Attributes:
        stride: The fewest trials that keep its devices busy.
        most: The most trials in one call.
        executables: All that must be compiled.
    """

    executables: list[Executable]

    def __init__(self, point: Point, shape: CallShape, keeps: bool) -> None:
        self.devices = point.devices
        self.shape = shape
        self.keeps = keeps
        self.stride = shape.block * len(self.devices) * (shape.steps or 1)
        self.most = self.stride * (1 if shape.steps else layout.MOST_BLOCKS)
        self._trials = point.trials

    @abc.abstractmethod
    def run(self, arguments: Any, seed: np.ndarray, first: np.uint32, count: np.uint32) -> tuple[Any, Trials | None]:
        """The moments of each block of `count` trials from `first`; and, with `keeps`, each device's last block."""

    def block_ends(self, blocks: int) -> np.ndarray:
        """For each of the blocks that a call gives, how many of its trials come before the block's end."""
        by_step = np.arange(1, blocks + 1).reshape(-1, len(self.devices))
        return by_step.T.ravel() * self.shape.block

    def sharding(self, spec: PartitionSpec = EVERYWHERE) -> Sharding:
        if len(self.devices) == 1:
            return jax.sharding.make_single_device_sharding(self.devices[0])
        return jax.NamedSharding(self._mesh(), spec)

    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (AXIS,))

    def device_index(self) -> Any:
        return jax.lax.axis_index(AXIS).astype(np.uint32) if len(self.devices) > 1 else np.uint32(0)

    def compiled(
        self,
        title: str,
        identity: Hashable,
        cost: Cost,
        function: Callable[..., Any],
        inputs: Sequence[tuple[tuple[int, ...], Any, PartitionSpec]],
        out_specs: Any,
    ) -> Executable:
        """The program that runs `function` on each device's share of its inputs, whose shapes are given unsplit."""
        options = layout.sweep_options(cost.operations * self._trials, cost.equations)
        identity = identity, tuple(each[:2] for each in inputs), tuple(options.items()), names.settings()
        examples = [jax.ShapeDtypeStruct(shape, dtype, sharding=self.sharding(spec)) for shape, dtype, spec in inputs]
        if len(self.devices) > 1:
            specs = tuple(spec for *_, spec in inputs)
            function = jax.shard_map(function, mesh=self._mesh(), in_specs=specs, out_specs=out_specs, check_vma=False)
        placed = jax.tree.map(self.sharding, out_specs)  # left to choose, XLA replicates an empty result

        def trace() -> tuple[Any, dict[str, Any]]:
            # With keep_unused=True, JAX 0.12 would never free the compiled code.
            return jax.jit(function, out_shardings=placed).trace(*examples), options

        return STAGES.get((identity, self.devices), lambda: Executable(title, identity, trace, self.devices))
