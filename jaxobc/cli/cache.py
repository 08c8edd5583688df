"""The command line's store of compiled code, which lets a second run start in seconds."""

import contextlib

import jax
import platformdirs

MAX_BYTES = 2**29
_LEAST_SECONDS = 0.02  # of compiling; a quicker program is not worth a file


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
