"""Statements about features, each a bound on a quantity of the prior."""

import dataclasses
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxobc.base import checks

Feature = Hashable
Classes = int | Iterable[int] | None


@dataclasses.dataclass(frozen=True, repr=False)
class Statement:
    """That a quantity is from `low` to `high`.

    Attributes:
        features: Those that it speaks of: the subjects, which number `subjects`, and then the conditions.
        states: For a probability, the level of each.
    """

    text: str
    kind: Literal["activates", "inhibits", "regulate", "probability"]
    features: tuple[Any, ...]
    subjects: int
    states: tuple[int, ...]
    low: float
    high: float
    classes: tuple[int, ...] | None
    weight: float

    def __repr__(self) -> str:
        return f"<{self.text}>"

    def indexed(self, names: Sequence[Any], classes: int) -> "Statement":
        """With indices for its features, and its classes spelled out. A number is an index only if no name is one."""
        is_text = all(isinstance(name, str) for name in names)

        def index(feature: Feature) -> int:
            if (is_text or names == range(len(names))) and not isinstance(feature, str):
                return checks.whole_number("a feature's index", feature, 0, len(names) - 1)
            if feature not in names:
                raise ValueError(f"{feature!r} is not among the names in features=")
            return list(names).index(feature)

        if len(set(indices := tuple(map(index, self.features)))) < len(indices):
            raise ValueError("it names one feature twice")
        own = tuple(checks.whole_number("a class", y, 0, classes - 1) for y in self.classes or range(classes))
        return dataclasses.replace(self, features=indices, classes=own)


def _several(given: Any) -> tuple[Any, ...]:
    listed: Any = [given] if isinstance(given, str) or not np.iterable(given) else given
    return tuple(each.item() if getattr(each, "ndim", None) == 0 else each for each in listed)


def _rate(name: str, value: float) -> float:
    return float(checks.share(name, value, np.dtype(np.float32)))


def _stated(text: str, *fields: Any, classes: Classes, weight: float | None) -> Statement:
    own = None if classes is None else _several(classes)
    checks.require(own != (), "classes must name at least one class, or be None for all.")
    if weight is not None:
        checks.require(
            checks.shaped("weight", checks.numbers("weight", weight), (), "a scalar") > 0, "weight must be positive."
        )
    where = "" if own is None else f" in class{'es' * (len(own) > 1)} {', '.join(map(str, own))}"
    return Statement(text + where, *fields, own, math.inf if weight is None else float(weight))  # type: ignore[call-arg]


def _effect(kind: str, pair: tuple[Feature, Feature], probability: float, given: Any, **common: Any) -> Statement:
    least = _rate("probability", probability)
    others = _several(given)
    condition = f", given {', '.join(map(str, others))}," if others else ""
    text = f"{pair[0]} {kind} {pair[1]}{condition} with probability {least:g}"
    return _stated(text, kind, _several(pair) + others, 2, (), least, 1.0, **common)


def activates(
    source: Feature,
    target: Feature,
    *,
    probability: float = 0.9,
    given: Feature | Iterable[Feature] = (),
    classes: Classes = None,
    weight: float | None = None,
) -> Statement:
    """State that one feature raises another, with at least some probability.

    For real features it is the prior probability that their correlation is positive, with the `given` features held
    fixed. For discrete ones it is the expected probability that the target is at its top level when the source is.

    Examples:
        >>> start = obc.discrete_model(beta=[[1] * 4] * 2)  # two features, of two levels each
        >>> prior = obc.knowledge_prior(start, [obc.knowledge.activates(0, 1, probability=0.9)])
        >>> float(prior.beta[0].sum().round(3))  # it keeps the strength of the start
        4.0
    """
    return _effect("activates", (source, target), probability, given, classes=classes, weight=weight)


def inhibits(
    source: Feature,
    target: Feature,
    *,
    probability: float = 0.9,
    given: Feature | Iterable[Feature] = (),
    classes: Classes = None,
    weight: float | None = None,
) -> Statement:
    """State that one feature lowers another, with at least some probability.

    It is as `activates`, but for a negative correlation, or for the target's level 0.

    Examples:
        >>> start = obc.discrete_model(beta=[[1] * 4] * 2)  # two features, of two levels each
        >>> prior = obc.knowledge_prior(start, [obc.knowledge.inhibits(0, 1, probability=0.9)])
        >>> float(prior.beta[0].sum().round(3))  # it keeps the strength of the start
        4.0
    """
    return _effect("inhibits", (source, target), probability, given, classes=classes, weight=weight)


def regulate(
    regulators: Feature | Iterable[Feature],
    target: Feature,
    *,
    explained: float = 0.5,
    classes: Classes = None,
    weight: float | None = None,
) -> Statement:
    """State that some features largely determine another.

    It bounds the target's expected entropy given them. It says nothing of the direction, which is arbitrary unless
    other statements or rows settle it.

    Args:
        explained: The least share of the target's uncertainty that they remove. If it is real, that is its variance, on
            the scale of its expected log. If it is discrete, that is the entropy of equally likely levels.

    Examples:
        >>> start = obc.discrete_model(beta=[[1] * 4] * 2)  # two features, of two levels each
        >>> prior = obc.knowledge_prior(start, [obc.knowledge.regulate([0], 1, explained=0.5)])
        >>> float(prior.beta[0].sum().round(3))  # it keeps the strength of the start
        4.0
    """
    least = _rate("explained", explained)
    others = _several(regulators)
    checks.require(others != (), "regulators must name at least one feature.")
    text = f"{', '.join(map(str, others))} explain{'s' * (len(others) == 1)} {least:g} of {target}"
    return _stated(text, "regulate", _several([target]) + others, 1, (), least, 1.0, classes=classes, weight=weight)


def probability(
    event: Mapping[Feature, int],
    *,
    given: Mapping[Feature, int] | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    classes: Classes = None,
    weight: float | None = None,
) -> Statement:
    """State bounds on the probability of one discrete event, given another.

    Each event is a dict of levels for some discrete features. The bounds are on the expected probability.

    Examples:
        >>> obc.knowledge.probability({"c": 1}, given={"a": 1, "b": 0}, at_least=0.9)
        <P(c=1 | a=1, b=0) is from 0.9 to 1>
    """
    if not (isinstance(event, Mapping) and event and isinstance(given := {} if given is None else given, Mapping)):
        raise ValueError("event and given must be dicts of features' levels, such as {'p53': 1}.")
    if at_least is None and at_most is None:
        raise ValueError("Give at_least, at_most or both.")
    low = 0.0 if at_least is None else _rate("at_least", at_least)
    high = 1.0 if at_most is None else _rate("at_most", at_most)
    checks.require(low <= high, f"at_least={low:g} contradicts at_most={high:g}.")
    sides = [", ".join(f"{name}={level}" for name, level in each.items()) for each in (event, given) if each]
    states = tuple(
        checks.whole_number("A level", n, 0, checks.MAX_ELEMENTS) for n in (*event.values(), *given.values())
    )
    fields = "probability", _several([*event, *given]), len(event), states, low, high
    return _stated(f"P({' | '.join(sides)}) is from {low:g} to {high:g}", *fields, classes=classes, weight=weight)
