"""The progress bar of the host loops."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

_SECONDS_A_LINE = 60


class _Log:
    """Writes each drawing of a bar to stderr as a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


def _can_redraw() -> bool:
    """Whether stderr is a terminal or a notebook's cell."""
    return hasattr(sys.stderr, "parent_header") or bool(sys.stderr and sys.stderr.isatty())


def progress_bar(progress: bool | None, total: int, unit: str, **options: Any) -> Any:
    """A bar on stderr: at once if `progress` is true, after two seconds if it is None, and never if it is false.

    A log gets a line a minute, and only if `progress` is true. TQDM_DISABLE turns off both.
    """
    shown = _can_redraw() if progress is None else progress
    silenced = os.environ.get("TQDM_DISABLE", "").lower() not in ("", "0", "false")
    # In a notebook without widgets, tqdm.auto warns and then falls back on text.
    tqdm = importlib.import_module("tqdm.auto" if importlib.util.find_spec("ipywidgets") else "tqdm").tqdm
    if not _can_redraw():
        options = {"file": _Log(), "mininterval": _SECONDS_A_LINE, "miniters": 1} | options
    options = {"delay": 0 if progress else 2} | options
    return tqdm(total=total, unit=f" {unit}", disable=silenced or not shown, **options)


@contextlib.contextmanager
def compiling_notice(progress: bool | None, programs: int) -> Iterator[Callable[[int, list[str]], None]]:
    """A bar that names what is compiling, if that takes long. It gives a function of the count done and those names."""
    form = "Compiling {n}/{total} [{elapsed}] {desc}"
    with progress_bar(progress, programs, "programs", delay=2, leave=False, bar_format=form, miniters=0) as bar:

        def report(done: int, titles: list[str]) -> None:
            bar.set_description_str(", ".join(titles), refresh=False)
            bar.update(done - bar.n)

        yield report
