"""A false alarm of JAX 0.10 when it loads stored code on a CPU with AVX-512.

XLA adds two hints for LLVM to such a CPU's features. Its loader then looks for them among the real ones, and prints an
error of 2 kB for each. No flag prevents that but the one that turns AVX-512 off. JAX 0.11.1 skips the hints.
"""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import jaxlib
from jaxlib.xla_client import Client

_FALSE_ALARM = re.compile(rb".*cpu_aot_loader.* feature \+prefer-no-(gather|scatter) is not .*\n")
_STDERR = 2
_LOCK = threading.Lock()  # a grid's programs load side by side


@contextlib.contextmanager
def _filtered_stderr() -> Iterator[None]:
    """XLA writes to the file descriptor. Every other line is passed on, such as that of a feature that is missing."""
    with _LOCK, tempfile.TemporaryFile() as log, open(os.dup(_STDERR), "wb") as stderr:
        os.dup2(log.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), _STDERR)
            log.seek(0)
            stderr.writelines(line for line in log if not _FALSE_ALARM.match(line))


@contextlib.contextmanager
def without_false_alarms() -> Iterator[None]:
    """A context in which loading a program prints neither of the two errors."""
    if not jaxlib.__version__.startswith("0.10."):
        yield
        return
    client: Any = Client
    load = client.deserialize_executable
    client.deserialize_executable = _filtered_stderr()(load)
    try:
        yield
    finally:
        client.deserialize_executable = load
