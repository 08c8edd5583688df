"""The policy that picks a layout, or arrangement of a computation, from the device and the sizes.

A layout changes results only by rounding. docs/performance.md has the measurements on a CPU. Those for an accelerator
are only counts from compiling, by benchmarks/speed/h100.py. Its layout aims never to leave it waiting for the host:

- A sweep's call has a fixed size, of up to eight blocks of 2**18 trials, or one block if the trial runs in stages.
  Stages and the next round are queued before anything is read.
- Grid points that differ only in their numbers share a call, though the host still builds and checks each point.
- A sweep of under 2**23 trials, over all sizes and grid points, is not unrolled as a whole. It would compile for far
  longer than it runs. Its light stages may take less time than queuing them.
- Matrices of side up to 128 are factored by loops, with Jacobi rotations for eigenvalues. Larger eigenproblems go to
  cuSOLVER one by one.
- A few loops still have an unknown length: over the trials that lines or tables do not suit, the pages of a table, and
  the refits that are near a tie. The device waits at each of their steps, but a step covers a whole block.
"""

import contextlib
import math
from typing import Any, NamedTuple

import jax
import jaxlib

from jaxobc.compiler import shortcuts
from jaxobc.compiler.target import is_cpu

IS_JAX_0_10 = jaxlib.__version__.startswith("0.10.")

FEW = 8
"""The most terms of a dense sum that are added one by one."""

TINY = 3
"""The largest side whose column steps are written out, and so always beat a call to LAPACK."""

SHORTEST_STACK = 64  # LLVM does not vectorise along a shorter one


class Loops(NamedTuple):
    """The fewest matrices, and their largest side, that a CPU runs as loops. Past 32, LAPACK's blocking wins."""

    matrices: int = SHORTEST_STACK
    side: float = 32


# The most numbers in one array of a block of trials, and the most trials in a block.
CPU_BLOCK = (2**17, 2**10)
ACCELERATOR_BLOCK = (2**27, 2**18)
ACCELERATOR_STEPS = 8  # the most blocks in one call
MOST_BLOCKS = 256  # the same on a CPU
SMALL_BLOCK = 32  # a warp

# What some things cost, counted in operations, of which a core does some forty in a nanosecond.
CALL = 2**21  # calling a compiled program
HANDOVER = 32  # passing a number from one to the next
MOMENT = 2**10  # taking a result into the moments on the host
DRAW = 2**8  # a random number
HEAVY_TRIAL = 2**26  # a trial so long that a block of them is worth splitting
EQUATION = 2**26  # compiling an equation

# The limits of an array that is unrolled: its longest axis, its entries, and its entries times its last axis.
LONGEST_AXIS = 10
MOST_ENTRIES = 300
_MOST_PRODUCTS = 2000

# An elementwise function of over LONG_FORMULA steps is unrolled only for arrays of up to FEW_COPIES entries.
LONG_FORMULA = 100
FEW_COPIES = 4

MOST_SCALARS = 20_000
"""The most scalar operations in an unrolled function, which take about a minute to compile."""

OFTEN = 4**8
"""So many runs of a small problem repay the longer compilation of its unrolled form."""

SOME = 1024
"""The runs assumed of a short study or a user's ``jit``. Only the loops and batches within it are then unrolled."""

PILOT = 4096
"""The most trials, at all its grid points, of a sweep that is likely to be edited and run again."""

repeats = jax.make_user_context(None)
"""About how often the code that is being traced will run, up to `OFTEN`. It is None outside the library's calls."""


