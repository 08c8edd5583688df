"""Johnson's families, which transform a Gaussian one feature at a time. The log-normal is one of them."""

import dataclasses
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.regions import Intervals, Quadric, Region
from jaxobc.base.types import Data, pytree, static
from jaxobc.compiler.calls import jit
from jaxobc.numerics import regions
from jaxobc.numerics.linalg.factors import of_class
from jaxobc.populations.bijectors.base import Bijector, check_sizes, parameter
from jaxobc.populations.gaussian import GaussianPopulation

Family = Literal["SU", "SB", "SL"]
_CURVES = {"SU": jnp.sinh, "SB": jax.nn.sigmoid, "SL": jnp.exp}


@pytree
class Johnson(Bijector):
    """x = xi + lam g((z - gamma) / delta), for the family's curve g. Each parameter is (1 or K, 1 or D)."""

    gamma: Array
    delta: Array
    xi: Array
    lam: Array
    family: Family = static()

    @property
    def by_class(self) -> bool:
        return any(leaf.shape[-2] > 1 for leaf in jax.tree.leaves(self))

    def _of_class(self, y: Array | int) -> list[Array]:
        return [of_class(leaf, y) for leaf in (self.gamma, self.delta, self.xi, self.lam)]

    def forward(self, z: Array, y: Array | int) -> Array:
        gamma, delta, xi, lam = self._of_class(y)
        # A far draw must not round onto the edge of the domain, or past the largest float.
        info = jnp.finfo(z.dtype)
        limit = 0.85 * math.log(info.max)
        least = float(info.tiny) ** 0.9
        x = xi + lam * _CURVES[self.family](jnp.clip((z - gamma) / delta, -limit, limit))
        x = x if self.family == "SU" else jnp.maximum(x, xi + (2 * info.eps * abs(xi) + least))
        return jnp.minimum(x, xi + lam - (2 * info.eps * (abs(xi) + lam) + least)) if self.family == "SB" else x

    def inverse(self, x: Array, y: Array | int) -> Array:
        gamma, delta, xi, lam = self._of_class(y)
        u = (x - xi) / lam
        straight = jnp.arcsinh(u) if self.family == "SU" else jnp.log(u)
        return gamma + delta * (straight - jnp.log((xi + lam - x) / lam) if self.family == "SB" else straight)

    def log_slopes(self, x: Array, y: Array | int) -> Array:
        _, delta, xi, lam = self._of_class(y)
        rise = jnp.hypot(x - xi, lam) if self.family == "SU" else x - xi
        return jnp.log(delta) - jnp.log(rise) - (jnp.log((xi + lam - x) / lam) if self.family == "SB" else 0)

    def _on_a_line(self, region: Region | None) -> Intervals | None:
        """The region as intervals, if there is one feature and one map: it rises, so it keeps their order."""
        if region is None or self.by_class or (isinstance(region, Quadric) and len(region.origin) > 1):
            return None
        return regions.as_intervals(region)

    def image(self, region: Region | None) -> Intervals | None:
        if (line := self._on_a_line(region)) is None:
            return None
        found = jnp.isfinite(line.edges)
        return line._replace(edges=jnp.where(found, self.forward(jnp.where(found, line.edges, 0), 0), line.edges))

    def preimage(self, region: Region) -> Intervals | None:
        if (line := self._on_a_line(region)) is None:
            return None
        z, _, inside = jax.vmap(self.pull, (0, None))(line.edges[:, None], 0)
        before = jnp.sum(~inside & (line.edges <= self.xi[0]), dtype=z.dtype)
        return Intervals(jnp.sort(jnp.where(inside, z[:, 0], jnp.inf)), (line.first + before) % 2)

    def check_centres(self, centres: Array) -> None:
        labels = jnp.arange(len(centres))
        back = jax.vmap(self.inverse)(jax.vmap(self.forward)(centres, labels), labels)
        checks.require(
            ~(abs(back - centres) > self.delta / 10),
            lambda y, j: (
                f"Feature {j} of class {y} lies so far along the {self.family} curve that {centres.dtype} "
                "cannot tell its points apart. Move gamma towards the class, raise delta, or use float64."
            ),
        )

    def check_shape(self, classes: int | None, features: int) -> None:
        for name in ("gamma", "delta", "xi", "lam"):
            check_sizes(name, getattr(self, name).shape, (classes, features))


