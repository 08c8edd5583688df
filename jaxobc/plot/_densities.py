"""Weighted class densities of one feature, with a classifier's boundary and mistakes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxobc.base.things import wrapped
from jaxobc.classifiers.bayes import bayes_classifier
from jaxobc.classifiers.queries import predict
from jaxobc.compiler.calls import jit
from jaxobc.inference.classification import as_population
from jaxobc.plot import _style as style
from jaxobc.populations.queries import log_density
from jaxobc.populations.sampling import draw_sample
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk.errors import as_classifier_for, bayes_error, true_error

_POINTS = 2001
_MOST_EDGES = 24


def _span(population: Population) -> np.ndarray:
    """Where nearly all of each class that can occur lies, short of the far ends of heavy tails."""
    counts = [1000 * bool(c > 0) for c in np.asarray(population.c)]
    draws = np.asarray(draw_sample(jax.random.key(0), population, counts)[0]).reshape(-1, 1000)
    least, low, high, most = np.quantile(draws, [0.002, 0.25, 0.75, 0.998], axis=1)
    return style.padded(np.maximum(least, 4 * low - 3 * high).min(), np.minimum(most, 4 * high - 3 * low).max())


def _mistakes(classifier: Classifier) -> np.ndarray:
    """The loss that counts a wrong class, and nothing else."""
    classes = classifier.classes
    return np.pad(1 - np.eye(classes), ((0, wrapped(classifier).decisions - classes), (0, 0)))


def densities(
    source: Model | Population,
    classifier: Classifier | None = None,
    *,
    limits: tuple[float, float] | None = None,
    class_names: Sequence[str] | None = None,
    feature_name: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the class densities of one feature, with the decision boundary.

    Each density is weighted by its class's probability. The mistakes are shaded, and their area is the error.

    An error that has no exact route is sampled with a fixed key, and shown with its standard error. A decision
    that is not a class is no mistake, and the values of x that get it are tinted.

    For a model the error is its BEE. For the `posterior_` of a scikit-learn estimator with a learned prior, that is not
    the estimator's `error_`.

    Args:
        source: A population on one feature or on bins; or a model, for its effective densities.
        classifier: By default the Bayes classifier of those densities, which for a model is its OBC.
        limits: The range of x. By default nearly all of every class.
        class_names: A name for each class, and perhaps for each further decision.
        feature_name: The label of the x axis.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> population = obc.discrete_population(p=[[0.8, 0.2], [0.3, 0.7]])
        >>> obc.plot.densities(population, ax=Figure().subplots()).get_xlabel()
        'bin'
    """
    population = as_population(source)
    bins = population.space.bins
    classes = population.classes
    if bins is None and population.space.shape != (1,):
        raise ValueError(
            f"densities draws one feature, but source has {population.space}. Fit a model to one, or take a marginal."
        )
    if classifier is None:
        classifier = bayes_classifier(population)
        error = bayes_error(population, key=jax.random.key(0))
        title = "Bayes error"
    else:
        classifier = as_classifier_for(classifier, "source", population)
        error = true_error(population, classifier, loss=_mistakes(classifier), key=jax.random.key(0))
        title = "error"
    names = style.decision_names(class_names, classes, wrapped(classifier).decisions)
    if limits is not None:
        span = style.as_limits(limits, (2,), "(low, high)")
    else:
        span = _span(population) if bins is None else np.array([-0.5, bins - 0.5])
        span[0] = max(span[0], -0.5) if population.space.is_discrete else span[0]
    discrete = population.space.is_discrete
    if discrete:  # a step for each whole number, or for evenly spaced ones if they are many
        first, last = (max(0, math.ceil(span[0])), max(0, math.ceil(span[1]))) if bins is None else (0, bins - 1)
        step = 1 if bins else 1 + (last - first) // _POINTS
        values = np.arange(first, last + 1, step)
        x = np.repeat(np.append(values, values[-1] + step) - step / 2, 2)[1:-1]
        values = np.repeat(values, 2)
    else:
        values = np.linspace(span[0], span[1], _POINTS)
        x = values
    points = values[:, None] if bins is None else values
    # Under jit, a point outside a bijector's domain is marked and not refused.
    heights = np.asarray(population.c) * np.nan_to_num(np.exp(jit()(log_density)(population, points)))
    decisions = np.asarray(jit()(predict)(classifier, points))

    x_label = feature_name or ("x" if bins is None else "bin")
    y_label = "class probability × mass" if discrete else "class probability × density"
    ax = style.axis(ax, x_label, y_label)
    entries: list[tuple[Any, str]] = [
        (ax.plot(x, heights[:, y], **style.line(y))[0], name) for y, name in enumerate(names[:classes])
    ]
    for decision, name in enumerate(names[classes:], classes):
        tint: dict[str, Any] = {"color": style.colour(decision), "alpha": 0.15, "linewidth": 0}
        band = ax.fill_between(x, 1, where=decisions == decision, transform=ax.get_xaxis_transform(), **tint)
        entries.append((band, name))
    is_wrong = (np.arange(classes)[None] != decisions[:, None]) & (decisions[:, None] < classes)
    mistaken = np.where(is_wrong, heights, 0).sum(1)
    title = "BEE" if isinstance(source, Model) else title
    noise = f" ± {float(error.stderr):.1g}" if error.stderr > 0 else ""
    shade = ax.fill_between(x, mistaken, color=style.GREY, alpha=0.35, linewidth=0)
    pairs = zip(itertools.pairwise(x), itertools.pairwise(decisions), strict=True)
    edges = [sum(ends) / 2 for ends, sides in pairs if sides[0] != sides[1] and min(sides) >= 0]
    lines = [ax.axvline(edge, color="black", linewidth=1, linestyle=":") for edge in edges if len(edges) <= _MOST_EDGES]
    ax.set(xlim=span, ylim=(0, 1.45 * heights.max() or 1))
    if discrete:
        ax.locator_params("x", integer=True)
    boundary = [(line, "boundary") for line in lines[:1]]
    return style.legend(ax, [*entries, *boundary, (shade, f"{title} {float(error.value):.4g}{noise}")])
