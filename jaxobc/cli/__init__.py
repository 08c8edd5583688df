"""The ``jaxobc`` command."""

from jaxobc.cli.commands import main

__all__ = ["main"]
