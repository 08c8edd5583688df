"""Pytrees whose repeated arrays stay one array inside ``jit``."""

from typing import Any

import jax

from jaxobc.base.types import pytree, static


@pytree
class Distinct:
    """A pytree held as its distinct leaves, so that work on a prior that is given twice can be done once."""

    leaves: list[Any]
    structure: Any = static()
    places: tuple[int, ...] = static()

    @staticmethod
    def of(tree: Any) -> "Distinct":
        leaves, structure = jax.tree.flatten(tree)
        distinct = {id(leaf): leaf for leaf in leaves}
        place = {identity: i for i, identity in enumerate(distinct)}
        return Distinct(list(distinct.values()), structure, tuple(place[id(leaf)] for leaf in leaves))

    def whole(self) -> Any:
        return self.structure.unflatten([self.leaves[place] for place in self.places])
