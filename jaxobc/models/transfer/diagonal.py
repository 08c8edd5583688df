"""The joint Wishart model of independent features, which is exact.

Term j of the 2F1's series stands for a target precision with kappa_t + 2 j degrees of freedom.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.fields import field
from jaxobc.base.poison import is_unmarked, poison
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.compiler.batching import each_of
from jaxobc.models.gaussian.statistics import Statistics, statistics_needed
from jaxobc.models.transfer.domains import Domains
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.gamma import chi, gamma_noise
from jaxobc.numerics.random.noise import Normal, Uniform
from jaxobc.numerics.special.hypergeometric import gauss_series
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.scale_mixture import ScaleMixturePopulation, drawn_dofs
from jaxobc.protocols import Model, Population


class TransferModel(Model):
    """A belief about a target whose variances are related to a source's. Make one with `transfer_prior`.

    Attributes:
        relatedness: A scalar or (K,).
        domains: What each domain's rows say on their own.
    """

    relatedness: Array = field(constraint="unit_interval")
    domains: Domains

    @property
    def classes(self) -> int:
        return self.domains.target.classes

    @property
    def space(self) -> Space:
        return self.domains.target.space

    def _series(self) -> tuple[Array, Array, Array]:
        """The root of each variance's scale, (groups, D); its possible dofs; and their log terms."""
        rho, root = self.domains.coupling(self.relatedness)
        source, target, prior = (each[:, None] for each in self.domains.kappas)
        j, logs = gauss_series(source / 2, target / 2, prior / 2, rho * rho)
        return root, target[..., None] + 2 * j, logs

    def update(self, sample: Sample | Statistics, key: Array | None = None) -> Self:
        return dataclasses.replace(self, domains=self.domains.after_target(sample))

    def log_evidence(self, sample: Sample | Statistics) -> Array:
        pair = jax.tree.map(lambda *leaves: jnp.stack(leaves), self, self.update(sample))
        _, _, log_terms = each_of(TransferModel._series, pair)
        before, after = jax.nn.logsumexp(log_terms, -1)
        return self.domains.uncoupled(self.relatedness).log_evidence(sample) + (after - before).sum()

    def with_drift(self, variance: Array) -> Self:
        return dataclasses.replace(self, domains=self.domains.with_drift(variance))

    def expected_c(self) -> Array:
        return self.domains.target.expected_c()

    def effective(self) -> Population:
        target = self.domains.target
        root, dof, logs = self._series()
        dof = jnp.broadcast_to(dof, (self.classes, *dof.shape[1:]))
        log_shares = jnp.broadcast_to(jax.nn.log_softmax(logs), dof.shape)
        width = root * jnp.sqrt(1 + 1 / target.nu)[:, None]
        c = poison(self.expected_c(), is_unmarked((width, log_shares, target.m)))
        return ScaleMixturePopulation(c, target.m, width, dof, log_shares).simplest()

    def declared_noise(self) -> Any:
        target = self.domains.target
        shape = self.domains.target_root.shape
        return {
            "c": target.c_noise(),
            "mean": Normal(target.m.shape),
            "term": Uniform(shape),
            "chi": gamma_noise(*shape),
        }

    def sample_from(self, noise: Any) -> GaussianPopulation:
        target = self.domains.target
        root, dof, logs = self._series()
        spread = root / chi(drawn_dofs(dof, jax.nn.log_softmax(logs), noise["term"]), noise["chi"])
        mean = target.m + spread * noise["mean"] / jnp.sqrt(target.nu)[:, None]
        c = poison(target.draw_c(noise["c"]), is_unmarked(mean))
        return GaussianPopulation(c, mean, Factor(spread, full=False))

    def is_batch(self) -> bool:
        return self.domains.target.is_batch()

    def keeps_its_form(self, sample: Sample) -> bool:
        return True

    def learns_c(self) -> bool:
        return self.domains.target.learns_c()

    def has_independent_classes(self) -> bool:
        return not self.domains.target.shared

    def guard_boundary_gradient(self) -> Self:
        return dataclasses.replace(self, domains=self.domains.guard_boundary_gradient())

    def marginal(self, features: Array) -> Self:
        return dataclasses.replace(self, domains=self.domains.marginal(features))

    def diagnose(self) -> None:
        self.domains.target.diagnose()
        super().diagnose()


@statistics_needed.register
def _(model: TransferModel) -> Needs:
    return model.domains.target.needs
