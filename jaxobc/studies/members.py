"""Digests of a study's members: each rule, estimator, metric, size and other field, whatever the others are.

The program of users' code changes with the sizes, estimators and metrics. So here that code goes by its contents.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
from jax import Array

from jaxobc.base.contents import contents_digest, joined_digest
from jaxobc.base.functions import as_pytree
from jaxobc.base.types import Estimate
from jaxobc.compiler.closures import users_code
from jaxobc.storage.descriptions import CONTENTS, NAMED, members_of_description
from jaxobc.studies.kernel import trial_summary
from jaxobc.studies.rules._host import HostRule
from jaxobc.studies.study import Study, with_rules
from jaxobc.studies.users import Trial, UserMetric

SURVEYS = "surveys."
"""The prefix that marks a user's metric whose value may depend on which estimators the study has."""


class _WatchedEstimates(Mapping[str, Estimate]):
    """A trial's estimates, which report any use but that of taking one by its name."""

    def __init__(self, estimates: Mapping[str, Estimate], report: Callable[[], None]) -> None:
        self._estimates = estimates
        self._report = report

    def __getitem__(self, name: str) -> Estimate:
        if name not in self._estimates:
            self._report()
        return self._estimates[name]

    def __iter__(self) -> Iterator[str]:
        self._report()
        return iter(self._estimates)

    def __len__(self) -> int:
        self._report()
        return len(self._estimates)


def _surveying_metrics(study: Study) -> list[str]:
    """Users' metrics that look at which estimates there are. All are taken to, if they cannot be watched."""
    own = {name: each for name, each in study.metrics.items() if isinstance(each, UserMetric)}
    found = set()

    def watched(name: str) -> UserMetric:
        def metric(key: Array, trial: Trial) -> Any:
            estimates: Any = _WatchedEstimates(trial.estimates, lambda: found.add(name))
            return own[name].function(key, dataclasses.replace(trial, estimates=estimates))

        return UserMetric(as_pytree(metric))

    if own:
        with contextlib.suppress(Exception):
            trial_summary(with_rules(study, study.rules, metrics={name: watched(name) for name in own}, _program=None))
            return [name for name in own if name in found]
    return [*own]


def learner_digests(tree: Any) -> list[str]:
    """Of the scikit-learn estimators in a pytree."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, HostRule))
    return [contents_digest(node.learner) for node in nodes if isinstance(node, HostRule)]


def _contents(member: Any) -> list[str]:
    """Digests of its Python objects. The same code computes in another precision under x64."""
    code = users_code(member)
    return learner_digests(member) + ([contents_digest([code, jax.config.read("jax_enable_x64")])] if code else [])


def members_of_study(study: Study, description: Any) -> dict[str, str]:
    fields = {field.name: getattr(study, field.name) for field in dataclasses.fields(study)}
    members = {name: each for name, each in fields.items() if name not in NAMED}
    members |= {f"{kind}.{name}": each for kind in NAMED for name, each in fields[kind].items()}
    contents = {CONTENTS + name: joined_digest(found) for name, each in members.items() if (found := _contents(each))}
    surveys = {SURVEYS + name: "estimators" for name in _surveying_metrics(study)}
    return members_of_description(description) | contents | surveys