def _moments(family: Family, gamma: Array, delta: Array) -> tuple[Array, Array]:
    """The mean and variance of g((Z - gamma) / delta) for a standard normal Z."""
    if family == "SB":  # the trapezoid rule, which is exact to rounding for delta above 0.05
        z = jnp.linspace(-9, 9, 721, dtype=gamma.dtype)[:, None, None]
        weights = jax.nn.softmax(-z * z / 2, 0)
        values = jax.nn.sigmoid((z - gamma[None]) / delta[None])
        mean = (weights * values).sum(0)
        return mean, (weights * (values - mean[None]) ** 2).sum(0)
    spread = delta**-2
    shift = gamma / delta
    if family == "SL":
        return jnp.exp(spread / 2 - shift), jnp.expm1(spread) * jnp.exp(spread - 2 * shift)
    return -jnp.exp(spread / 2) * jnp.sinh(shift), jnp.expm1(spread) * (jnp.exp(spread) * jnp.cosh(2 * shift) + 1) / 2


@jit()
def _standardised(shape: Johnson) -> Johnson:
    mean, variance = _moments(shape.family, shape.gamma, shape.delta)
    return dataclasses.replace(shape, xi=-mean / jnp.sqrt(variance), lam=1 / jnp.sqrt(variance))


@jit()
def _rescaled(standard: Johnson, population: GaussianPopulation) -> Johnson:
    centre = population.mean
    sd = jnp.sqrt(population.factor.variances(population.features))
    gamma = centre + sd * standard.gamma
    xi = centre + sd * standard.xi
    return Johnson(gamma, sd * standard.delta, xi, sd * standard.lam, standard.family)


def matched(standard: Johnson, population: Any) -> Johnson:
    """A map that keeps mean 0 and variance 1, as one that keeps those of each class of a Gaussian population."""
    if not isinstance(population, GaussianPopulation) or population.is_batch():
        raise ValueError("match must be one Gaussian population.")
    standard.check_shape(population.classes, population.features)
    return checks.explained(_rescaled(standard, population), population)


def johnson(
    family: Family,
    *,
    gamma: Data = 0.0,
    delta: Data = 1.0,
    xi: Data = None,
    lam: Data = None,
    match: GaussianPopulation | None = None,
) -> Bijector:
    """A bijector that makes Gaussian features skewed, heavy-tailed or bounded.

    It applies Johnson's curve x = xi + lam g((z - gamma) / delta) to each feature. Each parameter is a scalar, (D,), or
    (K, D) or (K, 1) for a different map in each class.

    Args:
        family: g is sinh for "SU", with heavy tails; the logistic function for "SB", with bounded x; exp for "SL".
        gamma: Sets the skewness.
        delta: Positive. The smaller, the further from Gaussian.
        xi: The location; 0 by default.
        lam: The positive scale; 1 by default.
        match: In place of `xi` and `lam`: a Gaussian population. `gamma` and `delta` then apply to each of its
            classes' standardised features, and the transformed population keeps their means and variances.

    Raises:
        ValueError: If `delta` or `lam` is not positive, or `match` is given beside `xi` or `lam`.

    Examples:
        >>> truth = obc.gaussian_population(mean=[[0.0], [1.0]], cov=1.0)
        >>> skewed = obc.transform(truth, obc.johnson("SU", gamma=-1, delta=1.5, match=truth))
    """
    family = checks.one_of("family", family, tuple(_CURVES))
    dtype = checks.float_dtype(gamma, delta, xi, lam, match)
    bijector = Johnson(
        parameter("gamma", gamma, dtype),
        parameter("delta", delta, dtype, positive=True),
        parameter("xi", 0 if xi is None else xi, dtype),
        parameter("lam", 1 if lam is None else lam, dtype, positive=True),
        family,
    )
    if match is None:
        return bijector
    if xi is not None or lam is not None:
        raise ValueError("match must be one Gaussian population, and takes the place of xi and lam.")
    return matched(_standardised(bijector), match)


def log_scale() -> Bijector:
    """A bijector for positive features that are modelled by their logs.

    It is x = exp(z), so a Gaussian population becomes a log-normal one.

    Examples:
        >>> population = obc.gaussian_population(mean=[[0], [2]], cov=1)
        >>> lognormal = obc.transform(population, obc.log_scale())
        >>> print(f"{obc.predict_proba(lognormal, [2.71828])[1]:.2f}")
        0.50
    """
    return johnson("SL")
