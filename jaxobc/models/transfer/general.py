"""The joint Wishart model of general covariances, by importance sampling.

It keeps both domains' statistics, so an update loses nothing: it adds to them, and draws afresh.
"""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.checks import require_no_nan
from jaxobc.base.fields import field
from jaxobc.base.poison import is_unmarked, poison
from jaxobc.base.samples import Sample
from jaxobc.compiler.batching import each_of
from jaxobc.models.closed_forms import area_moments, error_variance
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.monte_carlo import DrawnModels
from jaxobc.models.transfer.domains import Domains
from jaxobc.models.transfer.sampler import Proposal, sampler_noise
from jaxobc.numerics import linalg
from jaxobc.numerics.derivatives import no_derivative, no_second_derivative
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.random.noise import Uniform, fill, repeated, seed_of
from jaxobc.protocols import Classifier, Population
from jaxobc.protocols.constraints import Shapes

BATCHES = 8
"""The independent batches of draws, whose spread is the Monte Carlo error."""

_RESAMPLED = (
    "A transfer_prior of general covariances resamples its draws, so only its log_evidence has a derivative. Use "
    "covariance='diagonal' or power_prior, or stop the gradient."
)
_FIRST_ORDER = "The evidence of a transfer_prior of general covariances has only a first derivative."


def weighted_draws(domains: Domains, rho: Array, seed: Array, draws: int) -> tuple[Array, Array]:
    """Lower factors of whitened precisions, (groups, draws, D, D), and their log weights."""
    groups, side = rho.shape
    noise = fill({"transfer": repeated(repeated(sampler_noise(side), draws), groups)}, seed, rho.dtype)["transfer"]
    proposals = each_of(Proposal.of, *domains.kappas, rho)
    return jax.vmap(jax.vmap(Proposal.draw, (None, 0)))(proposals, noise)


def _resampled(log_weights: Array, uniform: Array) -> tuple[Array, Array]:
    """A batch's systematic resample, and how many copies it has of each draw."""
    count = len(log_weights)
    ends = jnp.cumsum(jax.nn.softmax(log_weights))
    index = jnp.searchsorted(ends[:-1], (jnp.arange(count, dtype=ends.dtype) + uniform) / count * ends[-1])
    return index, jnp.zeros_like(ends).at[index].add(1)


def drawn_transfer(relatedness: Array, domains: Domains, seed: Array, draws: int) -> "DrawnTransferModel":
    """Each covariance is resampled on its own, since the product of many classes' weights would collapse."""
    fixed = jax.lax.stop_gradient(domains)
    rho, frame = fixed.coupling(jax.lax.stop_gradient(relatedness))
    target = fixed.target
    lower, logs = weighted_draws(fixed, rho, seed, draws)
    batches = len(rho), BATCHES
    side = target.features
    uniforms = fill({"resample": Uniform(batches)}, seed, rho.dtype)["resample"]
    index, copies = jax.vmap(jax.vmap(_resampled))(logs.reshape(*batches, -1), uniforms)
    lower = jnp.take_along_axis(lower.reshape(*batches, -1, side, side), index[..., None, None], 2).reshape(lower.shape)
    roots = dense.solve_lower(False, lower, jnp.broadcast_to(frame.mT[:, None], lower.shape))

    def member(Sigma: Array) -> GaussianModel:
        unused: dict[str, Any] = dict.fromkeys(("kappa", "S", "missing_rank"))
        return dataclasses.replace(target, **unused, Sigma=target.ungrouped(Sigma), covariance="known")

    members = jax.vmap(member, 1)(linalg.mirror_lower(linalg.matmul(roots.mT, roots)))
    ok = is_unmarked(logs)
    equal = poison(jnp.full(draws, -math.log(draws), rho.dtype), ok)
    effective_draws = poison(float(draws) ** 2 / (copies * copies).sum((1, 2)).max(), ok)
    return DrawnTransferModel(members, equal, None, effective_draws, BATCHES, relatedness, domains, seed)


class DrawnTransferModel(DrawnModels):
    """A belief about a target whose covariances are related to a source's. Make one with `transfer_prior`.

    Its `members` are Gaussian models, each with one drawn covariance as a known one. Their means are not drawn.

    Attributes:
        relatedness: A scalar or (K,).
        domains: What each domain's rows say on their own.
        seed: The random words behind the draws.
    """

    relatedness: Array = field(constraint="unit_interval")
    domains: Domains
    seed: Array

    reads = ()  # type: ignore[assignment]

    @property
    def draws(self) -> int:
        return self.log_weights.shape[-1]

    def as_draws(self) -> DrawnModels:
        """The draws alone, which hold no derivative: it raises if anything that they came from has one."""
        _, held = no_derivative(((self.relatedness, self.domains), (self.members, self.log_weights)), _RESAMPLED)
        return DrawnModels(*held, None, self.effective_draws, self.chains)

    def update(self, sample: Sample, key: Array | None = None) -> Any:
        seed = self.seed if key is None else seed_of(key)
        return drawn_transfer(self.relatedness, self.domains.after_target(sample), seed, self.draws)

    def log_evidence(self, sample: Sample) -> Array:
        """An estimate, from the same noise before and after the sample."""
        relatedness, domains, sample = no_second_derivative((self.relatedness, self.domains, sample), _FIRST_ORDER)

        def log_sums(each: Domains) -> Array:
            return jax.nn.logsumexp(weighted_draws(each, each.coupling(relatedness)[0], self.seed, self.draws)[1], 1)

        pair = jax.tree.map(lambda *leaves: jnp.stack(leaves), domains, domains.after_target(sample))
        before, after = each_of(log_sums, pair)
        return domains.uncoupled(relatedness).log_evidence(sample) + (after - before).sum()

    def with_drift(self, variance: Array) -> Self:
        """An update draws the members afresh from the domains, so both must change."""
        return dataclasses.replace(super().with_drift(variance), domains=self.domains.with_drift(variance))

    def expected_c(self) -> Array:
        return self.domains.target.expected_c()

    def effective(self) -> Population:
        return self.as_draws().effective()

    def sample_from(self, noise: Any) -> Population:
        return self.as_draws().sample_from(noise)

    def for_expected_rates(self, effective: Population, positive: int | None) -> Population:
        return self.as_draws().for_expected_rates(effective, positive)

    def marginal(self, features: Array) -> Any:
        return self.as_draws().marginal(features)

    def project(self, A: Array) -> Any:
        return self.as_draws().project(A)

    def guard_boundary_gradient(self) -> Any:
        return self.as_draws().guard_boundary_gradient()

    def for_pattern(self, observed: Any, **options: int) -> Self:
        return self

    def is_ruled_out(self, sample: Sample) -> bool:
        return False

    def hyperparameters(self) -> list[str]:
        return ["relatedness"]

    def from_free(self, free: dict[str, Any], shapes: Shapes) -> tuple[Any, Array | float]:
        model, log_jacobian = super().from_free(free, shapes)
        return drawn_transfer(model.relatedness, model.domains, model.seed, model.draws), log_jacobian

    def diagnose(self) -> None:
        self.domains.target.diagnose()
        require_no_nan(self)

    def diagnose_sample(self, sample: Sample) -> None:
        self.diagnose()


@error_variance.register
def _(model: DrawnTransferModel, classifier: Classifier, loss: Array) -> Array | None:
    return error_variance(model.as_draws(), classifier, loss)


@area_moments.register
def _(model: DrawnTransferModel, classifier: Classifier) -> tuple[Array, Array] | None:
    return area_moments(model.as_draws(), classifier)
