"""Exports."""

from jaxobc.models.counts.categorical import categorical_model
from jaxobc.models.counts.lognormal import poisson_lognormal_model
from jaxobc.models.counts.multinomial import multinomial_model
from jaxobc.models.counts.negative_binomial import negative_binomial_model
from jaxobc.models.counts.poisson import poisson_model
from jaxobc.populations.counts.categorical import categorical_population
from jaxobc.populations.counts.lognormal import poisson_lognormal_population
from jaxobc.populations.counts.multinomial import multinomial_population
from jaxobc.populations.counts.poisson import negative_binomial_population, poisson_population
from jaxobc.populations.exposed import at_exposure
from jaxobc.storage import counts as _count_tags  # noqa: F401 (it says how those types are stored)

__all__ = [
    "at_exposure",
    "categorical_model",
    "categorical_population",
    "multinomial_model",
    "multinomial_population",
    "negative_binomial_model",
    "negative_binomial_population",
    "poisson_lognormal_model",
    "poisson_lognormal_population",
    "poisson_model",
    "poisson_population",
]
