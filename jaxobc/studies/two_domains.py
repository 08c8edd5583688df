"""A study's truth with a source and a target."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect, expect_match
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data, static
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.training import SampleRequest
from jaxobc.models.transfer.domains import Domains
from jaxobc.models.transfer.factory import as_domains
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.counts import apportion
from jaxobc.numerics.random.gamma import bartlett, bartlett_noise
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.sampling import Size, as_size, total_of
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral
from jaxobc.studies.protocols import Run
from jaxobc.studies.truths import Simulated, Truth, as_source


def _wishart_shape(domains: Domains) -> tuple[int, int]:
    """How many joint Wishart matrices a trial draws, and the side of each half."""
    return (domains.target_root.size, 1) if domains.is_diagonal else (len(domains.kappa), domains.target.features)


def _drawn_population(prior: GaussianModel, root: Array, rows: Array, noise: Any) -> GaussianPopulation:
    """The population whose precisions are ``inverse(root) rows rows^T inverse(root)``."""
    if root.ndim == 2:
        factor = Factor(root / jnp.sqrt((rows * rows).sum((1, 2))).reshape(root.shape), full=False)
    else:
        half = dense.solve_lower(False, linalg.cholesky(linalg.matmul(rows, rows.mT)), root.mT)
        factor = Factor(linalg.cholesky(linalg.matmul(half.mT, half)))
    mean = prior.m + factor.times(noise["mean"]) / jnp.sqrt(prior.nu)[:, None]
    return GaussianPopulation(prior.guard_boundary_gradient().draw_c(noise["c"]), mean, factor)


def draw_pair(domains: Domains, relatedness: Array, noise: Any) -> tuple[Population, Population]:
    """A target and a source from the joint Wishart prior."""
    count, side = _wishart_shape(domains)
    kappa = jnp.repeat(domains.kappa, count // len(domains.kappa))
    lower = bartlett(kappa[:, None] - np.arange(2 * side, dtype=kappa.dtype)[None], noise["wishart"])
    alpha = domains.alpha(relatedness)
    alpha = jnp.repeat(alpha, count // len(alpha))[:, None, None]
    own = lower[:, :side]
    related = alpha * own + jnp.sqrt((1 - alpha) * (1 + alpha)) * lower[:, side:]
    return (
        _drawn_population(domains.target, domains.target_root, own, noise["population"]),
        _drawn_population(domains.source, domains.source_root, related, noise["source"]["population"]),
    )


class TwoDomains(Truth):
    """Samples of a target, each with one sample of a source. Make one with `two_domains`.

    Attributes:
        joint: The joint Wishart prior and its relatedness, or None if the two are drawn independently.
        source_counts: The source's rows in each class, which sum to `source_rows`.
    """

    target: Model | Population
    source: Model | Population
    joint: tuple[Domains, Array] | None
    source_counts: Array
    source_rows: int = static()

    @property
    def classes(self) -> int:
        return self.target.classes

    @property
    def space(self) -> Space:
        return self.target.space

    @property
    def population(self) -> Population | None:
        return Simulated(self.target).population

    def check_sizes(self, totals: list[int], counts: Array | None) -> None:
        Simulated(self.target).check_sizes(totals, counts)
        Simulated(self.source).check_sizes([self.source_rows], None)

    def expected_c(self) -> Array:
        return Simulated(self.target).expected_c()

    def noise(self, rows: int, needs: Needs | None, random: bool) -> Any:
        noise = Simulated(self.target).noise(rows, None, random)
        noise |= {"source": Simulated(self.source).noise(self.source_rows, None, False)}
        if self.joint is None:
            return noise
        count, side = _wishart_shape(self.joint[0])
        return noise | {"wishart": bartlett_noise(count, 2 * side)}

    def realised(self, noise: Any) -> "TwoDomains":
        if self.joint is None:
            target = Simulated(self.target).realised(noise).source
            source = Simulated(self.source).realised(noise["source"]).source
        else:
            target, source = draw_pair(*self.joint, noise)
        return dataclasses.replace(self, target=target, source=source, joint=None)

    def sample(self, request: SampleRequest, noise: Any) -> Sample:
        wanted = SampleRequest(self.source_counts.sum(), self.source_counts, self.source_rows)
        own: Any = Simulated(self.target).sample(request, noise)
        return dataclasses.replace(own, source=Simulated(self.source).sample(wanted, noise["source"]))

    def score(
        self,
        run: Run,
        request: SampleRequest,
        noise: Any,
        classifier: Classifier,
        loss: Array | None,
        key: Array,
        route: routes.Route,
    ) -> Integral:
        return Simulated(self.target).score(run, request, noise, classifier, loss, key, route)


def _counts(size: Size, source: Truth) -> Array:
    given = jnp.asarray(size, source.dtype)
    return given if given.ndim else apportion(given, source.expected_c())


def two_domains(
    target: Model | Population,
    source: Model | Population,
    *,
    source_size: int | Sequence[int],
    relatedness: Data = None,
) -> TwoDomains:
    """A study's truth that adds a related data set, for transfer learning.

    Each trial has one sample of the source beside those of the target. `rules.transfer`, `rules.power` and
    `rules.pooled` read the source. Any other rule uses the target alone. Errors are those on the target, whose rows
    `sizes` counts.

    Args:
        target: A population, or a model that gives a new one in each trial.
        source: The same for the source, with the target's features and classes.
        source_size: The source's rows: a count for each class, or a total to split by its class probabilities.
        relatedness: If given, the two are Gaussian models, and each trial draws their covariances together as
            `transfer_prior` believes. Otherwise they are drawn independently.

    Raises:
        ValueError: If the two differ in their classes, features or dtype, or `relatedness` is given with a population.

    Examples:
        >>> prior = obc.gaussian_model(nu=1, m=[[0.0], [1.0]], kappa=4, S=2)
        >>> truth = obc.two_domains(prior, prior, source_size=100, relatedness=0.9)
        >>> rules = {"alone": obc.rules.optimal(prior), "transfer": obc.rules.transfer(prior, prior, relatedness=0.9)}
        >>> list(obc.Study(truth=truth, rules=rules, sizes=[10]).rules)
        ['alone', 'transfer']
    """
    target = expect("target", target, Model, Population)
    source = expect("source", source, Model, Population)
    expect_match("The source", source, "the target", target)
    expect_match("The target", target, "the source", source)
    if source.dtype != target.dtype:
        raise ValueError(f"The source is {source.dtype}, but the target is {target.dtype}.")
    size = as_size("source_size", source_size, source.classes)
    checks.fits("The source's sample", (total_of(size), *source.space.shape), "Use a smaller source_size.")
    joint = None
    if relatedness is not None:
        if not (isinstance(target, Model) and isinstance(source, Model)):
            raise ValueError("relatedness says how two models draw their covariances, so populations take none.")
        joint = as_domains(target, source, relatedness)
        target = joint[0].target
        source = joint[0].source
    return TwoDomains(target, source, joint, _counts(size, as_source(source)), total_of(size))
