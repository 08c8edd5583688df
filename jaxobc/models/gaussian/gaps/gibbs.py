"""Gibbs sampling for a general covariance and any gaps: draw a population, then the hidden entries, and again."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.types import static
from jaxobc.compiler.batching import each_of
from jaxobc.models.gaussian.gaps.completions import Gaps, completed_statistics, gaps_of
from jaxobc.models.gaussian.gaps.masks import mask_of, only_rows
from jaxobc.models.gaussian.statistics import Statistics, statistics_of
from jaxobc.models.monte_carlo import monte_carlo_model
from jaxobc.numerics.chains import run_chains
from jaxobc.numerics.columns import observed_means
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.random.noise import Normal, fill, seed_of
from jaxobc.protocols.wrappers import ModelWrapper

_THINNING = 4

_WHY = "With a general covariance, gaps that are not nested, or whose mask is traced, are filled by Gibbs sampling"
_EXACT = "use a diagonal or spherical covariance, or a concrete mask whose rows' observed features are nested"


def _start(sample: Sample, gaps: Gaps, fallback: Array, needs: Needs, seed: Array) -> Statistics:
    """Each chain moves a feature's hidden entries together, by about its spread, so that the chains start apart."""
    weights = sample.class_weights()
    seen = mask_of(sample)
    rows = gaps.rows
    means, count = observed_means(sample.X, weights, seen)
    spread = jnp.sqrt(observed_means((sample.X - means[sample.y]) ** 2, sample.weights[None], seen)[0])
    z = fill({"start": Normal(means.shape)}, seed, means.dtype)["start"]
    X = jnp.where(mask_of(rows), rows.X, (jnp.where(count > 0, means, fallback) + spread * z)[rows.y])
    return statistics_of(dataclasses.replace(rows, X=X, observed=None), needs)


class GibbsRoute(ModelWrapper):
    """A general Gaussian model, whose update draws. The posterior mixes the conjugate posteriors of completed samples.

    Attributes:
        room: The most rows with gaps, and the most gaps in a row, if they are known.
    """

    chains: int = static()
    draws: int = static()
    room: tuple[int, int] | None = static()

    def after_complete_rows(self, sample: Sample) -> Any:
        """The model after the complete rows' points, and all rows' labels."""
        complete = self.base.update(only_rows(sample, mask_of(sample).all(1)).with_sampling("stratified"))
        return complete.with_counts(sample.class_weights().sum(1), sample.sampling)

    def _room_for(self, sample: Sample) -> tuple[int, int]:
        """The most rows with gaps and the most gaps in a row, if all chains can complete so many at once."""
        rows, width = self.room or sample.X.shape
        shape = self.chains, self._groups, rows, width, *self.space.shape
        checks.fits("A sweep", shape, "Use a diagonal covariance, or fewer rows.")
        return rows, width

    @property
    def _groups(self) -> int:
        return 1 if self.base.shared else self.classes

    @property
    def _needs(self) -> Needs:
        return Needs(matrix=True, by_class=not self.base.shared)

    def sampled(self, sample: Sample, key: Array) -> Any:
        """The posterior. It is only approximate if a row with gaps has a weight that is not whole.

        Its `r_hat` and `effective_draws` are the worst over the drawn means and log variances.
        """
        self, sample = no_derivative((self, sample), f"{_WHY}, which has no derivative. For one, {_EXACT}.")
        (side,) = self.space.shape
        needs = self._needs
        shape = self.chains, self.draws, self._groups, side, side
        checks.fits("The draws", shape, "Lower draws=, or use fewer features.")
        rows, width = self._room_for(sample)
        base = self.after_complete_rows(sample)
        # NaN if the model is improper, and then so is all that follows.
        typical = base.sample_from(fill(base.declared_noise(), seed_of(key), base.dtype)).fill_empty_classes()
        gaps = gaps_of(sample.with_sampling("stratified"), rows, width)
        gaps = gaps._replace(rows=_nan_unless(gaps.rows, ~jnp.isnan(typical.c).any()))

        def init(seed: Array) -> Statistics:
            return _start(sample, gaps, typical.mean, needs, seed)

        def sweep(statistics: Statistics, seed: Array, number: Array) -> tuple[Statistics, Statistics, Array]:
            noise = fill({"population": base.declared_noise()}, seed, base.dtype, number)["population"]
            population = base.update(statistics).sample_from(noise).fill_empty_classes()
            completed = completed_statistics(gaps, population, needs, seed, number)
            log_variances = jnp.log(population.factor.variances(side))
            return completed, completed, jnp.concatenate([population.mean.ravel(), log_variances.ravel()])

        completions, traces = run_chains(key, init, sweep, chains=self.chains, draws=self.draws, thinning=_THINNING)
        return monte_carlo_model(each_of(base.update, completions), self.chains, traces=traces)

    def update(self, sample: Sample, key: Array | None = None) -> Any:
        if key is None:
            raise ValueError(f"{_WHY}, which needs a key: pass key= to obc.update. Or, to tune or be exact, {_EXACT}.")
        return self.sampled(_nan_unless(sample, _has_whole_weights(sample).all()), key)

    def update_in_chain(self, sample: Sample, population: Any, key: Array) -> Self:
        """The conjugate posterior of one completion. At the start there is none, so the rows with gaps are left out."""
        sample = _nan_unless(sample, _has_whole_weights(sample).all())
        base = self.after_complete_rows(sample)
        if population is None:
            return self.with_base(base)
        gaps = gaps_of(sample.with_sampling("stratified"), *self._room_for(sample))
        completed = completed_statistics(gaps, population, self._needs, seed_of(key), jnp.uint32(0))
        return self.with_base(base.update(completed))

    def for_pattern(self, observed: Any, **options: int) -> Any:
        return self.base if observed is None else self

    def keeps_its_form(self, sample: Sample) -> bool:
        return False

    def log_evidence(self, sample: Sample) -> Array:
        raise NotImplementedError(
            f"{_WHY}, which gives no evidence. For that, {_EXACT}. A mixture needs it to reweigh its members, and so "
            "does a posterior by Monte Carlo: in place of updating that, update its prior with all the rows at once."
        )

    def diagnose_sample(self, sample: Sample) -> None:
        checks.require(
            _has_whole_weights(sample),
            lambda row: (
                f"{_WHY}, which draws each copy of a row apart. So a row with gaps needs a whole weight, but "
                f"{checks.entry('weights', sample.weights, (row,))}. Round it, or {_EXACT}."
            ),
        )
        complete = self.after_complete_rows(sample)
        try:
            complete.diagnose()
        except ValueError as error:
            raise ValueError(
                f"{_WHY}, which needs a proper prior, or complete rows that alone make it proper. After those: {error}"
            ) from None


def _nan_unless(sample: Sample, ok: Array) -> Sample:
    return dataclasses.replace(sample, weights=poison(sample.weights, ok))


def _has_whole_weights(sample: Sample) -> Array:
    """Whether each row is whole copies, or has nothing to fill in."""
    return (sample.weights % 1 == 0) | mask_of(sample).all(1) | ~mask_of(sample).any(1)
