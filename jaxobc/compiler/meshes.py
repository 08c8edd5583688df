"""Running inside a user's mesh of devices."""

import contextlib


def without_mesh() -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()
