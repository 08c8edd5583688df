"""What classifiers that hand their points on to another have in common."""

import dataclasses
from typing import Any

from jax import Array

from jaxobc.classifiers.base import BuiltinClassifier, decides_on_host, may_jump, only_votes, scores_are_regrets
from jaxobc.populations.exposure import at_exposure


class Wrapping(BuiltinClassifier):
    """A classifier whose decisions and scores are those of `base`, at other coordinates."""

    base: Any


@may_jump.register
def _(classifier: Wrapping) -> bool:
    return may_jump(classifier.base)


@decides_on_host.register
def _(classifier: Wrapping) -> bool:
    return decides_on_host(classifier.base)


@only_votes.register
def _(classifier: Wrapping) -> bool:
    return only_votes(classifier.base)


@scores_are_regrets.register
def _(classifier: Wrapping) -> bool:
    return scores_are_regrets(classifier.base)


@at_exposure.register
def _(classifier: Wrapping, exposure: Array) -> Wrapping:
    return dataclasses.replace(classifier, base=at_exposure(classifier.base, exposure))
