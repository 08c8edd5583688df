"""Objectives that are means over data sets."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.frames import column_names, gaps_as_nan, require_same_columns
from jaxobc.base.functions import as_pytree
from jaxobc.base.samples import Sample
from jaxobc.base.things import unwrapped, wrapped
from jaxobc.base.types import Data, Sampling, pytree, static
from jaxobc.compiler.batching import at_each_point, each_of
from jaxobc.compiler.calls import jit
from jaxobc.models.left_out import finite_where_unused, left_out_log_posterior, row_joint
from jaxobc.models.operations import pattern_of
from jaxobc.numerics.sums import log_normalised
from jaxobc.protocols import Model
from jaxobc.protocols.model import as_sampling, evidence_of, posterior_of
from jaxobc.studies.reweighting import check_models
from jaxobc.tuning.protocols import Objective, as_scalar
from jaxobc.tuning.stacks import as_arrays, as_stack


@pytree
class MeanOver(Objective):
    """The mean of ``function(model, *entries)`` along the first axis of `data`."""

    function: Callable[..., Array]
    data: tuple[Any, ...]

    @property
    def data_sets(self) -> int:
        return len(jax.tree.leaves(self.data)[0])

    def subset(self, indices: Array) -> Self:
        return dataclasses.replace(self, data=jax.tree.map(lambda leaf: leaf[indices], self.data))

    def _each(self, model: Model) -> Array:
        model = unwrapped(model)
        return each_of(lambda *entries: as_scalar(self.function(model, *unwrapped(entries))), *self.data)

    def value(self, model: Model, key: Array | None) -> Array:
        return self._each(model).mean()

    def explain(self, model: Model) -> None:
        index = int(np.isnan(jit()(type(self)._each)(self, model)).argmax())
        try:
            self.explain_one(model, *jax.tree.map(lambda leaf: leaf[index], self.data))
        except ValueError as error:
            raise ValueError(f"In data set {index}: {error}") from None

    def explain_one(self, model: Model, *entries: Any) -> None:
        self.function(model, *entries)


@pytree
class Score:
    """A score of a model on one data set."""

    sampling: Sampling | None = static()

    def check_model(self, model: Model) -> None:
        as_sampling(model, self.sampling)

    def explain(self, model: Model, sample: Sample, *rest: Sample) -> None:
        posterior_of(wrapped(model), sample.with_sampling(self.sampling)).diagnose()


def _log_loss(log_probabilities: Array, sample: Sample) -> Array:
    own = jnp.take_along_axis(log_probabilities, sample.y[:, None], 1)[:, 0]
    return -(sample.weights * own).sum() / sample.weights.sum()


def _require_points(sample: Sample, which: str) -> None:
    checks.require(sample.weights.sum() > 0, f"The {which} has no row of positive weight, so it has no mean loss.")


@pytree
class EvidenceScore(Score):
    def check_model(self, model: Model) -> None:
        checks.one_of("sampling", self.sampling, ("random", "stratified"))

    def __call__(self, model: Model, sample: Sample) -> Array:
        return -evidence_of(model, sample.with_sampling(self.sampling))

    def explain(self, model: Model, sample: Sample, *rest: Sample) -> None:
        model.diagnose_sample(sample.with_sampling(self.sampling))


@pytree
class LeaveOneOutScore(Score):
    def __call__(self, model: Model, sample: Sample) -> Array:
        check_models(model, len(sample.y))
        return _log_loss(left_out_log_posterior(model, sample.with_sampling(self.sampling)), sample)

    def explain(self, model: Model, sample: Sample, *rest: Sample) -> None:
        _require_points(sample, "sample")
        super().explain(model, sample)
        raise ValueError("Leaving out a point makes the posterior improper. Give more points, or a stronger prior.")


@pytree
class HeldOutScore(Score):
    def __call__(self, model: Model, sample: Sample, test: Sample) -> Array:
        population = posterior_of(model, sample.with_sampling(self.sampling)).effective()
        joints = at_each_point(functools.partial(row_joint, population, test), jnp.arange(len(test.y)), population)
        return _log_loss(jax.vmap(log_normalised)(*finite_where_unused(joints, test)), test)

    def explain(self, model: Model, sample: Sample, *rest: Sample) -> None:
        _require_points(rest[0], "test set")
        super().explain(model, sample)


# The names under which early pickles hold them.
Evidence = EvidenceScore
LeaveOneOut = LeaveOneOutScore
HeldOut = HeldOutScore


@pytree
class OnSamples(MeanOver):
    """A `Score` on data sets: tuples of arrays until it is checked, and then stacks of samples.

    Attributes:
        pattern: The shape and the bytes of the training rows' mask, if it is concrete. It decides the model's route.
    """

    function: Any
    pattern: tuple[tuple[int, ...], bytes] | None = static(default=None)

    def _for_pattern(self, model: Model) -> Model:
        if self.pattern is not None:
            shape, content = self.pattern
            return model.for_pattern(np.frombuffer(content, bool).reshape(shape))
        mask = self.data[0].observed
        return model if mask is None else model.for_pattern(mask.reshape(-1, mask.shape[-1]))

    def _each(self, model: Model) -> Array:
        return each_of(functools.partial(self.function, self._for_pattern(model)), *self.data)

    def checked(self, model: Model) -> Objective:
        self.function.check_model(model)
        stacks = tuple(as_stack(model, *arrays) for arrays in self.data)
        if len({len(stack.y) for stack in stacks}) > 1:
            raise ValueError(f"There are {len(stacks[0].y)} training sets but {len(stacks[1].y)} test sets.")
        weights, observed = (*self.data[0], None)[2:4]  # a pickle of 0.1.0 has three arrays
        mask = pattern_of(stacks[0], observed, weights)
        if not isinstance(mask, np.ndarray):
            return dataclasses.replace(self, data=stacks)
        return dataclasses.replace(self, data=stacks, pattern=((-1, mask.shape[-1]), mask.tobytes()))

    def explain_one(self, model: Model, *entries: Any) -> None:
        self.function.explain(self._for_pattern(model), *entries)


def evidence(
    X: Data,
    y: Data,
    *,
    weights: Data = None,
    sampling: Sampling = "stratified",
    observed: Data = None,
    exposure: Data = None,
) -> Objective:
    """Minus the log evidence, averaged over data sets.

    Minimising it is empirical Bayes.

    Args:
        X: One data set, (n, D); a stack of them, (sets, n, D); or a list of any sizes. Bins have no D.
        y: Labels: (n,), (sets, n) or a list.
        weights: As in `update`, shaped as `y`; and so are `exposure` and, shaped as `X`, `observed`.
        sampling: "random" counts the labels as evidence too, which tunes c or alpha.

    Examples:
        >>> prior = obc.discrete_model(beta=[[1, 1], [1, 1]])
        >>> print(f"{obc.objectives.evidence([0, 0], [1, 1])(prior):.4f}")  # -log(1/2 * 2/3)
        1.0986
    """
    return OnSamples(EvidenceScore(sampling), (as_arrays(X, y, weights, observed, exposure),))


def leave_one_out(
    X: Data,
    y: Data,
    *,
    weights: Data = None,
    sampling: Sampling | None = None,
    observed: Data = None,
    exposure: Data = None,
) -> Objective:
    """The log loss of each point, predicted from all the others.

    It is the mean of -log P(y | x, the other points), over points and then over data sets, in closed form. A row of
    weight above 1 stands for copies of a point, of which one is left out. Data are as in `evidence`, and `sampling` as
    in `update`.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> print(f"{obc.objectives.leave_one_out([0, 0], [0, 0])(model):.3f}")  # -log(9/11 / (9/11 + 3/10))
        0.312
    """
    return OnSamples(LeaveOneOutScore(sampling), (as_arrays(X, y, weights, observed, exposure),))


def held_out(
    X: Data,
    y: Data,
    X_test: Data,
    y_test: Data,
    *,
    weights: Data = None,
    test_weights: Data = None,
    sampling: Sampling | None = None,
    observed: Data = None,
    exposure: Data = None,
    test_observed: Data = None,
    test_exposure: Data = None,
) -> Objective:
    """The log loss on test points, after learning from training points.

    It is the mean of -log P(y | x, the task's training set), over a task's test points and then over tasks. Training
    and test data are each as in `evidence`, and `sampling` as in `update`.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> print(f"{obc.objectives.held_out([0], [0], [0], [0])(model):.3f}")  # -log(9/11 / (9/11 + 3/10))
        0.312
    """
    require_same_columns("X_test", column_names(X_test), column_names(X), "the columns of X")
    training = as_arrays(X, y, weights, observed, exposure)
    test = as_arrays(X_test, y_test, test_weights, test_observed, test_exposure)
    return OnSamples(HeldOutScore(sampling), (training, test))


def mean_over(function: Callable[..., Array], *data: Any) -> Objective:
    """The mean of your own loss over many data sets.

    `tune` can then take minibatches of them.

    Args:
        function: ``function(model, *entries)``, the loss on one data set.
        data: Arrays whose first axis runs over the data sets, lists of equal arrays, or dicts of either.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> objective = obc.objectives.mean_over(lambda model, aim: (model.beta.sum() - aim) ** 2, [19.0, 23.0])
        >>> print(objective(model))
        5.0
    """
    try:
        data = jax.tree.map(
            lambda each: jnp.array(gaps_as_nan(each)), data, is_leaf=lambda node: isinstance(node, list)
        )
    except (TypeError, ValueError):
        raise ValueError(
            "The data sets of mean_over must be numbers of one shape. Pad them, and pass weights."
        ) from None
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(data)}
    if not callable(function) or len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError("mean_over takes a function, then arrays whose first axes have one length, of at least 1.")
    # A user's own jit knows a function by its identity, so give it a new one in case what it reads has changed.
    return MeanOver(as_pytree(functools.partial(function) if inspect.isfunction(function) else function), data)
