"""One trial of a study, and a block of them."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxobc.base.expect import expect_match
from jaxobc.base.things import wrapped
from jaxobc.base.types import T, pytree
from jaxobc.compiler import shortcuts, target
from jaxobc.compiler.batch_last import vmap_last
from jaxobc.compiler.cache import Cache
from jaxobc.compiler.calls import jit
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.fusion import fenced
from jaxobc.compiler.lapack import without_batched_lapack
from jaxobc.compiler.meshes import off_mesh, without_mesh
from jaxobc.compiler.programs import Code, Program, Summary, traced_afresh
from jaxobc.compiler.sharing import Distinct
from jaxobc.compiler.unrolling import unrolled
from jaxobc.models.training import SampleRequest
from jaxobc.numerics.random.noise import Bits, fill, key_of, seed_of
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route
from jaxobc.studies.blocks import unrolls_trial
from jaxobc.studies.design import Design, needs, parts, source, totals
from jaxobc.studies.protocols import Outcome, Setting
from jaxobc.studies.truths import Truth

_STAGES = Cache(1024)  # these are only traced, and so hold no compiled code


@pytree
class Trials:
    """Every trial's results. NaN marks a failed trial.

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

    def as_trials(self) -> Trials:
        return Trials(*jax.tree.leaves([each.estimate() for each in self]))


def values_a_trial(study: Design) -> int:
    """How many numbers `Trials` holds for one trial."""
    return 2 * math.prod([len(study.rules), 1 + sum(map(len, study.series.values())), len(study.sizes)])


@functools.singledispatch
def trial_noise(study: Design) -> Any:
    """The requests for the noise behind one trial."""
    keys = {purpose: Bits((2,)) for purpose in ("rule", "score", "estimator", "metric")}
    return {"keys": keys} | source(study).noise(max(totals(study)), needs(study), study.sampling == "random")


def _call(function: Callable[..., T], *arguments: Any, static: tuple[int, ...] = ()) -> T:
    return function(*arguments)


def _staged(function: Callable[..., T], *arguments: Any, static: tuple[int, ...] = ()) -> T:
    """A study with users' code is traced at every use. Keeping the traces of the library's parts makes that quick."""
    return (function if users_code(arguments) else jit(*static, cache=_STAGES)(function))(*arguments)


def tabulated(results: list[Integral], shape: tuple[int, ...], dtype: Any) -> Integral:
    def stacked(values: list[Any]) -> Array:
        return jnp.array([0.0 if value is None else value for value in values], dtype).reshape(shape)

    values, noises, resolutions = ([result[field] for result in results] for field in range(3))
    is_sampled = any(each is not None for each in resolutions)
    return Integral(stacked(values), stacked(noises), stacked(resolutions) if is_sampled else None)


def _at_size(study: Design, call: Callable[..., Any], truth: Truth, request: SampleRequest, noise: Any) -> Integrals:
    setting = Setting(study.sampling, study.samples)
    loss = study.loss
    keys = {purpose: key_of(words) for purpose, words in noise["keys"].items()}
    sample = call(type(truth).sample, truth, request, noise)
    left_out = truth.left_out(request, noise) if study.metrics else None
    errors: list[Integral] = []
    estimates: list[Integral] = []
    metrics: list[Integral] = []
    for name, given in study.rules.items():
        rule = given.within(setting)
        classifier = call(type(rule).fit, rule, keys["rule"], sample, loss)
        expect_match(f"The classifier of rules[{name!r}]", classifier, "the truth", truth)
        scoring = request, noise, classifier, loss, keys["score"], Route(samples=study.samples)
        errors.append(call(type(truth).score, truth, *scoring, static=(6,)))
        own = {
            label: call(type(each).assess, each.within(setting), keys["estimator"], rule, classifier, sample, loss)
            for label, each in study.estimators.items()
        }
        outcome = Outcome(truth.population, left_out, sample, rule, classifier, loss, errors[-1], own)
        estimates += own.values()
        metrics += [
            call(type(each).measure, each.within(setting), keys["metric"], outcome) for each in study.metrics.values()
        ]
    return Integrals(
        tabulated(errors, (len(errors),), truth.dtype),
        tabulated(estimates, (len(errors), len(study.estimators)), truth.dtype),
        tabulated(metrics, (len(errors), len(study.metrics)), truth.dtype),
    )


