"""Loop distribution: splits an inner loop that cannot run in vector lanes into several, of which some can.

The loops take turns on strips of steps, and pass values on in small arrays. So the scattered additions in the
reverse of a stencil each get a vector loop, and so does an `exp` that is not part of a recurrence. The method
is Allen and Kennedy's: each cycle of dependences stays in one loop, and the loops follow their order.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product
from typing import TypeAlias

from fandhe.compiler.ir import Buffer, regions
from fandhe.compiler.ir.expressions import Expr, load, variable, walk
from fandhe.compiler.ir.indices import bounds, combine, fixed, shift, terms
from fandhe.compiler.ir.regions import Carry, Guard, If, Let, Loop, Merge, Statement, Write
from fandhe.compiler.region_passes import folding
from fandhe.compiler.region_passes.dependences import MOST_ACCESSES, Dependences, Use, feeds, strides, uses_in
from fandhe.compiler.region_passes.ranges import Facts, constant_of, inner_blocks, minus
from fandhe.compiler.region_passes.reductions import Flows, combines_in_lanes
from fandhe.compiler.region_passes.widen_flags import with_wide_flags
from fandhe.core.dtypes import INT64
from fandhe.primitives.arithmetic import floor_divide, less, minimum

_STRIP = 128
# Where every loop takes lanes, a step is so quick that starting the loops would count.
_DENSE_STRIP = 256
_FEWEST_STEPS = 16
_MOST_PIECES = 8
_MOST_STATEMENTS = 200
# The costs of the elementary functions that vectorise. Those that cost more call libm.
_ELEMENTARY = range(16, 20)

# What is placed in one of the loops. Other expressions are computed by the first loop that needs them.
Node: TypeAlias = Statement | Carry | Expr


def _is_elementary(node: Node) -> bool:
    return isinstance(node, Expr) and node.cost in _ELEMENTARY


def _roots(node: Node) -> list[Expr]:
    if isinstance(node, (Expr, Carry)):
        return list(node.args) if isinstance(node, Expr) else [node.following]
    return [x for statement in regions.flattened([node]) for x in regions.operands(statement)]


class _Graph:
    """The dependences in a loop. A node comes after those `before` it, and not in lanes with its `rivals`."""

    def __init__(self, loop: Loop, facts: Facts, uses: dict[Buffer, list[Use]]) -> None:
        self.loop, self.flows = loop, Flows(loop)
        written = {root: each for root, each in uses.items() if any(use.writes for use in each)}
        # A load of what the loop leaves alone is repeated wherever it is needed.
        self.floating = {
            each.variable: each
            for each in loop.body
            if isinstance(each, Let) and not (each.value.op == "load" and each.value.data.root in written)
        }
        statements = [x for x in loop.body if not (isinstance(x, Let) and x.variable in self.floating)]
        straight = [x for each in loop.body if not isinstance(each, If) for x in regions.operands(each)]
        self.straight = walk([*straight, *(carry.following for carry in loop.carries)])
        costly = [x for x in self.straight if self.varies(x) and x.dtype.kind == "f" and self._is_costly(x)]
        self.nodes: list[Node] = [*statements, *costly, *loop.carries]
        self.owners: dict[Expr, Node] = {x: each for each in statements for x in regions.defined(each)}
        self.owners |= {x: x for x in costly} | {carry.variable: carry for carry in loop.carries}
        self.before: dict[Node, set[Node]] = {node: set() for node in self.nodes}
        self.rivals: dict[Node, set[Node]] = {node: set() for node in self.nodes}
        self._add_values()
        for root, each in written.items():
            if root.role != "stack":
                self._add_memory(root, each, facts)

    def varies(self, x: Expr) -> bool:
        return x.latest >= self.loop.counter.serial

    def _is_costly(self, x: Expr) -> bool:
        """Few processors convert a vector of int64, so that counts too, unless it is the counter."""
        if x.op == "convert" and x.args[0].dtype == INT64:
            return any(self.varies(atom) and atom is not self.loop.counter for atom in terms(x.args[0])[0])
        return x.cost >= _ELEMENTARY.start

    def _add_values(self) -> None:
        guards = [each for each in self.loop.body if isinstance(each, Guard)]
        guarded = self.loop.body[self.loop.body.index(guards[0]) :] if guards else []
        for node in self.nodes:
            seen, pending = set(), _roots(node)
            while pending:
                if (x := pending.pop()) in seen or not self.varies(x):
                    continue
                seen.add(x)
                if x in self.owners:
                    self.before[node].add(self.owners[x])
                elif x in self.floating:
                    pending.append(self.floating[x].value)
                    self.before[node].update(guards if self.floating[x] in guarded else ())
                else:
                    pending += x.args
            # An access may count on a check, and the checks must fail in their order.
            self.before[node].update(guards if node in guarded else ())

    def _add_memory(self, root: Buffer, uses: list[Use], facts: Facts) -> None:
        across, at_all = (Dependences(self.loop, facts, across_steps=flag) for flag in (True, False))
        tops = {inner: top for top in self.loop.body for inner in regions.flattened([top])}
        increments = self.flows.increments(root)
        for read, write in increments or ():
            self.before[tops[read]].add(tops[write])
        for (i, first), (j, second) in product(enumerate(uses), repeat=2):
            if not (first.writes or second.writes):
                continue
            x, y = tops[first.statement], tops[second.statement]
            if not across.apart(first, second):
                self.before[y].update([x] if increments is None else [])
                if not feeds(first, second):
                    self.rivals[x].add(y)
                    self.rivals[y].add(x)
            distance = constant_of(minus(first.position, second.position))
            if i < j and not distance and (distance == 0 or not at_all.apart(first, second)):
                self.before[y].add(x)

    def cycles(self) -> list[tuple[list[Node], set[Node]]]:
        """The strongly connected components in an order that they may run in, each with all that it needs."""
        needs = {node: {node, *self.before[node]} for node in self.nodes}
        for middle in self.nodes:
            for found in needs.values():
                found.update(needs[middle] if middle in found else ())
        components: dict[frozenset[Node], list[Node]] = {}
        for node in self.nodes:
            components.setdefault(frozenset(needs[node]), []).append(node)
        return sorted(((nodes, set(key)) for key, nodes in components.items()), key=lambda pair: len(pair[1]))

    def takes_lanes(self, cycle: list[Node]) -> bool:
        for node in cycle:
            if isinstance(node, Carry):
                fits = len(cycle) == 1 and combines_in_lanes(node, self.flows.operator(node))
            elif isinstance(node, Expr):
                fits = _is_elementary(node)
            else:
                fits = not isinstance(node, Guard) and self.rivals[node].isdisjoint(cycle)
            if not fits:
                return False
        return True


@dataclass
class _Piece:
    lanes: bool
    nodes: list[Node] = field(default_factory=list)


def _sink_loads(graph: _Graph, pieces: list[_Piece]) -> None:
    """Moves each load down to the first loop that needs it, so that its value need not be passed on.

    A store that waits only for it, as when the element is restored or cleared, goes with it.
    """
    for i, piece in enumerate(pieces):
        for node in [each for each in piece.nodes if isinstance(each, Let)]:
            stores = (x for x in piece.nodes if isinstance(x, Write) and graph.before[x] == {node})
            group: list[Node] = [node, *(x for x in stores if node.variable not in walk([x.value]))]
            needing = {x for x in graph.nodes if x not in group and not graph.before[x].isdisjoint(group)}
            later = next((x for x in pieces[i:] if not needing.isdisjoint(x.nodes)), piece)
            if all(graph.rivals[x].isdisjoint(later.nodes) for x in group):
                piece.nodes = [x for x in piece.nodes if x not in group]
                later.nodes += group


def _pieces(graph: _Graph) -> list[_Piece]:
    """Each cycle joins the first loop that it can."""
    pieces: list[_Piece] = []
    for cycle, needs in graph.cycles():
        lanes, rivals = graph.takes_lanes(cycle), {x for node in cycle for x in graph.rivals[node]}
        first = max((i for i, piece in enumerate(pieces) if not needs.isdisjoint(piece.nodes)), default=0)
        for piece in pieces[first:]:
            if lanes and rivals.isdisjoint(piece.nodes) if piece.lanes else not (lanes and _pays(cycle)):
                piece.nodes += cycle
                break
        else:
            pieces.append(_Piece(lanes, cycle))
    if all(piece.lanes for piece in pieces):
        _sink_loads(graph, pieces)
        return [piece for piece in pieces if piece.nodes]
    # Cheap work costs little beside a scalar loop, where it waits for that loop's results anyway.
    merged: list[_Piece] = []
    for piece in pieces:
        piece.lanes = piece.lanes and _pays(piece.nodes)
        if merged and not (piece.lanes or merged[-1].lanes):
            merged[-1].nodes += piece.nodes
        else:
            merged.append(piece)
    return merged


def _pays(nodes: Iterable[Node]) -> bool:
    return any(map(_is_elementary, nodes))


def _bodies(
    graph: _Graph, pieces: list[_Piece], place: Expr, size: int
) -> tuple[list[list[Statement]], list[Buffer]]:
    """The body of each loop, and the arrays in which values pass from one to another, at `place`."""
    bodies: list[list[Statement]] = []
    homes: dict[Expr, list[Statement]] = {}
    arrays: dict[Expr, Buffer] = {}
    for piece in pieces:
        body: list[Statement] = []
        own: set[Node] = set(piece.nodes)
        seen, pending = dict[Expr, None](), [x for node in piece.nodes for x in _roots(node)]
        while pending:
            if (x := pending.pop()) in seen or not graph.varies(x):
                continue
            seen[x] = None
            if x in homes:
                if x not in arrays:
                    arrays[x] = Buffer(size, x.dtype)
                    homes[x].append(Write(arrays[x], place, x))
                body.append(Let(x, load(arrays[x], place)))
            elif x in graph.floating:
                own.add(graph.floating[x])
                pending.append(graph.floating[x].value)
            else:
                pending += x.args
        body += [statement for statement in graph.loop.body if statement in own]
        computed = [x for x in graph.straight if x in seen and x.op == "apply" and x.dtype.kind == "f"]
        homes = dict.fromkeys([*computed, *(x for x in graph.owners if graph.owners[x] in own)], body) | homes
        bodies.append(body)
    return bodies, list(arrays.values())


def _distributed(loop: Loop, facts: Facts) -> tuple[Statement, list[Buffer]] | None:
    deep, uses = list(regions.flattened(loop.body)), uses_in(loop, facts)
    if not loop.count or bounds(loop.counter)[1] < _FEWEST_STEPS - 1 or len(deep) > _MOST_STATEMENTS:
        return None
    if any(isinstance(each, Guard) for each in deep if each not in loop.body):
        return None
    if not all(isinstance(each, (Let, Write, If, Guard)) for each in deep):
        return None
    for root, each in uses.items():
        if len({use.writes for use in each}) > 1 and (root.role == "stack" or len(each) > MOST_ACCESSES):
            return None
    graph, moves = _Graph(loop, facts, uses), strides(loop, loop.body)
    pieces = _pieces(graph)
    is_dense = all(piece.lanes for piece in pieces) and set(moves) <= {-1, 0, 1}
    pays = is_dense or any(piece.lanes and _pays(piece.nodes) for piece in pieces)
    if not (pays and 1 < len(pieces) <= _MOST_PIECES):
        return None

    most, length = bounds(loop.counter)[1], _DENSE_STRIP if is_dense else _STRIP
    strip, step = variable(INT64, (0, most // length)), variable(INT64, (0, min(length - 1, most)))
    last = folding.apply(Facts(), floor_divide, shift(loop.count, -1), fixed(length))
    last = last if most >= length else fixed(0)
    # In a loop that runs down through memory the short strip comes first, so that the others are aligned.
    descends = moves.count(-1) > moves.count(1)
    left = combine(
        [(loop.count, 1), *([(last, -length), (strip, length)] if descends else [(strip, -length)])]
    )
    steps = folding.apply(Facts(), minimum, left, fixed(length))
    done = minus(left, steps) if descends else combine([(strip, length)])
    bodies, arrays = _bodies(graph, pieces, minus(steps, step, -1) if descends else step, length)
    counter = Let(loop.counter, combine([(done, 1), (step, 1)]))
    # `propagate` makes each variable anew, so a carry can keep its names at both levels.
    inner: list[Statement] = []
    for piece, body in zip(pieces, bodies, strict=True):
        carries = [node._replace(start=node.variable) for node in piece.nodes if isinstance(node, Carry)]
        inner.append(Loop(step, steps, carries, [counter, *body]))
    carries = [carry._replace(following=carry.result) for carry in loop.carries]
    outer = Loop(strip, shift(last, 1), carries, inner, loop.private | {*arrays})
    merges = [Merge(carry.result, carry.result, carry.start) for carry in loop.carries]
    return If(folding.apply(Facts(), less, fixed(0), loop.count), [outer], [], merges), arrays


def _distribute(block: list[Statement], facts: Facts, added: list[Buffer]) -> bool:
    changed = False
    for i, statement in enumerate(block):
        first = len(added)
        if isinstance(statement, Loop) and (
            found := _distributed(statement, facts) or with_wide_flags(statement, facts)
        ):
            block[i], changed = found[0], True
            added += found[1]
        else:
            for inner in inner_blocks(statement, facts):
                changed |= _distribute(*inner, added)
            if isinstance(statement, Loop):
                statement.private |= {*added[first:]}
        facts = facts.after(statement)
    return changed


def distribute(region: regions.Region) -> bool:
    """Changes the region in place, and returns whether it found anything to do. `propagate` must follow."""
    added: list[Buffer] = []
    changed = _distribute(region.body, Facts(), added)
    region.private |= {*added}
    return changed
