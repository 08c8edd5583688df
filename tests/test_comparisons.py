"""NaN fails a test's comparison, unless the test expects it."""

import chex
import jax
import numpy as np
import pytest
import xarray

from tests.comparisons import ASSERTIONS

FORMS = {
    np.testing: np.array,
    xarray.testing: lambda values: xarray.Dataset({"error": ("n", values)}),
    chex: lambda values: {"error": jax.device_put(np.float32(values))},
}


@pytest.mark.parametrize(("module", "name"), [(module, name) for module, names in ASSERTIONS.items() for name in names])
def test_nan_fails_unless_it_is_expected_and_numbers_are_still_compared(module, name):
    assertion = getattr(module, name)
    form = FORMS[module]
    passing = 2.0 if name == "assert_array_less" else 1.0
    assertion(form([1.0]), form([passing]))
    assertion(form([1.0, np.nan]), form([passing, np.nan]), equal_nan=True)
    with pytest.raises(AssertionError, match="NaN is compared"):
        assertion(form([1.0, np.nan]), form([passing, np.nan]))
    for wrong in ([0.0, np.nan], [passing, 1.0]):
        with pytest.raises(AssertionError):
            assertion(form([1.0, np.nan]), form(wrong), equal_nan=True)
