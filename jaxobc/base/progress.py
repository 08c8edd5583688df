"""The progress bar of the host loops, and the notice of a long compilation."""

import contextlib
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_SECONDS_A_LINE = 60
_PATIENCE = 2.0  # seconds before a wait is shown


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
    options = {"delay": 0 if progress else _PATIENCE} | options
    return tqdm(total=total, unit=f" {unit}", disable=silenced or not shown, **options)


@contextlib.contextmanager
def compiling_notice(progress: bool | None, what: str) -> Iterator[Callable[[str], None]]:
    """A line that says what is compiling, once that has taken a while. It gives the function that changes `what`."""
    options = {"desc": what, "bar_format": "[{elapsed}] Compiling {desc}", "miniters": 0, "leave": False}
    is_over = threading.Event()
    with progress_bar(progress, 1, "", delay=_PATIENCE, **options) as bar:

        def tick() -> None:
            while not (bar.disable or is_over.wait(_PATIENCE / 4)):
                bar.update(0)

        clock = threading.Thread(target=tick)
        clock.start()
        try:
            yield functools.partial(bar.set_description_str, refresh=False)
        finally:
            is_over.set()
            clock.join()
