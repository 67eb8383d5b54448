"""Reads a user's files for link prediction."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from dfnets import io
from dfnets.data._dataset import no_split
from dfnets.data._encoder import Encoder, Period
from dfnets.data._from_files import (
    SPLIT_OPTIONS,
    plan_as_options,
    planned,
    raw_graph,
    remedy_unless_trusted,
    require_direction,
)
from dfnets.data._leaks import find_degrees, report_degrees
from dfnets.data._link_graph import EITHER, SOURCES, TARGETS, LinkDataset
from dfnets.data._module import Reading
from dfnets.data._parts import RawGraph
from dfnets.data._scaling import FeatureMatrix, dense, joined_columns

_KIND_OF_LABELS: dict[str, io.Kind] = {
    "multiclass": "category",
    "multilabel": "text",
    "regression": "number",
}


def read_links(settings: Mapping[str, Any], reading: Reading) -> LinkDataset:
    """`settings` are the arguments of `Files`."""
    schema = reading.record.schema
    _refuse_unused_options(settings)
    files, plan = _planned(settings, reading)
    # Ratings are read even where they are not to be weights.
    with_ratings = plan.but(use_weights=plan.use_weights or plan.min_rating is not None)
    graph, raw = files.graph(with_ratings), raw_graph(files, with_ratings)
    weights = io.liked_weights(files, plan)
    require_direction(graph, settings["directed"])

    if schema is None:
        encoder = Encoder.fit(raw, plan, Period(), None).without_graph_parts()
    else:
        encoder = Encoder.from_plain(schema["encoding"] or [])
    blocks = encoder.transform(raw).own
    if schema is None:
        for leak in find_degrees(encoder.parts, blocks, raw.edge_index, raw.weights):
            if remedy := remedy_unless_trusted(leak, files, plan, "is not made from these edges"):
                report_degrees(leak, remedy, files.context)
    no_features = scipy.sparse.csr_array((raw.count, 0), dtype=np.float32)
    features = joined_columns(blocks) if blocks else no_features
    sides, plain_ids = _sides(graph, plan, raw, features)
    return LinkDataset(
        raw.edge_index,
        features,
        labels=np.full(raw.count, -1),
        num_classes=0,
        split=no_split(),
        edge_weight=weights,
        node_ids=raw.ids,
        encoding=encoder.to_plain(),
        notes=[*io.describe_plan(files, plan), *dict.fromkeys(raw.notes)],
        directed=settings["directed"],
        plan=plan_as_options(plan),
        edge_times=None if reading.labels == "unread" else io.edge_times(graph, plan),
        sides=sides,
        plain_ids=plain_ids,
    )


def _refuse_unused_options(settings: Mapping[str, Any]) -> None:
    for name in SPLIT_OPTIONS:
        if settings[name] is not None:
            raise ValueError(
                f"--data.{name} splits nodes, and link prediction splits edges; omit it. "
                "--data.time_column holds out the latest edges."
            )
    if io.features_among(settings["edge_columns"]):
        raise ValueError(
            "link prediction makes no features from the edges' columns, since they would give "
            "held-out edges away; omit --data.edge_columns."
        )


def _planned(settings: Mapping[str, Any], reading: Reading) -> tuple[io.Inputs, io.Plan]:
    """No column is made from the edges, and one that only has a label's name is a feature."""
    options = {**settings, "graph_columns": False}
    if settings["missing_labels"] is None:
        options["missing_labels"] = []  # so that nothing is asked about labels that are not read
    files, plan = planned(options, reading._replace(labels="unread"), holds_out_latest=True)
    has_chosen = settings["label_column"] is not None or plan.feature_columns is not None
    if isinstance(plan.label_column, str) and not has_chosen:
        kinds = {**(plan.node_columns or {}), plan.label_column: _KIND_OF_LABELS[plan.task]}
        plan = plan.but(node_columns=kinds, label_column=None, label_separator=None)
    return files, plan.but(split_column=None, task="auto", missing_labels=None)


def _sides(
    graph: io.GraphFile, plan: io.Plan, raw: RawGraph, features: FeatureMatrix
) -> tuple[np.ndarray | None, np.ndarray]:
    """Tells which set each node is in, and gives the ids without the name of their set."""
    assert raw.ids is not None
    if graph.sides is None:
        return None, raw.ids
    side_of_table = {"sources": SOURCES, "targets": TARGETS}.get(str(plan.node_side), EITHER)
    sides = np.full(raw.count, side_of_table, np.int8)
    plain_ids = raw.ids.astype(object)
    if plan.node_side == "prefixed":  # which also places the nodes that have no edge
        ids = pd.Series(raw.ids)
        for side, kind in zip((SOURCES, TARGETS), graph.sides.kinds, strict=True):
            has_prefix = ids.str.startswith(f"{kind}:").to_numpy()
            sides[has_prefix] = side
            plain_ids[has_prefix] = ids[has_prefix].str.removeprefix(f"{kind}:")
    sources, targets = raw.edge_index
    sides[sources] = SOURCES
    sides[targets] = TARGETS
    plain_ids[raw.edge_index] = io.as_numpy(graph.names)[graph.pairs]

    if (sides == EITHER).any() and features.shape[1]:
        sides = _placed_by_features(sides, features)
    if unplaced := np.count_nonzero(sides == EITHER):
        raw.notes.append(
            f"{unplaced:,} nodes have no edge, and no column says which set they are in, so --top "
            "leaves them out; give the nodes a column of their kind"
        )
    return sides, plain_ids


def _placed_by_features(sides: np.ndarray, features: FeatureMatrix) -> np.ndarray:
    """Places the nodes without an edge by any column that names the kind of a node.

    Such a column has one value for all sources, and another for all targets.
    """
    of_sources = _constant_values(features[sides == SOURCES])
    of_targets = _constant_values(features[sides == TARGETS])
    names_kind = abs(of_sources - of_targets) > 0  # which is false for NaN
    if not names_kind.any():
        return sides
    unplaced, placed = np.flatnonzero(sides == EITHER), sides.copy()
    kinds = dense(features[unplaced][:, names_kind])
    placed[unplaced[(kinds == of_sources[names_kind]).all(1)]] = SOURCES
    placed[unplaced[(kinds == of_targets[names_kind]).all(1)]] = TARGETS
    return placed


def _constant_values(rows: FeatureMatrix) -> np.ndarray:
    """Returns each column's one value, or NaN if it has several."""
    lowest, highest = dense(rows.min(axis=0)).ravel(), dense(rows.max(axis=0)).ravel()
    return np.where(lowest == highest, lowest, np.nan)