@functools.singledispatch
def run_trial(study: Design, counts: Array | None, noise: Any) -> Integrals:
    """One trial, with the sizes along the last axis."""
    call = _staged if users_code(study) else _call
    sizes = totals(study)
    origin = source(study)
    truth = call(type(origin).realised, origin, noise)
    each = jnp.array(sizes, truth.dtype) if counts is None else counts.sum(1), counts  # so other sizes reuse a program
    at_size = functools.partial(_at_size, study, call, truth)
    if len(sizes) > 1 and all(part.takes_padding for _, part in parts(study)) and shortcuts.is_on("padding"):
        results = jax.lax.map(lambda size: at_size(SampleRequest(size[0], size[1], max(sizes)), noise), each)
        return jax.tree.map(lambda values: jnp.moveaxis(values, 0, -1), results)
    requests = (SampleRequest(each[0][i], None if counts is None else counts[i], rows) for i, rows in enumerate(sizes))
    return jax.tree.map(lambda *values: jnp.stack(values, -1), *(at_size(request, noise) for request in requests))


@jit()
def _trial(distinct: Distinct, counts: Array | None, noise: Any) -> Integrals:
    study = wrapped(distinct.whole())
    trial = functools.partial(run_trial, study, counts)
    return (unrolled(trial) if unrolls_trial(study) else trial)(noise)


def distinct_leaves(study: Design) -> Distinct:
    """With users' code no leaves are shared: its program identifies it, so must not depend on which are one object."""
    return Distinct.of(study, shared=not users_code(study))


def trial_program(study: Design) -> tuple[Program, Any]:
    """One trial as it is now, of the distinct leaves, the class counts and the noise; and its result's structure."""
    truth = source(study)
    noise = jax.eval_shape(lambda: fill(trial_noise(study), jnp.zeros(2, jnp.uint32), truth.dtype))
    counts = (
        None if study.sampling == "random" else jax.ShapeDtypeStruct((len(study.sizes), truth.classes), truth.dtype)
    )
    return traced_afresh(_trial, distinct_leaves(study), counts, noise)


def traced_trial(study: Design) -> Code:
    return trial_program(study)[0].code


def trial_summary(study: Design) -> Summary:
    """What identifies a study with users' code, whatever the devices and the mesh."""
    with target.replanned_for("cpu"), without_mesh():
        return traced_trial(off_mesh(study)).summary


@jit()
def epoch_seed(key: Array, epoch: int | np.uint32) -> Array:
    """The seed of trials epoch * 2**32 and on. A trial's lane is the rest of its index."""
    return seed_of(jax.random.fold_in(key, epoch))


class Kernel(NamedTuple):
    """A trial, and how to run a block of them.

    Attributes:
        trial: A function of a study's distinct leaves, its class counts and one trial's noise.
        requests: Those for that noise.
        batch_last: Faster for many trials on a CPU, and must not be differentiated.
        loops_lapack: Whether users' code could make batched LAPACK calls on a CPU.
    """

    trial: Callable[[Any, Array | None, Any], Integrals]
    requests: Any
    dtype: np.dtype
    batch_last: bool
    loops_lapack: bool

    @staticmethod
    def of(study: Design) -> "Kernel":
        """For a study that may itself be traced."""
        return Kernel(
            _trial, trial_noise(study), source(study).dtype, False, target.is_cpu() and bool(users_code(study))
        )

    def run_block(self, leaves: Any, counts: Array | None, seed: Array, lanes: Array) -> Integrals:
        """The trials with these lanes."""
        noise = fenced(fill(self.requests, seed, self.dtype, lanes))

        def block() -> Integrals:
            if self.batch_last:
                return vmap_last(lambda common, own: self.trial(common[0], common[1], own), (leaves, counts), noise)
            return jax.vmap(self.trial, (None, None, -1), -1)(leaves, counts, noise)

        return without_batched_lapack(block) if self.loops_lapack else block()
