"""Independent features, each of which takes one of a few categories."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_class_probabilities
from jaxobc.base.frames import in_label_order
from jaxobc.base.poison import poison
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.types import Data
from jaxobc.numerics.derivatives import undefined_slope
from jaxobc.numerics.random.counts import category
from jaxobc.numerics.random.noise import Uniform
from jaxobc.numerics.special import masked_log
from jaxobc.populations.counts.base import IndependentCounts, check_some_class, drawn_from


def is_category(categories: Any, most: int) -> Any:
    """Which places of a padded table stand for a category, (1, D, most)."""
    return np.arange(most, dtype=np.int32)[None, None] < categories[None, :, None]


def check_categories(name: str, x: Array, categories: Array, counts: Any) -> None:
    """Raise if any of these concrete points, (n, D), is out of range where it `counts`."""
    values, categories = jax.device_get((x, categories))
    checks.require(
        (values < categories[None]) | ~np.asarray(counts),
        lambda row, j: (
            f"Feature {j} has the categories 0 to {categories[j] - 1}, but {checks.entry(name, values, (row, j))}. "
            "Give it more categories, or renumber them."
        ),
    )


class CategoricalPopulation(IndependentCounts):
    """Classes with probabilities `c`, (K,), whose features are categories numbered from 0.

    Attributes:
        p: P(category | class) of each feature, (K, D, most categories), padded with 0.
        categories: How many each feature has, (D,).
    """

    c: Array
    p: Array
    categories: Array

    @property
    def space(self) -> Space:
        return Counts(self.p.shape[-2])

    @property
    def most_counts(self) -> int:
        return self.p.shape[-1]

    def feature_log_densities(self, x: Array) -> Array:
        p = undefined_slope(self.p, (self.p <= 0) & is_category(self.categories, self.p.shape[-1]))
        index = jnp.minimum(x, p.shape[-1]).astype(jnp.int32)
        logs = masked_log(jnp.take_along_axis(p, index[None, :, None], 2, mode="clip")[..., 0])
        return poison(logs, (index < self.categories)[None])

    def declared_noise(self) -> Any:
        return {"category": Uniform(self.space.shape)}

    def sample_from(self, y: Array, noise: Any) -> Array:
        p = drawn_from(self.p)
        chosen = jax.vmap(category, (1, 0, None))(p, noise["category"], y)
        return poison(chosen.astype(p.dtype), ~jnp.isnan(p.sum((1, 2)))[y])

    def marginal(self, features: Array) -> Self:
        return dataclasses.replace(self, p=self.p[:, features], categories=self.categories[features])

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        check_categories("x", x, self.categories, True if observed is None else observed)
        check_some_class(self, x, observed)


def as_category_tables(name: str, value: Data) -> tuple[Any, Array]:
    """A table for each feature as one of (D, K, most categories), padded with 0; and their numbers of categories."""
    form = f"{name} must be a list with a table for each feature, of shape (classes, its categories)"
    if not isinstance(value, Sequence):
        raise ValueError(f"{form}, not a {type(value).__name__}. For an array (D, K, categories), pass list({name}).")
    tables = [checks.numbers(f"{name}[{j}]", in_label_order(each, 2)) for j, each in enumerate(value)]
    if not tables:
        raise ValueError(f"{form}, but is empty.")
    for j, table in enumerate(tables):
        if table.ndim != 2 or 0 in table.shape or len(table) != len(tables[0]):
            raise ValueError(f"{form}, with the same classes in all, but {name}[{j}] has shape {table.shape}.")
    xp = checks.namespace(tables)
    categories = [table.shape[1] for table in tables]
    padded = [xp.pad(table, ((0, 0), (0, max(categories) - table.shape[1]))) for table in tables]
    return xp.stack(padded), jnp.array(categories, jnp.int32)


def categorical_population(*, c: Data = None, p: Sequence[Data]) -> CategoricalPopulation:
    """A population of independent features that each take a few categories.

    Categories are numbered from 0. A feature with two of them is a Bernoulli variable.

    Args:
        c: Class probabilities, (K,). Equal by default.
        p: For each feature, P(category | class), (K, its categories). Each row sums to 1.

    Raises:
        ValueError: If the shapes disagree, or `c` or a row of `p` does not sum to 1.

    Examples:
        >>> population = obc.categorical_population(p=[[[0.9, 0.1], [0.3, 0.7]]])
        >>> print(f"{obc.predict_proba(population, [1])[1]:.3f}")
        0.875
    """
    dtype = checks.float_dtype(c, p)
    tables, categories = as_category_tables("p", p)
    tables = checks.cast(tables, dtype, checks.probabilities("p", tables, dtype)).swapaxes(0, 1)
    return CategoricalPopulation(as_class_probabilities(c, len(tables), dtype), tables, categories)
