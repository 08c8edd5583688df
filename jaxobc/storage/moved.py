"""Modules that pickles of 0.1.0 name, and that now have other paths."""

import importlib
import sys

import jax

_MOVED = {
    "jaxobc.base.protocols": "jaxobc.base.samples",  # for Sample and Space
    "jaxobc.numerics.factors": "jaxobc.numerics.linalg.factors",
    "jaxobc.studies.storage": "jaxobc.storage",
    "jaxobc.studies.storage.saving": "jaxobc.storage.saving",
    "jaxobc.tuning.left_out_error": "jaxobc.empirical.left_out_error",
}
if jax.__version_info__ < (0, 10, 2):  # a key pickled under JAX 0.10.2, which an upgrade replaces with an earlier one
    _MOVED |= dict.fromkeys(("jax._src.random.prng", "jax._src.random.threefry2x32"), "jax._src.prng")


def keep_old_paths() -> None:
    """Let `pickle` find each module under its old path."""
    sys.modules.update({old: importlib.import_module(new) for old, new in _MOVED.items()})
