"""Every trial of a study, as a pure function."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.progress import compiling_notice
from jaxobc.compiler import layout, target
from jaxobc.compiler.cache import STUDIES
from jaxobc.compiler.calls import jit
from jaxobc.compiler.jaxprs import footprint
from jaxobc.studies.blocks import block_size, runs_on_host
from jaxobc.studies.design import class_counts, source
from jaxobc.studies.kernel import Kernel, Trials, distinct_leaves, epoch_seed, traced_trial, values_a_trial
from jaxobc.studies.study import Study


def expect_study(study: object) -> Study:
    if not isinstance(study, Study):
        raise ValueError(f"study must be a jaxobc.Study, not a {type(study).__name__}.")
    return study


@jit(2, cache=STUDIES)
def _simulate(key: Array, study: Study, trials: int) -> Trials:
    counts = class_counts(study)
    seed = epoch_seed(key, 0)
    with layout.for_trials(trials * len(study.sizes)):
        trial = footprint(traced_trial(study).jaxpr)
        blocks = -(-trials // block_size(trial, source(study).dtype, runs_on_host(study), (target.device(),)))
        lanes = jnp.arange(blocks * -(-trials // blocks), dtype=jnp.uint32).reshape(blocks, -1)
        run = functools.partial(Kernel.of(study).run_block, distinct_leaves(study), counts, seed)
        results = jax.lax.map(lambda block: run(block).as_trials(), lanes)

    def joined(values: Array) -> Array:
        return jnp.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], lanes.size)[..., :trials]

    return jax.tree.map(joined, results)


def simulate(key: Array, study: Study, trials: int) -> Trials:
    """Run a study and keep every trial. It is pure, so it works under ``jit``, ``vmap`` and ``grad``.

    Trial i is the same here and in `sweep`, to rounding, whatever the number of trials. A failed trial is NaN.

    Args:
        key: A JAX random key.
        study: The study.
        trials: The number of trials.

    Returns:
        `error` as (rule, n, trial), `estimate` as (rule, estimator, n, trial) and `metric` as (rule, metric, n, trial),
        with their standard errors.

    Raises:
        ValueError: If the trials would not fit in memory. `sweep` has no such limit.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, sizes=[4, 8])
        >>> obc.simulate(jax.random.key(0), study, 50).error.shape
        (1, 2, 50)
    """
    expect_study(study)
    trials = checks.whole_number("trials", trials, 1, 2**63)
    shape = values_a_trial(study), trials
    checks.fits("The results", shape, "Use sweep, whose memory does not grow with the trials.")
    with compiling_notice(None, "the study"):
        return _simulate(checks.random_key(key), study, trials)
