"""A study's trial as a program, and its results."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxobc.base.things import wrapped
from jaxobc.base.types import pytree
from jaxobc.compiler import layout, target
from jaxobc.compiler.calls import jit
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.meshes import off_mesh, without_mesh
from jaxobc.compiler.programs import Code, Fingerprint, traced_afresh
from jaxobc.compiler.sharing import Distinct
from jaxobc.compiler.unrolling import unrolled
from jaxobc.numerics.random.noise import fill, seed_of
from jaxobc.risk.integration import Integral
from jaxobc.studies.blocks import unrolls_trial
from jaxobc.studies.design import Design, Scores, source


@pytree
class Trials:
    """The errors, estimates and metrics of every trial of a simulation.

    NaN marks a failed trial, or an estimate that `estimate_on` left out.

    Attributes:
        error: True errors.
        estimate: Error estimates.
        metric: The metrics' values.
        error_stderr: The standard errors that sampled integration leaves in `error`; 0 where it is exact. The other
            two are alike.
    """

    error: Float[Array, "rule n trial"]
    error_stderr: Float[Array, "rule n trial"]
    estimate: Float[Array, "rule estimator n trial"]
    estimate_stderr: Float[Array, "rule estimator n trial"]
    metric: Float[Array, "rule metric n trial"]
    metric_stderr: Float[Array, "rule metric n trial"]


class Integrals(NamedTuple):
    """The fields of `Trials`, with the noise and the resolution that make up each standard error kept apart."""

    error: Integral
    estimate: Integral
    metric: Integral

    @staticmethod
    def of(scores: Scores, dtype: np.dtype, xp: Any = jnp) -> "Integrals":
        """One size's scores, stacked."""
        rules = len(scores.errors)
        series = [(), *((len(each[0]) if rules else 0,) for each in scores[1:])]
        kinds = zip(scores, series, strict=True)
        return Integrals(*(_stacked(each, (rules, *count), dtype, xp) for each, count in kinds))

    @staticmethod
    def of_trials(trials: Trials) -> "Integrals":
        """Kept trials, whose standard errors are all taken to be noise."""
        fields = jax.tree.leaves(trials)
        return Integrals(*map(Integral, fields[::2], fields[1::2]))

    def as_trials(self) -> Trials:
        return Trials(*jax.tree.leaves([each.estimate() for each in self]))

    def by_trial(self) -> Trials:
        """A block's trials, with the trial as the first axis."""
        return jax.tree.map(lambda values: values.transpose(-1, *range(values.ndim - 1)), self.as_trials())


def values_a_trial(study: Design) -> int:
    """How many numbers `Trials` holds for one trial."""
    return 2 * math.prod([len(study.rules), 1 + sum(map(len, study.series.values())), len(study.sizes)])


def _stacked(results: Any, shape: tuple[int, ...], dtype: np.dtype, xp: Any) -> Integral:
    """Integrals, in lists of any depth, as one of this shape."""
    flat = jax.tree.leaves(results, lambda node: isinstance(node, Integral))

    def as_array(field: int) -> Array:
        values = [xp.zeros_like(each.value) if each[field] is None else each[field] for each in flat]
        return xp.array(values, dtype).reshape(shape)

    is_sampled = any(each.resolution is not None for each in flat)
    return Integral(as_array(0), as_array(1), as_array(2) if is_sampled else None)


def whole_trial(distinct: Distinct, counts: Array | None, noise: Any) -> Integrals:
    study = wrapped(distinct.whole())
    trial = functools.partial(study.run_trial, counts)
    return (unrolled(trial) if unrolls_trial(study) else trial)(noise)


jitted_trial = jit()(whole_trial)


def distinct_leaves(study: Design) -> Distinct:
    """Its leaves, without repeats unless the program will identify the study: that must not depend on aliasing."""
    return Distinct.of(study, shared=study.method == "quickest" or not users_code(study))


def traced_trial(study: Design) -> Code:
    """One trial as it is now, of the distinct leaves, the class counts and the noise."""
    truth = source(study)
    noise = jax.eval_shape(lambda: fill(study.trial_noise(), jnp.zeros(2, jnp.uint32), truth.dtype))
    by_size_and_class = jax.ShapeDtypeStruct((len(study.sizes), truth.classes), truth.dtype)
    counts = None if study.sampling == "random" else by_size_and_class
    return traced_afresh(jitted_trial, distinct_leaves(study), counts, noise)[0].code


def trial_summary(study: Design) -> Fingerprint:
    """What identifies a study with users' code, whatever the devices, the mesh and the number of trials."""
    with target.replanned_for("cpu"), without_mesh(), layout.repeats(1):
        return traced_trial(off_mesh(study)).summary


@jit()
def epoch_seed(key: Array, epoch: int | np.uint32) -> Array:
    """The seed of trials epoch * 2**32 and on. A trial's lane is the rest of its index."""
    return seed_of(jax.random.fold_in(key, epoch))
