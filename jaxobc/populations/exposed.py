"""Populations, models and classifiers at an exposure that a user gives."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_exposure
from jaxobc.base.expect import K, expect
from jaxobc.base.types import Data
from jaxobc.compiler.calls import jit
from jaxobc.protocols import Classifier, Model, Population


def as_exposures(exposure: Data, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Checked exposures of points with this shape of batch. A bad traced one is NaN, and spoils only its own point."""
    exposures, ok = as_exposure(exposure, shape, dtype)
    if ok is True:
        return exposures
    given = jnp.broadcast_to(checks.numbers("exposure", exposure), shape).astype(dtype)
    return checks.cast(exposures, dtype, exposures == given)


@jit()
def _exposed(thing: K, exposure: Array) -> K:
    return thing.at_exposure(exposure)


def at_exposure(thing: K, exposure: Data) -> K:
    """A population, model or classifier of counts at another default exposure.

    An exposure, or size factor, is the known number that multiplies a row's rates, such as its sequencing depth.
    A query's scalar ``exposure=`` does this to its source. Call it yourself for studies, plots and drawn populations.
    An exposure that is given with a point replaces this one, and so does a second call.

    Raises:
        ValueError: If `exposure` is not a positive scalar, or the thing is not of counts.

    Examples:
        >>> truth = obc.at_exposure(obc.poisson_population(rate=[[1.0], [4.0]]), 100)
        >>> obc.predict(obc.bayes_classifier(truth), [[150], [350]]).tolist()
        [0, 1]
    """
    expect("thing", thing, Population, Model, Classifier)
    if checks.numbers("exposure", exposure).ndim:
        raise ValueError("exposure must be a scalar here: that of every future point. For several, use jax.vmap.")
    return _exposed(thing, as_exposures(exposure, (), thing.dtype))


def if_exposed(thing: K, exposure: Data) -> K:
    """`at_exposure`, unless the exposure is None."""
    return thing if exposure is None else at_exposure(thing, exposure)


def with_exposure_if_supported(classifier: Classifier, exposure: Data) -> Classifier:
    """A classifier that is told the exposure if it can use one. Any other is judged as it is."""
    return if_exposed(classifier, exposure) if classifier.has_exposure() else classifier


def for_row(thing: K, exposure: Array | None) -> K:
    """The thing at a row's checked exposure, if the row has one."""
    return thing if exposure is None else thing.at_exposure(exposure)
