"""The progress bar of the host loops."""

import importlib.util
from typing import Any


def progress_bar(progress: bool | None, total: int, unit: str, **options: Any) -> Any:
    """A bar on stderr: at once if `progress` is true, after two seconds if it is None, and never if it is false."""
    # In a notebook without widgets, tqdm.auto warns and then falls back on text.
    tqdm = importlib.import_module("tqdm.auto" if importlib.util.find_spec("ipywidgets") else "tqdm").tqdm

    return tqdm(
        total=total, unit=f" {unit}", disable=not (progress is None or progress), delay=0 if progress else 2, **options
    )
