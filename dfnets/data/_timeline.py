"""A split by time, and which nodes and edges there were at each moment."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from dfnets import io
from dfnets.data._dataset import NodeDataset, Split
from dfnets.data._scaling import FeatureMatrix
from dfnets.data._splits import cut_by_time


@dataclasses.dataclass(frozen=True)
class Timeline:
    """Holds when each node and each edge came to be. A node with NaN was always there."""

    nodes: np.ndarray
    edges: np.ndarray

    def until(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Tells which nodes, and which edges, there were when the last of these nodes came."""
        end = np.nanmax(self.nodes[nodes], initial=-np.inf)
        return ~(self.nodes > end), self.edges <= end

    def dataset(
        self,
        features_of: Callable[[np.ndarray, np.ndarray], FeatureMatrix],
        whole: NodeDataset,
        nodes: np.ndarray,
    ) -> NodeDataset:
        """Returns the data as it was then. Later nodes keep their rows, which are empty."""
        is_there, is_made = self.until(nodes)
        return dataclasses.replace(
            whole,
            features=features_of(is_there, is_made),
            edge_index=whole.edge_index[:, is_made],
            edge_weight=None if whole.edge_weight is None else whole.edge_weight[is_made],
            edge_values={name: values[is_made] for name, values in whole.edge_values.items()},
            until=None,
        )


def split_by_time(
    files: io.Inputs, plan: io.Plan, is_labelled: np.ndarray, shares: Sequence[float]
) -> tuple[Timeline, Split]:
    """Returns when the nodes and the edges came to be, and the split by the plan's `split_by`."""
    nodes, notes = files.nodes(plan), files.context.notes
    if nodes.table is None or plan.split_by is None:
        raise ValueError("split_by needs a table; pass --data.nodes.")
    table, column = nodes.table, nodes.table.find(plan.split_by, "split_by")
    times, name = io.read_times(table, column), table.name(column)
    origin = f"{table.path}, column {name!r},"
    split = cut_by_time(origin, np.where(is_labelled, times, np.nan), shares)
    ends = [table.cell(part[times[part].argmax()], column) for part in split[:2]]
    notes.append(f"the split is by {name!r}: train up to {ends[0]}, and val up to {ends[1]}")
    if timeless := (is_labelled & np.isnan(times)).sum():
        notes.append(f"{timeless:,} labelled nodes have no {name!r}, and are left out of it")

    made = np.nan_to_num(times, nan=-np.inf)[nodes.edge_index].max(0)
    own = io.edge_times(files.graph(plan), plan)
    if own is None:
        notes.append("the edges have no time, so each counts from when its later end came")
        return Timeline(times, made), split
    if not (own <= times[split.train].max()).any() or (own < np.nanmin(times)).all():
        raise ValueError(
            f"{files.graph(plan).path}: the times in {plan.time_column!r} all lie before, or "
            f"after, those of the training nodes in {name!r}; write both in one unit, or name "
            "another --data.time_column."
        )
    notes.append(f"each part of the split sees the edges whose {plan.time_column!r} is not later")
    return Timeline(times, np.maximum(made, own)), split
