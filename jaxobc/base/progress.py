"""The progress bar of the host loops."""

from typing import Any


def progress_bar(progress: bool | None, total: int, unit: str, **options: Any) -> Any:
    """A bar on stderr: at once if `progress` is true, after two seconds if it is None, and never if it is false."""
    from tqdm.auto import tqdm

    return tqdm(total=total, unit=f" {unit}", disable=progress is False, delay=0 if progress else 2, **options)
