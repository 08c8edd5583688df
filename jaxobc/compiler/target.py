"""The device that a computation will run on, from which `layout` chooses. Any layout is right on any device."""

import contextlib
from typing import Any

import jax

_planned = jax.make_user_context(None)  # part of the key of every cache of JAX's


def platform() -> str:
    """That of the call's devices; or else, as inside a user's ``jit``, that of the current mesh or default device."""
    if _planned.value:
        return _planned.value
    if (device := jax.sharding.get_abstract_mesh().abstract_device) is not None:
        return "cpu" if device.device_kind == "cpu" else "gpu"
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(default, "platform", default) or jax.default_backend()


def is_cpu() -> bool:
    return platform() == "cpu"


def device() -> Any:
    """One of the platform's devices, to ask its memory; or the default, if the layout is forced."""
    return jax.local_devices(backend="cpu" if is_cpu() else None)[0]


def replanned_for(wanted: str) -> contextlib.AbstractContextManager[None]:
    """A context that lays out for a platform, whatever is planned outside it."""
    return contextlib.nullcontext() if wanted == platform() else _planned(wanted)  # a plan makes JAX trace afresh


def planned_for(wanted: str) -> contextlib.AbstractContextManager[None]:
    """A context that lays out for a platform on any device. The outermost wins, so a test can force a layout."""
    has_no_rival = wanted == platform() == jax.default_backend() == "cpu"
    return contextlib.nullcontext() if _planned.value or has_no_rival else _planned(wanted)


def planned_for_arrays(tree: Any) -> contextlib.AbstractContextManager[None]:
    """Unless a layout is planned, that of the device that an array is committed to, which is where JAX will run."""
    for leaf in () if _planned.value else jax.tree.leaves(tree):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.committed:
            return replanned_for(next(iter(leaf.devices())).platform)
    return contextlib.nullcontext()
