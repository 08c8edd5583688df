"""The study that a sweep runs. Its numbers are known and are never differentiated, which allows more shortcuts."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxobc.base.types import checked_pytree
from jaxobc.compiler import shortcuts
from jaxobc.studies.design import parts, source
from jaxobc.studies.protocols import Part, PriorPart
from jaxobc.studies.study import Study, with_rules


@checked_pytree
class SweptStudy(Study):
    """Its errors take the quickest route to the accuracy of its `samples`, and its equal priors are one object."""

    method = "quickest"


def _are_equal(one: Any, other: Any) -> bool:
    mine, structure = jax.tree.flatten(one)
    theirs, their_structure = jax.tree.flatten(other)
    return structure == their_structure and all(
        a is b or np.array_equal(a, b) for a, b in zip(mine, theirs, strict=True)
    )


def _swept(study: Study) -> SweptStudy:
    priors: list[Any] = []

    def with_first_equal_prior(part: Part) -> Part:
        if not isinstance(part, PriorPart):
            return part
        priors.append(next((each for each in priors if _are_equal(each, part.prior)), part.prior))
        return dataclasses.replace(part, prior=priors[-1])

    named = {kind: getattr(study, kind) for kind in ("rules", "estimators")}
    swept = object.__new__(SweptStudy)
    swept.__dict__.update(
        vars(study), **jax.tree.map(with_first_equal_prior, named, is_leaf=lambda each: isinstance(each, Part))
    )
    return swept


def specialised(study: Study, counts: Any) -> Study:
    """For these concrete (size, class) counts, or None for random sampling."""
    if type(study) is Study and not any(each.reads_errors for each in study.metrics.values()):
        study = _swept(study)
    # A user's estimator or metric may read a classifier's scores, and a refit has other counts.
    if counts is None or not shortcuts.is_on("planes") or not all(part.allows_shortcuts for _, part in parts(study)):
        return study
    if source(study).has_gaps:  # then the class counts do not fix what a posterior has seen
        return study
    loss = jax.device_get(study.loss)
    return with_rules(study, {name: rule.specialised(counts, loss) for name, rule in study.rules.items()})
