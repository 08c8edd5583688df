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
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.fusion import fenced
from jaxobc.compiler.jaxprs import footprint
from jaxobc.compiler.lapack import without_batched_lapack
from jaxobc.numerics.derivatives import DRAWS_HAVE_ONE_DERIVATIVE, no_second_derivative
from jaxobc.numerics.random.noise import fill
from jaxobc.studies.blocks import block_size, runs_on_host
from jaxobc.studies.design import class_counts, source
from jaxobc.studies.kernel import Trials, distinct_leaves, epoch_seed, jitted_trial, traced_trial, values_a_trial
from jaxobc.studies.study import Study

MAX_TRIALS = 2**53  # a sweep merges its counts in float64


def expect_study(study: object) -> Study:
    if not isinstance(study, Study):
        raise ValueError(f"study must be a jaxobc.Study, not a {type(study).__name__}.")
    return study


def _block(study: Study, counts: Array | None, seed: Array, lanes: Array) -> Trials:
    """The trials with these lanes."""
    noise = fenced(fill(study.trial_noise(), seed, source(study).dtype, lanes))
    # The caller has counted the trials in `layout.repeats`. Without this jit, the trial would count the block again.
    trial = jax.jit(lambda *inputs: jitted_trial(*inputs))
    block = functools.partial(jax.vmap(trial, (None, None, -1), -1), distinct_leaves(study), counts, noise)
    return (without_batched_lapack(block) if target.is_cpu() and users_code(study) else block()).as_trials()


@jit(2, cache=STUDIES)
def _simulate(key: Array, study: Study, trials: int) -> Trials:
    counts = class_counts(study)
    seed = epoch_seed(key, 0)
    with layout.for_trials(trials * len(study.sizes)):
        trial = footprint(traced_trial(study).jaxpr)
        blocks = -(-trials // block_size(trial, source(study).dtype, runs_on_host(study), (target.device(),)))
        lanes = jnp.arange(blocks * -(-trials // blocks), dtype=jnp.uint32).reshape(blocks, -1)
        results = jax.lax.map(functools.partial(_block, study, counts, seed), lanes)

    def joined(values: Array) -> Array:
        return jnp.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], lanes.size)[..., :trials]

    # Where a decision region is born, an error has a kink in the sample, which a second derivative would miss.
    return no_second_derivative(jax.tree.map(joined, results), DRAWS_HAVE_ONE_DERIVATIVE)


def simulate(key: Array, study: Study, trials: int) -> Trials:
    """Run a study and keep the results of every trial.

    It is pure, so it works under ``jit``, ``vmap`` and ``grad``. A failed trial is NaN.

    Trial i has the same population and samples here and in `sweep`, whatever the number of trials, and its errors agree
    to within their noise. Where a two-class OBC happens to be linear, `sweep` gives its error exactly, while this may
    sample it.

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
