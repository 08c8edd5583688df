"""The study that a sweep runs. Its numbers are known and are never differentiated, which allows more shortcuts."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxobc.base.types import checked_pytree, is_key
from jaxobc.compiler import shortcuts
from jaxobc.studies.design import parts, source
from jaxobc.studies.protocols import Part, PriorPart, Setting
from jaxobc.studies.study import Study, with_rules


@checked_pytree
class SweptStudy(Study):
    """Its errors take the quickest route to the accuracy of its `samples`, and its equal priors are one object."""

    method = "quickest"


def _have_equal_priors(one: PriorPart, other: PriorPart) -> bool:
    pairs = zip(jax.tree.leaves(one.prior), jax.tree.leaves(other.prior), strict=True)
    return one.has_form_of(other) and all(a is b or (not is_key(a) and np.array_equal(a, b)) for a, b in pairs)


def _swept(study: Study) -> SweptStudy:
    seen: list[PriorPart] = []

    def with_first_equal_prior(part: Part) -> Part:
        if not isinstance(part, PriorPart):
            return part
        seen.append(settled := part.within(Setting(study.sampling, study.samples)))
        return dataclasses.replace(part, prior=next(each.prior for each in seen if _have_equal_priors(each, settled)))

    named = {kind: getattr(study, kind) for kind in ("rules", "estimators")}
    swept = object.__new__(SweptStudy)
    swept.__dict__.update(
        vars(study), **jax.tree.map(with_first_equal_prior, named, is_leaf=lambda each: isinstance(each, Part))
    )
    return swept


def specialised(study: Study, counts: Any) -> Study:
    """The study with the shortcuts that its (size, class) `counts` allow. They are None under random sampling."""
    if type(study) is Study and not any(each.reads_errors for each in study.metrics.values()):
        study = _swept(study)
    # A user's estimator or metric may read a classifier's scores, and a refit has other counts.
    if counts is None or not shortcuts.is_on("planes") or not all(part.allows_shortcuts for _, part in parts(study)):
        return study
    if source(study).alters_samples:  # then the class counts do not fix what a posterior has seen
        return study
    loss = jax.device_get(study.loss)
    return with_rules(study, {name: rule.specialised(counts, loss) for name, rule in study.rules.items()})
