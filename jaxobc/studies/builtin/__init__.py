"""Built-in studies: one file each, in the form that ``jaxobc run FILE`` takes from users."""

from pathlib import Path


def files() -> dict[str, Path]:
    """The built-in studies' files by name."""
    return {path.stem.replace("_", "-"): path for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}
