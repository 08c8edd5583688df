"""Pytrees whose repeated arrays stay one array inside ``jit``."""

from typing import Any

import jax

from jaxobc.base.types import pytree, static
from jaxobc.compiler.closures import users_code


@pytree
class Distinct:
    """A pytree held as its distinct leaves, so that work on a prior that is given twice can be done once."""

    leaves: list[Any]
    structure: Any = static()
    places: tuple[int, ...] = static()

    @property
    def holds_users_code(self) -> bool:
        return bool(users_code(self.whole()))

    @staticmethod
    def of(tree: Any, shared: bool = True) -> "Distinct":
        leaves, structure = jax.tree.flatten(tree)
        identities = [*map(id, leaves)] if shared else range(len(leaves))
        distinct = dict(zip(identities, leaves, strict=True))
        place = {identity: i for i, identity in enumerate(distinct)}
        return Distinct(list(distinct.values()), structure, tuple(place[identity] for identity in identities))

    def whole(self) -> Any:
        return self.structure.unflatten([self.leaves[place] for place in self.places])
