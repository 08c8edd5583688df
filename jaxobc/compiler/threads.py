"""The threads of the host's BLAS, which NumPy and jaxlib's LAPACK share."""

import contextlib
import functools
from typing import Any


@functools.cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401 (jaxlib uses SciPy's LAPACK, which must be loaded to be found)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


def one_thread_if(wanted: bool) -> contextlib.AbstractContextManager[Any]:
    return _thread_pools().limit(limits=1, user_api="blas") if wanted else contextlib.nullcontext()
