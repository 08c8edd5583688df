"""Built-in studies: one file each, in the form that ``jaxobc run FILE`` takes from users."""

import ast
from pathlib import Path


def files() -> dict[str, Path]:
    """The built-in studies' files by name."""
    return {path.stem.replace("_", "-"): path for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}


def summary(path: Path) -> str:
    """The first line of a study's docstring, read without running it."""
    return (ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or "").partition("\n")[0]
