"""A program's graph as a function that JAX can give a derivative rule.

``vmap`` maps a function and its rule apart, and takes on trust that their results are batched alike: along the same
axis, and a value wherever its tangent is. If they are not, the derivative is silently wrong. So each result here has
its batch first, and is batched wherever the plain program's is, even if it is an entry that reads fewer inputs.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax

from jaxobc.compiler.anchors import anchor_of, anchored
from jaxobc.compiler.jaxprs import dependencies
from jaxobc.compiler.programs import Code
from jaxobc.compiler.unrolling.graph import Graph, Node
from jaxobc.compiler.unrolling.reading import read
from jaxobc.compiler.unrolling.schedule import Schedule
from jaxobc.compiler.unrolling.values import Source, as_inputs, bindings


def _as_result(aval: Any, array: Any) -> Any:
    """An array with its batch first, which a reshape sees to, and as weakly typed as the plain program's."""
    if jax.typeof(array).weak_type != aval.weak_type:
        array = jax.lax.convert_element_type_p.bind(
            array, new_dtype=aval.dtype, weak_type=aval.weak_type, sharding=None
        )
    return jax.lax.reshape(jax.lax.reshape(array, (1, *aval.shape)), aval.shape) if aval.shape else array


class Translation:
    """A program, read into a graph of its own.

    Attributes:
        inputs: Its free values and then its arguments, like the `operands`, each of which `varies` or is shared.
        values: Its results.
    """

    def __init__(self, code: Code, operands: Sequence[Any], varies: list[bool], is_nested: bool) -> None:
        self.code = code
        self.graph = Graph(is_nested)
        self.inputs = as_inputs(self.graph, operands, varies)
        self.values = read(self.graph, code.jaxpr, self.inputs, code.constants)

    def results(self, count: int) -> list[Source]:
        """Its first results, whole, in the form that its caller gets."""

        def result(number: int) -> Source:
            finish = functools.partial(_as_result, self.code.jaxpr.outvars[number].aval)
            return Source(self.graph.add("output", finish, [self.values[number].whole]), number, ())

        return [*map(result, range(count))]

    def schedule(self, outputs: Sequence[Source]) -> Schedule:
        """What gives these results or entries, each anchored to the inputs that only the plain program reads for it."""
        bits = {each.whole: 1 << place for place, each in enumerate(self.inputs)}
        read_plainly = dependencies(self.code.jaxpr, [*bits.values()], self.code.constants)
        read_here: dict[Node, int] = {}
        for node in self.graph.nodes:
            read_here[node] = functools.reduce(
                operator.or_, map(read_here.__getitem__, node.operands), bits.get(node, 0)
            )

        @functools.cache
        def anchor(inputs: int) -> Node:
            return self.graph.add("anchor", anchor_of, (node for node, bit in bits.items() if bit & inputs))

        def final(output: Source) -> Node:
            lost = read_plainly[output.number] & ~read_here[output.node]
            return self.graph.add("anchored", anchored, [anchor(lost), output.node]) if lost else output.node

        return Schedule(self.graph, [*map(final, outputs)])

    def function(self, schedule: Schedule) -> jax.custom_jvp:
        """The schedule as a function of the operands, which awaits its derivative rule."""

        def fast(*arrays: Any) -> list[Any]:
            return schedule.run(bindings(self.inputs, arrays))

        # Caches know a derivative rule by the name of its function, and this one's depends on the plain program.
        fast.__name__ = fast.__qualname__ = f"unrolled_{self.code.summary.digest[:32]}"
        return jax.custom_jvp(fast)
