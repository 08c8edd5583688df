"""How many trials to run at once, from the size of a traced trial and the memory of a device."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.extend.core import Literal

from jaxobc.base.memory import device_memory
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.stacks import SHORTEST_STACK
from jaxobc.studies.kernel import traced_trial
from jaxobc.studies.study import Study, needs, source

# The most numbers in one array of a block, and the most trials in a block.
CPU_BLOCK = (2**17, 2**10)
ACCELERATOR_BLOCK = (2**27, 2**18)
ACCELERATOR_STEPS = 8  # blocks in one call
_HOST_BLOCK = 16  # trials fitted in Python are slow, and a block cannot be interrupted


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    return (parameter for parameter in jax.tree.leaves(equation.params) if hasattr(parameter, "eqns"))


class _Footprint(NamedTuple):
    """The numbers in a program's largest array, and the most that are alive at once if nothing is fused."""

    largest: int
    alive: int


def _footprint(jaxpr: Any) -> _Footprint:
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    alive: dict[Any, int] = {}
    largest = peak = total = 0

    def size(variable: Any) -> int:
        return math.prod(getattr(variable.aval, "shape", ()))

    for equation in reversed(jaxpr.eqns):  # a value is alive from where it is made to its last use
        inner = [_footprint(each) for each in inner_jaxprs(equation)]
        for variable in (*equation.invars, *equation.outvars):
            if not isinstance(variable, Literal) and variable not in alive:
                alive[variable] = size(variable)
                total += alive[variable]
        largest = max([largest, *map(size, equation.outvars), *(each.largest for each in inner)])
        peak = max(peak, total + max((each.alive for each in inner), default=0))
        total -= sum(alive.pop(variable, 0) for variable in equation.outvars)
    return _Footprint(largest, peak)


def block_size(study: Study, counts: Array | None, devices: tuple[Any, ...]) -> int:
    """The trials for each device to run at once: a power of two that suits a CPU's cache, or fills an accelerator.

    It follows from one traced trial, so it also fits users' own rules. A trial that cannot fit is refused.
    """
    jaxpr = traced_trial(study, counts)
    (largest, alive), memory = _footprint(jaxpr), device_memory(devices)
    needed = alive * jaxpr.out_avals[0].dtype.itemsize
    if needed > memory:
        raise ValueError(
            f"One trial of this study needs about {needed / 1e9:,.1f} GB, but a device has {memory / 1e9:,.1f} GB. "
            "Use smaller sizes, fewer features or fewer devices, or rules and estimators that need only statistics."
        )
    room, most = CPU_BLOCK if devices[0].platform == "cpu" else ACCELERATOR_BLOCK
    most = _HOST_BLOCK if any(rule.on_host for rule in study.rules.values()) else most
    return 2 ** (max(int(min(most, room // largest, memory / 4 / needed)), 1).bit_length() - 1)


def prefers_batch_last(study: Study, block: int, devices: tuple[Any, ...]) -> bool:
    """Whether a block is mostly dense algebra on small matrices, on a CPU. Other work gains nothing, or loses."""
    drawn, truth = needs(study), source(study)
    if devices[0].platform != "cpu" or block < SHORTEST_STACK or drawn is None:
        return False
    return drawn.matrix and not tx.is_small(truth.classes, *truth.space.shape)


def fixed_steps(devices: tuple[Any, ...]) -> int | None:
    """The blocks in every call, or None if a call may choose. An accelerator would wait for its host at each choice."""
    return None if devices[0].platform == "cpu" else ACCELERATOR_STEPS
