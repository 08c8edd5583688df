"""The discrete model: a Dirichlet belief about each class's bin probabilities."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Sample, Space
from jaxobc.base.types import Data, Sampling, Tensor, pytree
from jaxobc.models.class_probabilities import ConjugateModel, as_class_prior, log_dirichlet_evidence
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.gamma import dirichlet, gamma_noise
from jaxobc.numerics.special import masked_log
from jaxobc.populations.discrete import DiscretePopulation, as_bin_table
from jaxobc.risk.exact import bin_decisions


@pytree
class DiscreteModel(ConjugateModel):
    """A prior or posterior over discrete populations. Make one with `discrete_model`.

    Attributes:
        beta: The Dirichlet parameters of each class's bin probabilities, (K, bins).
    """

    beta: Array

    @property
    def space(self) -> Space:
        return Space((), self.beta.shape[-1])

    def condition(self, sample: Sample, sampling: Sampling | None) -> Self:
        counts = sample.bin_counts()
        return dataclasses.replace(self, beta=self.beta + counts).with_counts(counts.sum(1), sampling)

    def log_evidence(self, sample: Sample, sampling: Sampling | None) -> Array:
        counts = sample.bin_counts()
        return log_dirichlet_evidence(self.beta, counts) + self.log_label_evidence(counts.sum(1), sampling)

    def left_out(self, sample: Sample, removed: Array, sampling: Sampling | None, observed: Array | None) -> Array:
        counts = sample.bin_counts()

        def row(x: Array, taken: Array) -> Array:
            kept = counts.sum(1) - taken
            c, total = self.with_counts(kept, sampling).expected_c(), self.beta.sum(1) + kept
            p = tx.divide(self.beta[:, x] + (counts[:, x] - taken), total)
            return masked_log(tx.poison(c * p, ((total > 0) | (c <= 0)).all()))

        return jax.vmap(row)(sample.X, dataclasses.replace(sample, weights=removed).class_weights().mT)

    def _proper(self) -> Array:
        return (self.beta >= 0).all(1) & (self.beta.sum(1) > 0)

    def effective(self) -> DiscretePopulation:
        p = tx.divide(self.beta, self.beta.sum(1, keepdims=True))
        return DiscretePopulation(*self.marked(self.expected_c(), p, self._proper()))

    def expected_population(self) -> DiscretePopulation:
        return self.effective()

    def noise(self) -> Any:
        return {"c": self.c_noise(), "p": gamma_noise(*self.beta.shape)}

    def draw(self, noise: Any) -> DiscretePopulation:
        p = dirichlet(jnp.where(self._proper()[:, None], self.beta, 1), noise["p"])
        return DiscretePopulation(*self.marked(self.draw_c(noise["c"]), p, self._proper()))

    def class_error_moments(self, classifier: Classifier, loss: Tensor) -> tuple[Array, Array]:
        p = self.effective().supported().p
        losses = jax.vmap(lambda decision: tx.poison(tx.pack(loss)[decision], decision >= 0), out_axes=1)(
            bin_decisions(classifier)
        )
        means = (p * losses).sum(1)
        return means, jnp.diag((p * (losses - means[:, None]) ** 2).sum(1) / (self.beta.sum(1) + 1))

    def check_sample(self, sample: Sample, sampling: Sampling | None) -> None:
        self.check()
        checks.require(self.beta > 0, lambda y, j: f"The evidence needs a proper prior, but beta[{y}, {j}] is 0.")

    def check(self) -> None:
        super().check()
        checks.non_negative("beta", np.asarray(self.beta), self.dtype)
        checks.require(
            self._proper() | (self.expected_c() <= 0),
            lambda y: (
                f"The model is improper in class {y}: its beta is all 0. It needs at least 1 more point of "
                f"class {y}, or a proper prior."
            ),
        )


def discrete_model(*, beta: Data, c: Data = None, alpha: Data = None) -> DiscreteModel:
    """A conjugate prior over populations whose points are integer bins. All its errors are exact sums.

    Args:
        beta: Dirichlet parameters of each class's bin probabilities, (K, bins), at least 0. Ones are uniform.
        c: Known class probabilities, (K,). Equal by default.
        alpha: In place of `c`: the parameters of a Dirichlet prior on them, a scalar or (K,).

    Examples:
        >>> posterior = obc.update(obc.discrete_model(beta=[[1, 1], [1, 1]]), [0, 0, 1, 1], [0, 0, 1, 1])
        >>> print(f"{obc.estimate_error(posterior).value:.2f}")
        0.25
    """
    dtype, beta = checks.float_dtype(beta, c, alpha), as_bin_table("beta", beta)
    beta = checks.cast(beta, dtype, checks.non_negative("beta", beta, dtype))
    return DiscreteModel(*as_class_prior(c, alpha, len(beta), dtype), beta)
