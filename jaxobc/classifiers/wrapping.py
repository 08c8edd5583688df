"""What classifiers that hand their points on to another have in common."""

import abc
import dataclasses
from typing import Any

from jax import Array

from jaxobc.classifiers.base import (
    AgainstRest,
    BuiltinClassifier,
    against_rest_at,
    decides_on_host,
    may_jump,
    only_votes,
    term_size_at,
)
from jaxobc.populations.exposure import at_exposure


class Wrapping(BuiltinClassifier):
    """A classifier whose decisions and scores are those of `base`, at other coordinates."""

    base: Any

    @abc.abstractmethod
    def base_point(self, x: Array) -> Array:
        """The point that `base` is given."""

    def against_rest(self, positive: int, x: Array) -> AgainstRest:
        return against_rest_at(self.base, positive, self.base_point(x))

    def term_size(self, x: Array) -> Array | None:
        return term_size_at(self.base, self.base_point(x))


@may_jump.register
def _(classifier: Wrapping) -> bool:
    return may_jump(classifier.base)


@decides_on_host.register
def _(classifier: Wrapping) -> bool:
    return decides_on_host(classifier.base)


@only_votes.register
def _(classifier: Wrapping) -> bool:
    return only_votes(classifier.base)


@at_exposure.register
def _(classifier: Wrapping, exposure: Array) -> Wrapping:
    return dataclasses.replace(classifier, base=at_exposure(classifier.base, exposure))