def to_grain(count: float) -> int:
    """The nearest power of 4, up to `OFTEN`, so that few counts differ."""
    return min(4 ** (int(count).bit_length() // 2), OFTEN)


def repeated(count: float) -> contextlib.AbstractContextManager[None]:
    """A context for code that will run so many times as often as the code around it."""
    return repeats(to_grain((repeats.value or 1) * count))


def _speed() -> int:
    """About how many cores the device is worth."""
    return 1 if is_cpu() else 256


def for_trials(count: int) -> contextlib.AbstractContextManager[None]:
    """A context for so many trials of a study. It tells only short from long, so a study has at most two traces."""
    return repeated(OFTEN if to_grain(count / _speed()) == OFTEN else SOME)


def unrolls() -> bool:
    """Whether the code that is being traced repays unrolling."""
    return is_long() and shortcuts.is_on("unrolling")


def unrolls_shared() -> bool:
    """Whether to unroll even what a batch shares. An accelerator fuses such scalars; a CPU has a kernel for each."""
    return not is_cpu()


def is_short(shape: tuple[int, ...]) -> bool:
    """Whether an array is small enough to unroll. For K matrices of side D that asks for K D**3 <= 2,000."""
    size = math.prod(shape)
    return (
        max(shape, default=0) <= LONGEST_AXIS
        and size <= MOST_ENTRIES
        and size * math.prod(shape[-1:]) <= _MOST_PRODUCTS
    )


def picks_by_choices(entries: int, rows: int, row_varies: bool) -> bool:
    """Whether to read entries of a table by a choice for each row. A few beat a lookup, and many never compile.

    A row that the whole batch reads is a slice, which needs no lookup.
    """
    return rows <= LONGEST_AXIS or (row_varies and entries * rows <= MOST_ENTRIES)


def is_many_and_small(matrices: int, side: int) -> bool:
    """Whether a point should meet these matrices term by term: too many to unroll, and too small for a product."""
    return side <= FEW < matrices and shortcuts.is_on("unrolling")


def is_chained(length: int) -> bool:
    """Whether to search a vector entry by entry. XLA's own argmin is not vectorised on a CPU."""
    return length <= (128 if is_cpu() else FEW) and shortcuts.is_on("unrolling")


def writes_out(steps: int) -> bool:
    """Whether a chain should be one kernel. Under ``vmap`` a loop copies its arrays, to bring its own axis first."""
    return steps <= (128 if is_cpu() and is_long() else 48)


def compares_pairs(length: int, ranks: bool = False) -> bool:
    """Whether to tally or rank a vector by comparing all pairs of entries, which is vectorised."""
    return length <= (1024 if ranks and is_cpu() else 128) and is_long() and shortcuts.is_on("unrolling")


def tallies_by_product(cells: int) -> bool:
    """Whether many weightings of one sample should be tallied by a product. A CPU scatters one term at a time."""
    return cells <= 256 and is_long() and shortcuts.is_on("products")


def draws_from_each(members: int) -> bool:
    """Whether a mixture should draw a point from every member and keep one, and not copy a member for each point."""
    return members <= 3 and shortcuts.is_on("unrolling")


def uses_products(centres: int, side: int) -> bool:
    """Whether distances from so many centres should come from matrix products, and a table of the centres' own."""
    return side > 16 and centres <= 256 and shortcuts.is_on("products")


def shares_refits(count: int, numbers: int) -> bool:
    """Whether so many refits of a sample of so many numbers repay compiling the work that they can share."""
    with repeated(count * max(numbers / 256, 1)):
        return is_long() and shortcuts.is_on("shared refits")


def joins_refits(kinds: int, rows: int) -> bool:
    """Whether one batch for several kinds of refit saves more compiling than it wastes on untested rows."""
    return kinds > 1 and rows <= (64 if is_long() else 256)


def for_refits() -> contextlib.AbstractContextManager[None]:
    """A context for refits that share their work. An accelerator takes most of a minute to compile them unrolled."""
    return repeats(repeats.value if is_cpu() else 1)


def walks_neighbours(k: int) -> bool:
    """Whether to find each point's k nearest rows one after another, with the points last. ``top_k`` is scalar code."""
    return is_cpu() and is_long() and k <= 64 and shortcuts.is_on("batch-last")


def is_looped(matrices: int, side: int, on_cpu: Loops, on_accelerator: bool) -> bool:
    """Whether to run a stack of matrices as loops with the stack last, and not by LAPACK, cuSOLVER or cuBLAS."""
    if is_cpu():
        pays = (matrices >= on_cpu.matrices or side <= TINY) and side <= on_cpu.side
    else:  # cuSOLVER takes some kinds of matrix one call at a time, and others with a vast workspace
        pays = on_accelerator and side <= 128
    return pays and shortcuts.is_on("batch-last")


def keeps_batch_last(block: int, matrices: int, side: int, unrolls_trial: bool) -> bool:
    """Whether a block of trials that are mostly algebra on such matrices should run with the batch last."""
    is_unrolled = is_short((matrices, side, side)) and unrolls_trial
    return is_cpu() and block >= SHORTEST_STACK and shortcuts.is_on("batch-last") and not is_unrolled


def trials_in_block(largest_array: int, most: float) -> int:
    """A power of two, up to `most`, that suits a CPU's cache or fills an accelerator."""
    room, longest = CPU_BLOCK if is_cpu() else ACCELERATOR_BLOCK
    return 2 ** (max(int(min(most, longest, room // largest_array)), 1).bit_length() - 1)


class CallShape(NamedTuple):
    """A device's work in one call: `steps` blocks, or as many as asked, of `block` trials at `points` grid points."""

    block: int
    steps: int | None
    points: int


def call_shape(room: int, trials: int, points: int, keeps: bool) -> CallShape:
    """For a device that holds `room` trials at once, and has so many to run at each of so many points.

    An accelerator would wait for its host in a loop of unknown length, so its calls have a fixed size. That is
    fitted to the work, which padding then at most doubles. A call that `keeps` its trials has one block.
    """
    if is_cpu():
        return CallShape(room, None, 1)
    if trials >= room:
        return CallShape(room, 1 if keeps else min(ACCELERATOR_STEPS, 2 ** ((trials // room).bit_length() - 1)), 1)
    grain = max(SMALL_BLOCK, 2 ** max(trials.bit_length() - 3, 0))  # four sizes to a doubling, so programs are reused
    block = min(room, math.ceil(trials / grain) * grain)
    calls = math.ceil(points / (room // block))
    return CallShape(block, 1, math.ceil(points / calls))


def is_long() -> bool:
    """Whether the code that is being traced will run often, as is assumed of any call on an accelerator."""
    return repeats.value == OFTEN or (repeats.value is None and not is_cpu())


def roomy_rows(largest: int, features: int, trials: int) -> int:
    """The rows to pad a sweep's samples to. A short sweep rounds up, so that its programs serve other sizes too."""
    rows = max(128, 2 ** (largest - 1).bit_length())
    return rows if trials <= PILOT and rows * features <= 1024 and is_cpu() and not is_long() else largest


def wastes_little(work: float) -> bool:
    """Whether a stage with so many operations at one size may take roomy rows. It then runs in under a second."""
    return work <= 2**29


def trials_in_stages(at_each_point: int, in_all: int) -> int:
    """The most trials that go through the stages together on a CPU. A large block must be over half full."""
    longest = CPU_BLOCK[1]
    return SHORTEST_STACK if in_all <= PILOT or at_each_point <= longest // 2 else longest


def surely_fuses(is_alone: bool) -> bool:
    """Whether a sweep is one program whatever its work, so that its stages need not be traced to ask `fuses`."""
    return is_alone and is_long() and is_cpu()


def fuses(trials: int, work: float, overhead: float, equations: int, copies: int, is_alone: bool) -> bool:
    """Whether to compile all a sweep's stages as one program.

    That also computes once what several stages each compute, such as a sample's statistics or an integral's points.

    Args:
        trials: At all its grid points.
        work: The operations of one trial.
        overhead: What calling the stages and passing their values would add to it, counted in operations.
        equations: Those of its distinct stages.
        copies: Those that one program would compile again, and stages do not.
        is_alone: Whether it has one rule, and at most one estimator or metric.
    """
    if work > HEAVY_TRIAL and not is_cpu():  # each stage then fills the card, and they compile side by side
        return False
    noticeable = 2**33 * _speed() / trials  # operations a trial that add up to a fifth of a second
    if is_alone and work > noticeable:
        return True
    if is_long() and overhead > max(work / 12, noticeable):  # a long sweep must keep its speed
        return True
    saved = overhead + (work / 6 if trials > PILOT else 0)
    return saved > noticeable + (copies + equations / 32) * EQUATION * _speed() / trials


def unrolls_a_trial(is_mostly_errors: bool, has_refits: bool) -> bool:
    """Whether to unroll a trial's own algebra, which doubles the time to compile it, or worse on an accelerator."""
    return unrolls() and not is_mostly_errors and (is_cpu() or not has_refits)


def points_in_pass(cached: int) -> int | None:
    """The points to integrate over at a time: so many as stay in a CPU's cache, or None for as many as fit."""
    return cached if is_cpu() else None


def takes_turns(classes: int, side: int) -> bool:
    """Whether to integrate over one class's points at a time, with the points last: all classes outgrow the cache."""
    return is_cpu() and is_many_and_small(classes, side) and shortcuts.is_on("batch-last")


def _options(is_trivial: bool, is_light: bool) -> dict[str, Any]:
    """XLA's options on a CPU, which for little work trade speed for time to compile.

    JAX 0.10's older emitters compile in half the time, and their code is up to three times slower. Without LLVM's
    optimiser the time is halved again, and the code is ten times slower.
    """
    if not is_cpu():
        return {}
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # or it uses 256 bits even where a CPU has 512
    if is_trivial or is_light:
        is_optimised = not (is_trivial or jax.config.values["jax_disable_most_optimizations"])
        options["xla_backend_optimization_level"] = int(is_optimised)
        options["xla_cpu_parallel_codegen_split_count"] = 1  # splitting costs more than it saves
        options |= {"xla_cpu_use_fusion_emitters": False} if IS_JAX_0_10 else {}
    return options


def call_options(work: float) -> dict[str, Any]:
    """For an eager call of so many operations. Trivial work takes less time than the checks around it."""
    return _options(work < 2**17, work < 2**30)


def is_light_work(work: float, equations: int) -> bool:
    """Whether a program's operations, in a whole sweep, take far less time than compiling its equations."""
    return work < equations * EQUATION / 128


def sweep_options(work: float, equations: int) -> dict[str, Any]:
    """For a program of a sweep. Trivial work takes a few hundredths of a second however it is compiled."""
    return _options(work < 2**24, is_light_work(work, equations))
