"""The nodes of a graph that some results need, and which of them to keep in memory."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import jax

from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.unrolling.graph import ELEMENTWISE, Graph, Node

_MOST_REPEATED = 8  # cheap operations that several kernels may each repeat
_COSTLY = {"div", "sqrt", "rsqrt", "pow", "exp", "expm1", "log", "log1p", "erf", "erfc", "erf_inv", "lgamma"}

_SIMPLE = set(ELEMENTWISE) - {"erfc", "erf_inv", "lgamma", "digamma"}  # XLA expands these into several kernels

_SCOPE = "jaxobc_unrolled"


def is_unrolled(equation: Any) -> bool:
    """Whether the pass emitted it for a batch. A short axis is then the batch's, and must not be unrolled in turn."""
    return _SCOPE in str(equation.source_info.name_stack)


def _live(graph: Graph, results: Iterable[Node]) -> list[Node]:
    needed = {*results, *graph.roots}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.operands)
    return [node for node in graph.nodes if node in needed]


def _fuses(node: Node, user: Node | None) -> bool:
    """Whether it does no harm to compute a node within its user's kernel."""
    return user is not None and user.name in _SIMPLE and user.varies == node.varies


Users = Mapping[Node, list[Node | None]]
"""The nodes that read each node. None stands for the caller."""


def _users(nodes: list[Node], results: list[Node]) -> Users:
    users: dict[Node, list[Node | None]] = collections.defaultdict(list)
    for node in nodes:
        for operand in {*node.operands}:
            users[operand].append(node)
    for node in results:
        users[node].append(None)
    return users


def _spread(nodes: list[Node]) -> set[Node]:
    """The entries of stacks that are read whole. A kernel on a larger array would repeat them at each of its places."""
    equations = (node for node in nodes if node.name == "equation" and node.varies)
    stacks = (operand for node in equations for operand in node.operands if operand.name == "stack")
    return {entry for stack in stacks for entry in stack.operands}


def _costly(operations: list[Node], users: Users, spread: set[Node]) -> set[Node]:
    """The numbers with several readers that cost much to compute from the last such ones."""
    costs: dict[Node, int] = {}
    costly = set()
    for node in operations:
        own = _MOST_REPEATED + 1 if node.name in _COSTLY else 1
        cost = own + sum(costs.get(operand, 0) for operand in node.operands if _fuses(operand, node))
        has_other_readers = len(users[node]) > 1 or not _fuses(node, users[node][0])
        if has_other_readers and (cost > _MOST_REPEATED or node in spread) and node.dtype.kind != "b":
            costly.add(node)
        else:
            costs[node] = cost
    return costly


def _kept(nodes: list[Node], results: list[Node]) -> set[Node]:
    """The costly numbers that more than one kernel would compute."""
    users = _users(nodes, results)
    operations = [node for node in nodes if node.name in ELEMENTWISE]
    costly = _costly(operations, users, _spread(nodes))
    kernels: dict[Any, set[Node | None]] = {}  # the nodes at which the kernels that compute each one end
    kept = set()
    for node in reversed(operations):
        ends = set().union(*(kernels[user] if _fuses(node, user) else {None} for user in users[node]))
        if node in costly and (len(ends) > 1 or None in ends):
            kept.add(node)
            ends = {node}
        kernels[node] = ends
    return {node for node in kept if node.name != "div"}  # XLA keeps a quotient by itself


class Schedule:
    """The nodes that must run, in order, to give some results of a graph."""

    def __init__(self, graph: Graph, results: Iterable[Node]) -> None:
        self.results = list(results)
        self.nodes = _live(graph, self.results)
        self.inputs = [node for node in self.nodes if node.name == "input"]
        self.scalars = sum(node.name in ELEMENTWISE for node in self.nodes) + graph.scalars_in_loops
        self._kept = _kept(self.nodes, self.results)

    def run(self, inputs: Mapping[Node, Any]) -> list[Any]:
        """The results, as JAX's values. A linear program is left as it is, so that JAX can transpose it."""
        values = dict(inputs)

        def computed(node: Node) -> Any:
            assert node.function is not None
            value = node.function(*(values[operand] for operand in node.operands))
            return materialize(value) if node in self._kept and not node.graph.is_linear else value

        for node in self.nodes:
            if node in values:
                continue
            if node.varies or node.name == "unrolled" or (node.graph.is_nested and node.name in ELEMENTWISE):
                with jax.named_scope(_SCOPE):
                    values[node] = computed(node)
            else:
                values[node] = computed(node)
        return [values[node] for node in self.results]
