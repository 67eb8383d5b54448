"""Decides whether the ends are two sets of nodes, and which set a table describes."""

import re

from dfnets.io import _evidence as evidence
from dfnets.io import _names as usual
from dfnets.io._edge_list import GraphFile
from dfnets.io._ids import numbered, places_of
from dfnets.io._inputs import Inputs
from dfnets.io._nodes import prefixed_names
from dfnets.io._notes import question
from dfnets.io._options import NodeSide, Plan
from dfnets.io._stated import ends_in, stated_column
from dfnets.io._table import Cells, Table, name_key
from dfnets.io._values import share_of_numbers


def are_two_sets(files: Inputs, plan: Plan, ids: Cells | None) -> bool:
    """Tells whether source 7 and target 7 are two nodes."""
    graph, recommends = files.listed(plan), files.command == "recommend"
    if not files.has_edge_list:
        return recommends and graph.shape is not None and not evidence.is_symmetric(graph)
    head = files.edge_head(plan)
    source, target = (head.name(column) for column in ends_in(head, plan))
    if declares_two_sets(files) or _are_two_groups(source, target):
        return True
    pair = usual.usual_pair(source, target) or usual.usual_pair(target, source)
    if pair is not None and pair.are_two_kinds:
        return True
    shorter, longer = sorted(map(usual.stem, (source, target)), key=len)
    is_qualified = len(shorter) > 1 and longer.endswith(shorter)  # as in paper and cited_paper
    is_one_kind = pair is not None or is_qualified or usual.are_prefixed_pair(source, target)
    is_nameless = evidence.has_made_up_names(head) or max(len(source), len(target)) == 1
    if not recommends and (is_one_kind or is_nameless):
        return False
    shared = evidence.shared_ids(graph)
    if not len(shared):
        return recommends
    if is_one_kind:
        return False
    # Numbers may be alike by chance, and names hardly are.
    are_numbers = share_of_numbers(shared) >= 0.5
    if recommends and are_numbers:
        return True
    if not recommends and (not are_numbers or _lists_both_ends(graph, ids, source, target)):
        return False
    problem = f"{source!r} and {target!r} could be two kinds of node, but both have the id "
    remedy = (
        "set --data.bipartite true to keep them apart, or --data.bipartite false if an id means "
        "the same node in both"
    )
    raise question(head, problem + repr(shared[0].as_py()[:60]), remedy)


def declares_two_sets(files: Inputs) -> bool:
    """KONECT's files begin with "% bip" if they are bipartite."""
    return bool(re.match(rb"%\s*bip\b", files.edge_source.content[:20]))


def _are_two_groups(source: str, target: str) -> bool:
    """Neo4j names the set of each end, as in :START_ID(User)."""
    groups = [re.search(r":(?:START|END)_ID\((.+)\)$", name) for name in (source, target)]
    return len({group[1] for group in groups if group}) == 2


def _lists_both_ends(graph: GraphFile, ids: Cells | None, source: str, target: str) -> bool:
    """A table of authors 1 to 50 also holds the numbers of papers 1 to 20, so names count too."""
    if ids is None or all(name_key(name).endswith("id") for name in (source, target)):
        return False
    is_known = (places_of(graph.names, ids) >= 0)[graph.pairs]
    return bool(is_known[0].all() == is_known[1].all())


def plan_node_side(files: Inputs, plan: Plan, table: Table | None) -> Plan:
    """Fills in which of two sets of nodes a table describes."""
    graph = files.graph(plan)
    if graph.sides is None or plan.node_side is not None:
        return plan
    sources, targets = graph.names[: graph.sides.first], graph.names[graph.sides.first :]
    are_distinct = not evidence.share_among(sources, targets)
    if table is None:
        return plan.but(node_side="both" if are_distinct else "prefixed")
    column = stated_column(table, plan, "id_column")
    ids = numbered(len(table)) if column is None else table.columns[column]
    if evidence.share_among(prefixed_names(graph), ids):
        return plan.but(node_side="prefixed")
    sides: dict[NodeSide, Cells] = {"sources": sources, "targets": targets}
    shares = {side: evidence.share_among(names, ids) for side, names in sides.items()}
    if are_distinct and all(shares.values()):
        return plan.but(node_side="both")
    id_name = None if column is None else usual.stem(table.name(column))
    kinds = dict(zip(sides, graph.sides.kinds, strict=True))
    for found in (
        [side for side in sides if usual.stem(kinds[side]) == id_name],
        [side for side in sides if shares[side] > 0],
        [side for side in sides if shares[side] == 1],
        [side for side in sides if shares[side] == 1 and len(sides[side]) == len(ids)],
    ):
        if len(found) == 1:
            return plan.but(node_side=found[0])
    if not any(shares.values()):
        return plan.but(node_side="sources")  # for the join to say that no id is known
    remedy = "set --data.node_side sources or --data.node_side targets"
    raise question(table, "it could describe the sources or the targets", remedy)
