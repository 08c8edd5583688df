"""The host loop that feeds rounds of trials to the devices and keeps only their moments."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.memory import host_memory, usable_cores
from jaxobc.base.progress import compiling_notice, progress_bar
from jaxobc.base.version import VERSION
from jaxobc.compiler import target
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.meshes import off_mesh, without_mesh
from jaxobc.compiler.programs import without_collection
from jaxobc.storage.descriptions import digest
from jaxobc.storage.files import PathLike
from jaxobc.studies.description import describe, parts_of_study
from jaxobc.studies.design import needs, source
from jaxobc.studies.kernel import Trials, values_a_trial
from jaxobc.studies.simulation import MAX_TRIALS
from jaxobc.studies.study import Study
from jaxobc.studies.sweeps import hosts, stopping
from jaxobc.studies.sweeps.checkpoint import Checkpoint
from jaxobc.studies.sweeps.grid import Grid, as_grid, definition_of, studies_at
from jaxobc.studies.sweeps.interrupts import Interrupts
from jaxobc.studies.sweeps.points import point_of
from jaxobc.studies.sweeps.results import labelled, warn_of_failures
from jaxobc.studies.sweeps.runner import Call, Runner, collected, compile_all, runners_for, thread_count, workers
from jaxobc.studies.sweeps.tally import Tally, gaps

if TYPE_CHECKING:
    import xarray

MAX_KEPT = 2**28  # numbers, so that each variable fits in a netCDF 3 file
_SECONDS_A_ROUND = 0.1  # long enough to hide the host's work, short enough for progress and Ctrl-C
_SECONDS_A_POINT = 0.01  # the same, for each runner of a grid


class _Round(NamedTuple):
    """Trials that every grid point runs, and this process's calls for each runner."""

    trials: range
    calls: list[list[Call]]


