"""Calls to Python from compiled code."""

import os
import subprocess
import sys

import pytest

ON_ONE_CORE = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, numpy as np, jaxobc as obc
from sklearn.naive_bayes import GaussianNB

truth = obc.gaussian_population(mean=np.outer([0, 9], np.ones(40)), cov=1)
study = obc.Study(truth=truth, rules={"host": obc.rules.sklearn(GaussianNB())}, sizes=[300], samples=256)
print(obc.sweep(jax.random.key(0), study, 16, progress=False)["error_mean"].item())
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="A process cannot be held to one core.")
def test_a_scikit_learn_rule_is_given_large_arrays_on_one_core():
    """With ``jax.pure_callback`` this never ends."""
    settings = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_NUM", "XLA_"))}
    done = subprocess.run(
        [sys.executable, "-c", ON_ONE_CORE], capture_output=True, text=True, env=settings, timeout=120
    )
    assert done.stdout == "0.0\n", done.stderr
