"""NumPy, xarray and chex take NaN to equal NaN. Here their assertions refuse it, unless told `equal_nan=True`."""

import functools
import sys

import chex
import jax
import numpy as np
import xarray

ASSERTIONS = {
    np.testing: (
        "assert_allclose",
        "assert_almost_equal",
        "assert_array_almost_equal",
        "assert_array_equal",
        "assert_array_less",
        "assert_equal",
    ),
    xarray.testing: ("assert_allclose", "assert_equal", "assert_identical"),
    chex: ("assert_trees_all_close", "assert_trees_all_equal"),
}


def _holds_nan(leaf):
    if isinstance(leaf, xarray.Dataset):
        return any(map(_holds_nan, leaf.variables.values()))
    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return False
    values = np.asarray(leaf)
    return bool(np.any(values != values))


def _strict(assertion):
    """A library's own calls stay as they are, so that `jaxobc.testing` is tested as its users have it."""

    @functools.wraps(assertion)
    def strict(*compared, **options):
        __tracebackhide__ = True
        is_in_test = sys._getframe(1).f_globals["__name__"].partition(".")[0] == "tests"
        if is_in_test and not options.pop("equal_nan", False):
            has_nan = any(map(_holds_nan, jax.tree.leaves(compared)))
            assert not has_nan, f"NaN is compared. If it is expected, pass equal_nan=True.\n{compared}"
        assertion(*compared, **options)

    return strict


def refuse_nan():
    for module, names in ASSERTIONS.items():
        for name in names:
            setattr(module, name, _strict(getattr(module, name)))