class _Sweep:
    """Rounds run in step at every grid point and in every process, so the tally is always whole."""

    def __init__(
        self,
        tally: Tally,
        empty: Tally,
        runners: list[Runner],
        threads: int,
        checkpoint: Checkpoint,
        tolerance: stopping.Tolerance,
    ) -> None:
        self.tally = tally
        self.empty = empty
        self.runners = runners
        self.threads = threads
        self.checkpoint = checkpoint
        self.tolerance = tolerance
        stride = max(runner.engine.stride for runner in runners) * -(-threads // len(runners))
        strides = hosts.exchange_arrays([np.array(stride)])
        self.size = int(np.sum(strides))
        self.clock = time.monotonic()

    def _rounds(self, wanted: range, keep: range, pool: Executor) -> Iterator[_Round]:
        queued = self.tally.trials
        for part, kept in ((keep, True), (wanted[len(keep) :], False)):
            for gap in list(gaps(part, self.tally.ranges)):
                while gap:
                    size = min(self.size, stopping.next_look(queued) - queued) if self.tolerance else self.size
                    trials = gap[:size]
                    gap = gap[size:]
                    queued += len(trials)
                    own = hosts.share(trials, jax.process_index())
                    yield _Round(trials, [[*runner.launch(own, kept, pool, self.threads)] for runner in self.runners])

    def _gather(self, finished: _Round, interrupts: Interrupts) -> None:
        """Add a round to the tally. All processes then agree on whether to save, to stop, or to lengthen rounds."""
        arrays = jax.tree.leaves(collected(self.runners, finished.calls)) if finished.calls[0] else []
        elapsed = time.monotonic() - self.clock
        self.clock = time.monotonic()
        due = self.checkpoint.is_due() and jax.process_index() == 0
        reports = hosts.exchange_arrays([np.array([elapsed, due, interrupts.pending]), *arrays])
        tally = self.tally
        for process, (_, *results) in enumerate(reports):
            if trials := hosts.share(finished.trials, process):
                kept = ((trials, Trials(*results[1:])),) if results[1:] else ()
                tally = tally.plus(dataclasses.replace(self.empty, ranges=(trials,), table=results[0], kept=kept))
        self.tally = tally
        elapsed, due, signal = np.max([report[0] for report in reports], 0)
        if elapsed < max(_SECONDS_A_ROUND, _SECONDS_A_POINT * len(self.runners)) and len(finished.trials) == self.size:
            self.size *= 2
        if due or signal:
            self.checkpoint.save(tally, is_last=bool(signal))
        if signal:
            interrupts.pending = int(signal)
            interrupts.deliver()

    def run(self, wanted: range, keep: range, bar: Any) -> Tally:
        """Each round is queued before the one before it is read, and is dropped if that one reaches the tolerance."""
        with workers(self.threads) as pool, Interrupts(active=self.checkpoint.path is not None) as interrupts:
            try:
                rounds = self._rounds(wanted, keep, pool)
                running = next(rounds, None)
                interrupts.holding = True
                while running is not None and not stopping.is_reached(self.tally, self.tolerance):
                    finished = running
                    running = next(rounds, None)
                    self._gather(finished, interrupts)
                    if self.tolerance:
                        bar.total = min(len(wanted), stopping.expected_trials(self.tally, self.tolerance))
                    bar.update(len(finished.trials))
            except BaseException:
                if jax.process_count() == 1:  # the others would not be there to agree
                    self.checkpoint.save(self.tally, is_last=True)
                raise
            self.checkpoint.save(self.tally, is_last=True)
        return self.tally


def _as_devices(devices: Sequence[Any] | None) -> tuple[Any, ...]:
    if devices is None:
        devices = jax.local_devices()
    devices = tuple(devices) if np.iterable(devices) else ()
    local = all(isinstance(device, jax.Device) and device.process_index == jax.process_index() for device in devices)
    if not (devices and local and len(set(devices)) == len(devices)):
        raise ValueError("devices must be a list of distinct devices from jax.local_devices().")
    return tuple(devices)


def _kept_range(keep_trials: int | bool, wanted: range) -> range:
    if isinstance(keep_trials, bool | np.bool_):
        return wanted if keep_trials else wanted[:0]
    return wanted[: checks.whole_number("keep_trials", keep_trials, 0, MAX_TRIALS)]


def _check_kept(keep: range, studies: list[Study]) -> None:
    numbers = len(keep) * sum(map(values_a_trial, studies))
    width = source(studies[0]).dtype.itemsize
    most = min(MAX_KEPT, host_memory() / (4 * width))  # saving makes copies
    if numbers > most:
        raise ValueError(
            f"keep_trials would keep {numbers:,} numbers ({numbers * width / 1e9:,.1f} GB), but the limit here is "
            f"{most:,.0f}. Keep at most {int(most * len(keep) / numbers):,} trials."
        )


def _trials_for_sizing(trials: int, is_partly_kept: bool, tolerance: stopping.Tolerance) -> int:
    """The trials that a process's calls should be sized for. A call ends at each look, and where keeping ends."""
    if tolerance:
        trials = stopping.usual_gap(tolerance, trials)
    parts = 2 if is_partly_kept else 1
    return -(-trials // (parts * jax.process_count()))


def _provenance(studies: list[Study], devices: tuple[Any, ...], cores: int) -> dict[str, str]:
    def each(function: Callable[[Study], str]) -> str:
        return "; ".join(dict.fromkeys(map(function, studies)))

    processes = f", in each of {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return {
        "sampling": each(lambda study: study.sampling),
        "draw": each(lambda study: "points" if needs(study) is None else "statistics"),
        "dtype": each(lambda study: str(source(study).dtype)),
        "device": f"{cores if devices[0].platform == 'cpu' else len(devices)} x {devices[0].device_kind}{processes}",
        "jaxobc_version": VERSION,
        "jax_version": jax.__version__,
        "numpy_version": np.__version__,
    }


def _refuse_traced(*values: Any) -> None:
    if checks.is_traced(*values):
        raise ValueError("sweep runs on the host and cannot be traced. Under jit, vmap or grad, use simulate.")


def _tally_of_sweep(
    key: Array,
    study: Study | Callable[..., Study],
    axes: Any,
    wanted: range,
    keep: range,
    out: PathLike | None,
    progress: bool | None,
    devices: tuple[Any, ...],
    cores: int,
    tolerance: stopping.Tolerance,
) -> Tally:
    """Trace the study at each grid point, resume from `out`, and run the trials that are still wanted."""
    start = wanted.start
    trials = len(wanted)
    expected = stopping.usual_trials(tolerance, trials), math.prod(map(len, axes.values()))
    studies = []
    descriptions = []
    parts = []
    makers = []
    for each in studies_at(study, axes):
        _refuse_traced(each)
        each = off_mesh(each)
        studies.append(each)
        descriptions.append(describe(each))
        parts.append(parts_of_study(each, descriptions[-1]))
        makers.append(functools.cache(functools.partial(point_of, each, devices, *expected)))
        if users_code(each):
            makers[-1]()  # now, since the next point may change what its functions read
    _check_kept(keep, studies)
    empty = Tally(definition_of(key, studies, descriptions, parts, axes), _provenance(studies, devices, cores))
    *definition, skipped = empty.definition
    call = digest([definition, sorted(skipped), start, trials, len(keep), out is None, tolerance])
    if len(set(hosts.exchange(call.encode()))) > 1:
        raise ValueError("Every process must call sweep with the same key, study, grid, trials and options.")
    with Checkpoint(out) as checkpoint:
        tally = checkpoint.resume(empty, wanted, keep)
        stopping.check_reachable(tally, tolerance)
        if tally.trials < trials and not stopping.is_reached(tally, tolerance):
            work = _trials_for_sizing(trials - tally.trials, 0 < len(keep) < trials, tolerance)
            shown = progress if jax.process_index() == 0 else False
            with compiling_notice(shown, "the study") as report, without_collection():
                points = [make() for make in makers]
                runners = runners_for(key, points, work, bool(keep))
                compile_all(runners, report)
            threads = thread_count(points, cores)
            with progress_bar(shown, trials, "trials", unit_scale=True, initial=tally.trials) as bar:
                tally = _Sweep(tally, empty, runners, threads, checkpoint, tolerance).run(wanted, keep, bar)
    return tally


def sweep(
    key: Array,
    study: Study | Callable[..., Study],
    trials: int,
    *,
    grid: Grid | None = None,
    start: int = 0,
    keep_trials: int | bool = False,
    out: PathLike | None = None,
    progress: bool | None = None,
    devices: Sequence[Any] | None = None,
    tolerance: float | Mapping[str, float | Mapping[str, float]] | None = None,
) -> "xarray.Dataset":
    """Run a study's trials, and return means with their standard errors.

    Memory does not grow with the number of trials. The number of cores changes no trial, and a long sweep's trials
    agree with a short one's to rounding. A study that calls back into Python, as a scikit-learn rule does, runs on one
    core. After ``jax.distributed.initialize``, call `sweep` alike in every process: they share the trials and all get
    the results. Only the first touches `out`, and a signal to any of them makes it save and reaches them all.

    Grid points of one shape share a compilation. Your own functions are traced again at every sweep and every point,
    unless you have wrapped them in ``jax.jit``, and new values in them compile again. To share one program, bind the
    grid's numbers to the function with ``jax.tree_util.Partial``.

    A file is resumed only by the same study. Your own functions are known by the program that they trace to, whatever
    their names. A scikit-learn rule or a ``jax.pure_callback`` cannot be traced, and is known by its contents.
    Installed code goes by its import path, whatever its version. Your own goes by its bytecode, the variables that it
    names and what it gives on fixed inputs, and any other object by what a pickle would hold. What cannot be pickled
    runs, but never resumes or merges with other trials. Such code reads its variables as the trials run, and not as its
    grid point is made.

    Args:
        key: A JAX random key. Trial i depends on it and on i alone.
        study: The study; with `grid`, a function of the grid's names that returns one.
        trials: The number of trials; with `tolerance`, the most.
        grid: Values by name. Each name becomes a dimension. All points use the same random numbers, and must have the
            same names and sizes. A value that prints as more than 16 numbers is labelled by a digest.
        start: The index of the first trial, for a part of a larger sweep. `merge` joins the parts.
        keep_trials: How many of the first trials to keep one by one, or True for all.
        out: A netCDF file to save to every few seconds. The same call resumes from it, and one with more trials
            extends it. A file from another sweep, or a damaged one, is refused and left as it is. So is one with
            trials outside those asked for, or without those that `keep_trials` asks for. Ctrl-C and SIGTERM wait for a
            save, and then go to their usual handlers. If a reader keeps the file from being replaced, as on Windows,
            the sweep runs on, and warns if its last save fails too.
        progress: Whether to show on stderr what is compiling, and then a progress bar. By default a terminal or a
            notebook gets them after two seconds, and a log does not. True gives a log one line a minute. The
            environment variable TQDM_DISABLE hides both.
        devices: The devices to share the trials. By default all local ones, and on a CPU every core that the process
            may use. Each CPU device that is listed stands for one core.
        tolerance: Stop once every `error_stderr` is this small. A dict waits for other measures, as in
            ``{"estimate_rms": 1e-4}``, or for one estimator's, as in ``{"estimate_rms": {"bee": 1e-4}}``. That is
            tested at fixed numbers of trials, from 256 on and at most an eighth apart, so a key always stops at the
            same one. A rule whose trials have all failed is not waited for. If `trials` are too few, it warns.

    Returns:
        `error_mean`, `error_sd`, `failed` and `first_failed` over (rule, n). With estimators, `estimate_mean`,
        `estimate_bias` and `estimate_rms` over (rule, estimator, n); with metrics, `metric_mean` and `metric_sd`. There
        are paired differences between rules and between estimators, and each measure has a standard error. A failed
        trial is counted and left out, with a `RuntimeWarning` if over 1% of some mean's trials are. Spreads and RMS
        values have the noise of sampled integration removed.

    Raises:
        ValueError: If `out` holds another sweep or has another writer, or a trial cannot fit in memory. That goes
            by a high estimate, and by the limit of a job or a container if it has one.
        OSError: If the file system of `out` lacks ``flock``, as Lustre does without that mount option.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, sizes=[4, 8])
        >>> dict(obc.sweep(jax.random.key(0), study, 100, progress=False)["error_mean"].sizes)
        {'rule': 1, 'n': 2}
    """
    key = checks.random_key(key)
    trials = checks.whole_number("trials", trials, 1, MAX_TRIALS)
    start = checks.whole_number("start", start, 0, MAX_TRIALS - trials)
    axes = as_grid(grid)
    wanted = range(start, start + trials)
    is_limited = devices is not None
    devices = _as_devices(devices)
    cores = len(devices) if is_limited else usable_cores()
    keep = _kept_range(keep_trials, wanted)
    goals = stopping.as_tolerance(tolerance)
    _refuse_traced(key, study)
    with without_mesh(), target.planned_for(devices[0].platform):
        tally = _tally_of_sweep(off_mesh(key), study, axes, wanted, keep, out, progress, devices, cores, goals)
    stopping.warn_if_short(tally, goals)
    results = labelled(tally)
    warn_of_failures(results)
    return results
