"""The expected true error of a prior's OBC, by simulation."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jax import Array

from jaxobc.base import checks
from jaxobc.base.frames import in_decision_order
from jaxobc.base.types import Data, Sampling, is_key, pytree, static
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.protocols import Model, Population
from jaxobc.studies.rules import optimal
from jaxobc.studies.simulation import simulate
from jaxobc.studies.study import Study, as_truth
from jaxobc.studies.truths import as_source
from jaxobc.tuning.protocols import Objective

_FLAT = (
    "With discrete points the OBC's expected true error is a step function of its prior, so its derivative is zero "
    "and says nothing. Tune objectives.evidence or objectives.held_out on drawn samples."
)


@pytree
class ExpectedError(Objective):
    """The mean true error of the model's OBC over the trials and sizes of a study."""

    truth: Any
    loss: Array | None
    key: Array | None
    trials: int = static()
    options: tuple[tuple[str, Any], ...] = static()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Only pickles of 0.1.0 come here. Their key holds a copy of its generator, which `jax.random.poisson` refuses.

        Any use of that key leaves the copy in JAX's caches, for other keys too. So its stored fields are read instead.
        """
        self.__dict__.update(state)
        if is_key(self.key):
            stored = vars(self.key)
            self.__dict__["key"] = jax.random.wrap_key_data(stored["_base_array"], impl=stored["_impl"].name)

    @property
    def is_random(self) -> bool:
        return self.key is None

    def _study(self, model: Model) -> Study:
        return Study(truth=self.truth, rules={"obc": optimal(model)}, loss=self.loss, **dict(self.options))

    def checked(self, model: Model) -> Objective:
        return dataclasses.replace(self, loss=self._study(model).loss)

    def value(self, model: Model, key: Any) -> Array:
        if as_source(as_truth(self.truth)).space.is_discrete:
            model = no_derivative(model, _FLAT)
        return simulate(key if self.key is None else self.key, self._study(model), self.trials).error.mean()


def expected_error(
    truth: Model | Population,
    sizes: int | Iterable[int | Sequence[int]],
    *,
    trials: int = 256,
    sampling: Sampling = "stratified",
    loss: Data = None,
    samples: int = 256,
    key: Array | None = None,
) -> Objective:
    """The mean true error of a prior's OBC, found by simulation.

    Its value and gradient are unbiased. A line search needs the same function at every step, so use L-BFGS only with a
    `key`, and where the errors are exact. There is a plateau where nu is near 0 and m hardly matters: if a far start
    lingers on it, take more steps.

    Args:
        truth: A model or a population of real features.
        sizes: One sample size, or a list as in `Study`, over which the error is averaged.
        trials: Trials in each evaluation.
        sampling: As in `Study`, and so are `loss` and `samples`.
        key: Fixes the trials, as a line search needs. By default each step of `tune` draws new ones.

    Examples:
        >>> prior = obc.gaussian_model(nu=2, m=[[0], [2]], dof=5, S=3, shared=True)
        >>> objective = obc.objectives.expected_error(prior, 10, key=jax.random.key(0))
        >>> print(f"{objective(prior):.1f}")
        0.2
    """
    listed = sizes if isinstance(sizes, Iterable) else [sizes]
    frozen = tuple(tuple(size) if isinstance(size, Iterable) else size for size in listed)
    options = {"sizes": frozen, "sampling": sampling, "samples": samples}
    key = None if key is None else checks.random_key(key)
    trials = checks.whole_number("trials", trials, 1, 2**24)
    loss = None if loss is None else checks.numbers("loss", in_decision_order(loss)).copy()
    return ExpectedError(truth, loss, key, trials, tuple(options.items()))
