"""The file that a sweep resumes from and saves to. Among several processes, only the first touches it."""

import contextlib
import time
from typing import Any, Self

from jaxobc.storage import files, netcdf
from jaxobc.studies.sweeps import hosts
from jaxobc.studies.sweeps.results import as_tally, check_savable, labelled
from jaxobc.studies.sweeps.tally import Tally, gaps, joined

SECONDS = 3.0
"""The least time between checkpoints."""

_MOST_SHARE = 0.01  # of the time spent saving, so that large files are saved less often


class Checkpoint:
    """Holds the file's lock while it is entered. With no path it does nothing."""

    def __init__(self, out: files.PathLike | None) -> None:
        self.path = None if out is None else files.as_path("out", out)
        self._stack, self._saved, self._due = contextlib.ExitStack(), 0, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.close()

    def resume(self, empty: Tally, wanted: range, keep: range) -> Tally:
        """What the file holds, if that is part of the sweep wanted."""
        if (path := self.path) is None:
            return empty
        check_savable(empty.subject)

        def read() -> bytes | None:
            self._stack.enter_context(files.locked(path))
            return b"." + netcdf.contents(path) if path.exists() else None

        if not (contents := hosts.by_leader(read)):
            return empty
        tally = as_tally(str(path), netcdf.decoded(contents[1:], path))
        kept = joined(trials for trials, _ in tally.kept)
        if difference := tally.subject.difference(empty.subject):
            reason = difference
        elif tally.ranges[0].start < wanted.start or tally.ranges[-1].stop > wanted.stop:
            reason = (
                f"it holds trials {tally.ranges[0].start:,} to {tally.ranges[-1].stop - 1:,}, not all of them asked for"
            )
        elif sum(map(len, gaps(keep, kept))) > sum(map(len, gaps(keep, tally.ranges))):
            reason = "it did not keep the trials that keep_trials asks for"
        else:
            self._saved = tally.trials
            return tally
        raise ValueError(
            f"Cannot resume from {path}: {reason}. It is unchanged; open it with obc.load, or use another."
        )

    def is_due(self) -> bool:
        return self.path is not None and time.monotonic() >= self._due

    def save(self, tally: Tally) -> None:
        if (path := self.path) is None or tally.trials == self._saved:
            return
        start, self._saved = time.monotonic(), tally.trials
        hosts.by_leader(lambda: files.replace(path, netcdf.encoded(labelled(tally))))
        self._due = time.monotonic() + max(SECONDS, min((time.monotonic() - start) / _MOST_SHARE, 600))
