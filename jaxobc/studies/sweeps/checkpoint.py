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
from jaxobc.studies.sweeps.results import as_tally, as_written_now, check_savable, labelled
from jaxobc.studies.sweeps.tally import Tally, gaps, joined

SECONDS = 3.0
"""The least time between checkpoints."""

_MOST_SHARE = 0.01  # of the time spent saving, so that large files are saved less often
_PATIENCE = 0.2  # seconds to wait for a reader, if there will be another save
_LAST_PATIENCE = 10.0


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=callers_level())


class Checkpoint:
    """Holds the file's lock while it is entered. With no path it does nothing."""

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
            return b"." + netcdf.contents(path) if path.exists() else None

        if not (contents := hosts.by_leader(read)):
            return empty
        results = netcdf.decoded(contents[1:], path)
        tally = as_tally(str(path), results)
        kept = joined(trials for trials, _ in tally.kept)
        if difference := tally.definition.difference(empty.definition):
            reason = difference
        elif tally.ranges[0].start < wanted.start or tally.ranges[-1].stop > wanted.stop:
            reason = (
                f"it holds trials {tally.ranges[0].start:,} to {tally.ranges[-1].stop - 1:,}, not all of them asked for"
            )
        elif sum(map(len, gaps(keep, kept))) > sum(map(len, gaps(keep, tally.ranges))):
            reason = "it did not keep the trials that keep_trials asks for"
        else:
            same_labels = all(results[name].values.tolist() == each for name, each in tally.definition.grid.items())
            holds_data = not same_labels or results.attrs["study"] != tally.definition.identity["study"]
            tally = dataclasses.replace(tally, definition=empty.definition)
            refusal = self._write(path, lambda: as_written_now(results, tally), _LAST_PATIENCE) if holds_data else None
            if refusal:
                _warn(f"{refusal} It may hold the study's data until it is saved again.")
            self._saved = tally.trials
            return tally
        raise ValueError(
            f"Cannot resume from {path}: {reason}. It is unchanged; open it with obc.load, or use another."
        )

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
