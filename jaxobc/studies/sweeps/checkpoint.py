"""The file that a sweep resumes from and saves to. Among several processes, only the first touches it."""

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from jaxobc.base.functions import callers_level
from jaxobc.storage import files, netcdf
from jaxobc.studies.sweeps import hosts
from jaxobc.studies.sweeps.results import as_tally, check_savable, labelled, relabelled_as
from jaxobc.studies.sweeps.tally import SweepDefinition, Tally, gaps, joined

SECONDS = 3.0
"""The least time between checkpoints."""

_MOST_SHARE = 0.01  # of the time spent saving, so that large files are saved less often
_PATIENCE = 0.2  # seconds to wait for a reader, if there will be another save
_LAST_PATIENCE = 10.0


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=callers_level())


def _mismatch(stored: Tally, wanted: range, keep: range) -> str | None:
    """Why a file's trials cannot be part of those wanted, if they cannot."""
    first = stored.ranges[0].start
    stop = stored.ranges[-1].stop
    if first < wanted.start or stop > wanted.stop:
        return f"it holds trials {first:,} to {stop - 1:,}, not all of them asked for"
    kept = joined(trials for trials, _ in stored.kept)
    if sum(map(len, gaps(keep, kept))) > sum(map(len, gaps(keep, stored.ranges))):
        return "it did not keep the trials that keep_trials asks for"
    return None


def _holds_data(results: Any, redacted: SweepDefinition) -> bool:
    """Whether a file lists arrays that should be digests, as those of 0.2.0 and before may."""
    same_labels = all(results[name].values.tolist() == each for name, each in redacted.grid.items())
    return not same_labels or results.attrs["study"] != redacted.identity["study"]


class Checkpoint:
    """Holds the file's lock while it is entered. With no path it does nothing.

    A sweep saves after its first round, then every few seconds, and at its end. Windows cannot replace a file that
    another program has open, as ``xarray.open_dataset`` leaves it: see `save`.
    """

    def __init__(self, out: files.PathLike | None) -> None:
        self.path = None if out is None else files.as_path("out", out)
        self._stack = contextlib.ExitStack()
        self._saved = 0
        self._due = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.close()

    def resume(self, empty: Tally, wanted: range, keep: range) -> Tally:
        """What the file holds, if that is part of the sweep wanted."""
        if (path := self.path) is None:
            return empty
        check_savable(empty.definition)

        def read() -> bytes | None:
            self._stack.enter_context(files.locked(path))
            return netcdf.contents(path) if path.exists() else None

        if not (contents := hosts.by_leader(read)):
            return empty
        results = netcdf.decoded(contents, path)
        stored = as_tally(str(path), results)
        if reason := stored.definition.difference(empty.definition) or _mismatch(stored, wanted, keep):
            raise ValueError(
                f"Cannot resume from {path}: {reason}. The file is unchanged. "
                "Open it with obc.load, delete it, or give out= another name."
            )
        tally = dataclasses.replace(stored, definition=empty.definition)
        if _holds_data(results, stored.definition):
            refusal = self._write(path, lambda: relabelled_as(results, tally), _LAST_PATIENCE)
            if refusal:
                _warn(f"{refusal} It may hold the study's data until it is saved again.")
        self._saved = tally.trials
        return tally

    def is_due(self) -> bool:
        return self.path is not None and time.monotonic() >= self._due

    @staticmethod
    def _write(path: Path, results: Callable[[], Any], patience: float) -> str | None:
        """None, or the message if another program's hold on the file kept it from being replaced."""

        def write() -> bytes | None:
            try:
                files.replace(path, netcdf.encoded(results()), patience)
            except files.FileInUse as error:
                return str(error.strerror).encode(errors="replace")
            return None

        return hosts.by_leader(write).decode() or None

    def save(self, tally: Tally, *, is_last: bool) -> None:
        """A file that is in use does not end the sweep: it is left for the next save, and the last one warns."""
        if self.path is None or tally.trials == self._saved:
            return
        start = time.monotonic()
        saved = self._saved
        self._saved = tally.trials  # a save that raises is not tried again on the way out
        if refusal := self._write(self.path, lambda: labelled(tally), _LAST_PATIENCE if is_last else _PATIENCE):
            self._saved = saved
            if is_last:
                _warn(f"{refusal} It lacks the latest trials: keep the results with obc.save, or resume the sweep.")
        self._due = time.monotonic() + max(SECONDS, min((time.monotonic() - start) / _MOST_SHARE, 600))
