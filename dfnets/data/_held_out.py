"""The DataModule of link prediction, which holds out the edges of any other's graph."""

import dataclasses
import os
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy.sparse
import torch

from dfnets import io
from dfnets._lazy import cached_property
from dfnets.data._dataset import NodeDataset, Split, no_split
from dfnets.data._files import Files
from dfnets.data._link_graph import LinkDataset, LinkGraph
from dfnets.data._module import GraphDataModule, Reading, source_of
from dfnets.data._prepared import content_key
from dfnets.data._pyg import PyGDataset
from dfnets.data._record import DataRecord, SeenData
from dfnets.data._schema import encoder_of, own_columns

if TYPE_CHECKING:
    from dfnets.data._pairs import Pairs

_SHARES = 0.85, 0.05, 0.1


class HeldOutEdges(GraphDataModule):
    """Serves a graph to a `LinkPredictor`. The commands put it around the data of their config.

    It reads no labels, and leaves out the features that are made from the graph, since they would
    give held-out edges away. The edges are split by the graph's own `split_shares` and
    `split_seed`, or else 85/5/10. If they have times, the latest are held out.

    Args:
        graph: Any other `GraphDataModule`, such as `Files`.
    """

    def __init__(self, graph: GraphDataModule) -> None:
        if not isinstance(graph, GraphDataModule):
            raise TypeError(
                f"link prediction needs a GraphDataModule, which {type(graph).__name__} is not; "
                "use one such as dfnets.data.Files."
            )
        if graph._split_file is not None or graph.hparams.get("label_rate") is not None:
            raise ValueError(
                "split_file and label_rate split nodes, and link prediction splits edges; omit "
                "them."
            )
        if not graph._self_loops:
            raise ValueError("link prediction always gives each node a loop; omit self_loops.")
        super().__init__(normalize_features=graph._normalize)
        self._source = graph
        self.hparams.update(graph.hparams)

    @classmethod
    def around(cls, data: GraphDataModule) -> Self:
        """Returns `data` itself if it already holds edges out."""
        return data if isinstance(data, cls) else cls(data)

    def read(self) -> LinkDataset:
        if isinstance(self._source, Files):
            from dfnets.data._link_files import read_links  # which loads pandas and Arrow

            return read_links(self._source._settings, self._reading)
        return _links_of(self._source, self._reading.record)

    @cached_property
    def dataset(self) -> LinkDataset:
        """This is what `read` gave. It is read once."""
        return self.read()

    @property
    def seed(self) -> int:
        """This draws the split, and the non-edges that are set against its edges."""
        return int(self.hparams.get("split_seed", 0))

    def link_graph(self) -> LinkGraph:
        """Returns all the edges, with the nodes in an order that their ids fix."""
        prepared = self.prepared_graph()
        return prepared.keep("edges", lambda: LinkGraph(self.dataset, prepared.fingerprint().keys))

    def whole_graph(self) -> LinkGraph:
        """Returns the graph to predict on. It has no times, so no row is too late to be seen."""
        prepared = self.prepared_graph()
        timeless = dataclasses.replace(self.dataset, edge_times=None)
        return prepared.keep("whole", lambda: LinkGraph(timeless, prepared.fingerprint().keys))

    def read_pairs(self, pairs: str | os.PathLike[str] | io.TableInMemory) -> "Pairs":
        """Finds the pairs of a file or a table among the nodes of `whole_graph`."""
        from dfnets.data._pairs import read_pairs  # which loads pandas and Arrow

        return read_pairs(pairs, self.whole_graph(), io.Plan.among(self.dataset.plan or {}))

    def edge_split(self) -> Split:
        """Returns the places among `link_graph().edges` of the train, val and test edges."""
        shares = self.hparams.get("split_shares", _SHARES)
        return self.prepared_graph().keep(
            "edge split", lambda: self.link_graph().split(shares, self.seed)
        )

    def describe(self) -> str:
        """Says what was read and, unless that was for predicting, how the edges are split."""
        if self._reading.labels == "unread":
            return super().describe()
        train, val, test = map(len, self.edge_split())
        rule = "at random" if self.link_graph().times is None else "by time, the latest last"
        split = f"{'Split:':12}{train:,} train, {val:,} val, {test:,} test edges, {rule}"
        return f"{super().describe()}\n{split}"

    def data_record(self) -> DataRecord:
        """Returns what a checkpoint keeps. Of each part of the split, that is only a digest."""
        _, schema, inputs = super().data_record()
        assert inputs is not None
        source = source_of(self._source)
        source["arguments"] |= self.dataset.plan or {}
        edges = self.link_graph().edges
        digests = (content_key(edges[:, part]) for part in self.edge_split())
        inputs["split"] = [torch.tensor([int(digest[:15], 16)]) for digest in digests]
        return DataRecord(source, schema, inputs)

    def _with_split_of(self, record: DataRecord, resumes: bool) -> NodeDataset:
        """Another split would score edges that the run trained on."""
        then, now = record.inputs, self.data_record().inputs
        assert then is not None
        assert now is not None
        if not _are_alike(then, now, ("nodes", "edges", "features") if resumes else ("nodes",)):
            outcome = "it cannot resume" if resumes else "its held-out edges cannot be found"
            raise ValueError(
                f"the graph or its split is not the one that the run was trained on, so {outcome}; "
                "use the run's files and settings. To score other pairs, use predict --pairs."
            )
        return self.dataset


def _are_alike(then: SeenData, now: SeenData, compared: tuple[str, ...]) -> bool:
    is_same_data = all(then["digests"][name] == now["digests"][name] for name in compared)
    is_same_split = list(map(int, then["split"])) == list(map(int, now["split"]))
    return is_same_data and is_same_split


def _links_of(source: GraphDataModule, record: DataRecord) -> LinkDataset:
    """Takes another module's graph, with the features that are the nodes' own."""
    from dfnets.data._leaks import find_degrees, report_degrees  # which loads scipy.stats

    has_encoding = record.schema is not None and record.schema["encoding"]
    data = source._reading_for(Reading(record if has_encoding else DataRecord(), "unread")).dataset
    is_sparse = scipy.sparse.issparse(data.features)
    features = scipy.sparse.csr_array(data.features) if is_sparse else data.features
    features = features[:, : own_columns(data)]
    edge_index, encoder = np.asarray(data.edge_index), encoder_of(data).without_graph_parts()
    if record.schema is None and len(encoder.parts) == 1:
        for leak in find_degrees(encoder.parts, [features], edge_index, data.edge_weight):
            report_degrees(leak, "remove that column from the features", io.ReadContext())
    return LinkDataset(
        edge_index,
        features,
        labels=np.full(data.num_nodes, -1),
        num_classes=0,
        split=no_split(),
        edge_weight=data.edge_weight,
        node_ids=data.node_ids,
        encoding=None if data.encoding is None else encoder.to_plain(),
        directed=data.directed,
        edge_times=source.edge_times if isinstance(source, PyGDataset) else None,
        plain_ids=data.node_ids,
    )
