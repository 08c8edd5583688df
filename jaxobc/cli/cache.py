"""The command line's store of compiled code, which lets a second run start in seconds."""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import jax
import jaxlib
import platformdirs
from jaxlib.xla_client import Client

MAX_BYTES = 2**29
_LEAST_SECONDS = 0.02  # of compiling; a quicker program is not worth a file
_FALSE_ALARM = re.compile(rb".*cpu_aot_loader.* feature \+prefer-no-(gather|scatter) is not .*\n")
_STDERR = 2
_LOCK = threading.Lock()  # a grid's programs load side by side


def use_compilation_cache(wanted: bool) -> None:
    """Keep compiled code in the user's cache folder, unless they have set up JAX's cache themselves."""
    if not wanted:
        jax.config.update("jax_enable_compilation_cache", False)
    elif jax.config.values["jax_compilation_cache_dir"] is None and jax.config.values["jax_enable_compilation_cache"]:
        folder = platformdirs.user_cache_path("jaxobc", appauthor=False)
        with contextlib.suppress(OSError):  # as on a cluster's node whose home is read-only
            folder.mkdir(0o700, parents=True, exist_ok=True)  # whoever can write here can run code as the user
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", _LEAST_SECONDS)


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
    """A context that hides two false errors of JAX 0.10 when it loads stored code on a CPU with AVX-512.

    XLA adds two hints for LLVM to such a CPU's features. Its loader then looks for them among the real ones, and prints
    an error of 2 kB for each. No flag prevents that but the one that turns AVX-512 off. JAX 0.11.1 skips the hints.
    """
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
