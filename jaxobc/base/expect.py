"""Checks of the arguments that are populations, models and classifiers."""

from typing import TypeVar

from jaxobc.base.things import Thing, name_of, wrapped

K = TypeVar("K", bound=Thing)

_MAKERS = {
    "Model": "gaussian_model or update",
    "Population": "gaussian_population, draw_population or effective",
    "Classifier": "optimal_classifier, bayes_classifier or linear_classifier",
}
_OF_AN_ESTIMATOR = " The estimator has its own error_, diagnostics() and forecast(), and its model is posterior_."


def expect(name: str, value: K, *kinds: type) -> K:
    """Require an argument to be one model, population or classifier, and not a batch of them."""
    if not isinstance(value, kinds):
        wanted = " or ".join(f"a {kind.__name__.lower()} (from {_MAKERS[kind.__name__]})" for kind in kinds)
        advice = _OF_AN_ESTIMATOR * hasattr(type(value), "posterior_")
        raise ValueError(f"{name} must be {wanted}, not a {name_of(value)}.{advice}")
    if wrapped(value).is_batch():
        raise ValueError(f"{name} is a batch. A call takes one problem: map it over the batch with jax.vmap.")
    return value


def expect_match(name: str, value: Thing, other_name: str, other: Thing) -> None:
    """Require a thing to have another's classes, and to take its points."""
    if value.classes != other.classes or not value.space.holds(other.space):
        raise ValueError(
            f"{name} has {value.classes} classes and {value.space}, "
            f"but {other_name} has {other.classes} classes and {other.space}."
        )
