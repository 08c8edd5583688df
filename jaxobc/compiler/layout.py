"""The policy that picks a layout from the device and the sizes. docs/performance.md has the measurements."""

from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp

from jaxobc.base.protocols import Thing
from jaxobc.base.types import T, Tensor
from jaxobc.compiler import shortcuts
from jaxobc.compiler.unrolled import is_unrolled

FEW = 8
"""The most terms of a dense sum that are added one by one."""

TINY = 3
"""The largest side whose column steps are written out, and so always beat a call to LAPACK."""

SHORTEST_STACK = 64  # LLVM does not vectorise along a shorter one
LARGEST_LOOPED_SIDE = 32  # past this, LAPACK's blocking gains more than its calls cost

# The most numbers in one array of a block of trials, and the most trials in a block.
CPU_BLOCK = (2**17, 2**10)
ACCELERATOR_BLOCK = (2**27, 2**18)
ACCELERATOR_STEPS = 8  # blocks in one call

unrolls = jax.make_user_context(True)
"""``with unrolls(False):`` keeps tensors whole. Unrolling pays at every point, but little once a trial."""


def is_small(matrices: int, side: int) -> bool:
    """Whether this many side x side matrices are worth unrolling; docs/performance.md has the measurement."""
    fits = matrices <= 8 and matrices * side**3 <= 2000 and side <= 10
    return fits and unrolls.value and shortcuts.is_on("unrolling")


def is_many_and_small(matrices: int, side: int) -> bool:
    """Whether a point should meet these matrices term by term: too many to unroll, and too small for a product."""
    return side <= FEW < matrices and shortcuts.is_on("unrolling")


def is_chained(length: int) -> bool:
    """Whether to search a vector entry by entry. XLA's own argmin is not vectorised."""
    return length <= 128 and shortcuts.is_on("unrolling")


def draws_from_each(members: int) -> bool:
    """Whether a mixture should draw a point from every member and keep one, and not copy a member for each point."""
    return members <= 3 and shortcuts.is_on("unrolling")


def uses_products(centres: int, side: int) -> bool:
    """Whether distances from so many centres should come from matrix products, and a table of the centres' own."""
    return side > 16 and centres <= 256 and shortcuts.is_on("products")


def is_looped(matrices: int, side: int, fewest: int, largest: float) -> bool:
    """Whether a CPU should run a stack of matrices as loops over columns, with the stack last, and not by LAPACK."""
    return (matrices >= fewest or side <= TINY) and side <= largest and shortcuts.is_on("batch-last")


def keeps_batch_last(block: int, matrices: int, side: int, devices: tuple[Any, ...]) -> bool:
    """Whether a block of trials that are mostly algebra on such matrices should run with the batch last."""
    is_long = devices[0].platform == "cpu" and block >= SHORTEST_STACK
    return is_long and shortcuts.is_on("batch-last") and not is_small(matrices, side)


def trials_in_block(largest_array: int, most: float, devices: tuple[Any, ...]) -> int:
    """A power of two, up to `most`, that suits a CPU's cache or fills an accelerator."""
    room, longest = CPU_BLOCK if devices[0].platform == "cpu" else ACCELERATOR_BLOCK
    return 2 ** (max(int(min(most, longest, room // largest_array)), 1).bit_length() - 1)


def unrolls_a_trial(is_mostly_counting: bool, devices: tuple[Any, ...]) -> bool:
    """Whether to unroll a trial's own algebra, which on a CPU doubles the time to compile it."""
    return not (is_mostly_counting and devices[0].platform == "cpu")


def points_in_pass(cached: int) -> int | None:
    """The points to integrate over at a time: so many as stay in a CPU's cache, or None for as many as fit."""
    return cached if jax.default_backend() == "cpu" else None


def takes_turns(classes: int, side: int) -> bool:
    """Whether to integrate over one class's points at a time, with the points last: all classes outgrow the cache."""
    return jax.default_backend() == "cpu" and is_many_and_small(classes, side) and shortcuts.is_on("batch-last")


def fixed_steps(devices: tuple[Any, ...]) -> int | None:
    """The blocks in every call, or None if a call may choose. An accelerator would wait for its host at each choice."""
    return None if devices[0].platform == "cpu" else ACCELERATOR_STEPS


def sweep_options(devices: tuple[Any, ...]) -> dict[str, Any]:
    """XLA's options for a sweep. It would use 256-bit vectors even where a CPU has 512."""
    return {"xla_cpu_prefer_vector_width": 512} if devices[0].platform == "cpu" else {}


def pack(tree: T) -> T:
    """Stack every unrolled tensor of a pytree into one array: the form that users see."""

    def stacked(leaf: Tensor) -> Any:
        return jnp.array(leaf.entries.tolist(), leaf.dtype) if is_unrolled(leaf) else leaf

    return jax.tree.map(stacked, tree, is_leaf=is_unrolled)


@singledispatch
def unrolled(thing: Thing) -> Any:
    """The same thing in the form that computes fastest."""
    return thing


def unrolled_for_points(thing: Thing) -> Any:
    """`unrolled`, for use at many points, even where a trial's algebra is not."""
    with unrolls(True):
        return thing if any(map(is_unrolled, jax.tree.leaves(thing, is_unrolled))) else unrolled(thing)
