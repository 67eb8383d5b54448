"""The task of link prediction, and what the commands do around it."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from scipy.special import expit
from torch import Tensor, nn
from torch.optim import Optimizer

from dfnets._checks import fraction, non_negative, positive, whole_number
from dfnets._text import printable
from dfnets.data import Arrays, GraphDataModule, HeldOutEdges, LinkGraph, Once
from dfnets.io import TableInMemory
from dfnets.predict import Network, bytes_of_signals, count_columns, score_pairs, top_links
from dfnets.training._link_examples import EDGE, TOP, Evaluation, Examples, training_examples
from dfnets.training._memory import free_bytes, refusal
from dfnets.training._summary import line, score_line
from dfnets.training._task import BaseTask, TaskWorkflow
from dfnets.training._workflow import PredictOption, as_predicted

if TYPE_CHECKING:
    from pandas import DataFrame

    from dfnets.data import Pairs

_BYTES_PER_LINK = 200  # of a listed one, at the peak of making the frame and writing it
_MOST_STEPS = 32  # in an epoch
_MOST_DEVIATIONS = 10


class LinkWorkflow(TaskWorkflow):
    task: "LinkPredictor"
    predict_options = {  # noqa: RUF012
        "pairs": PredictOption(str, "a file of sources and targets, which are scored in its order"),
        "top": PredictOption(int, f"lists so many new links for each node; default: {TOP}"),
    }

    @classmethod
    def data_for(cls, data: GraphDataModule | None) -> HeldOutEdges:
        return HeldOutEdges.around(super().data_for(data))

    def check_run(
        self, data: HeldOutEdges, trainer: Trainer, monitor: str, *, resumes: bool
    ) -> None:
        data.edge_split()  # which refuses a graph that is too small, or too dense

    def check_memory(self, data: HeldOutEdges, trainer: Trainer) -> None:
        needed, free = bytes_of_signals(data.link_graph()), free_bytes(torch.device("cpu"))
        if needed > free:
            raise refusal(needed, free, "a part of the graph, or a machine with more memory")

    def can_test(self, data: HeldOutEdges) -> bool:
        return bool(len(data.edge_split().test))

    def findings(self) -> dict[str, float]:
        return {
            f"baseline_{split}_{name}": value
            for split, scores in self.task.heuristic_scores.items()
            for name, value in scores.items()
        }

    def describe_model(self) -> list[str]:
        if not self.task.heuristic_scores:
            return []
        lines = [line("Heuristic", f"{self.task.heuristic_name}, on the same edges")]
        for split, scores in self.task.heuristic_scores.items():
            lines.append(score_line(f"  on {split}", scores, {}))
        return lines

    def predict(
        self, data: HeldOutEdges, checkpoint: dict[str, Any], options: Mapping[str, Any]
    ) -> "DataFrame":
        path, top = options.get("pairs"), options.get("top")
        _check_question(path, top)  # before the graph is read
        data = as_predicted(data, checkpoint)
        if path is None:
            return self.task.predict(data, top=top)
        pairs = data.read_pairs(path)
        for place, note in enumerate(pairs.notes):
            print(line("" if place else "Pairs", printable(note)), flush=True)
        return self.task.predict(data, pairs)


class LinkPredictor(BaseTask):
    """Predicts which nodes are linked, by a small network on columns that filters give each pair.

    Its data is a `HeldOutEdges`. No pair is described on a graph that holds its own edge. It logs
    the loss, `roc_auc` and `hits_at_100` against as many random non-edges as edges (at least 200),
    and `recall_at_20` of the lists that `predict` would give. Up to 30,000 edges train, and up to
    20,000 edges and 1,000 nodes are scored.

    Args:
        in_channels: The number of the nodes' features, which may be 0.
        directed: Whether a link from u to v is another than one from v to u.
        hidden_channels: The width of each hidden layer.
        dropout: Follows each hidden layer.
        learning_rate: AdamW's.
        weight_decay: AdamW's.
        batch_size: Pairs in a step. An epoch has up to 32 steps.

    Attributes:
        heuristic_name: Names the plain heuristic that was scored beside the network.
        heuristic_scores: Its metrics, for each of "val" and "test" that has been scored.
    """

    workflow = LinkWorkflow
    shift: Tensor
    scale: Tensor

    def __init__(
        self,
        in_channels: int = 0,
        directed: bool = False,
        hidden_channels: Sequence[int] = (64, 64),
        dropout: float = 0.0,
        learning_rate: float = 0.003,
        weight_decay: float = 0.01,
        batch_size: int = 1024,
    ) -> None:
        super().__init__()
        self._learning_rate = positive("learning_rate", learning_rate)
        self._weight_decay = non_negative("weight_decay", weight_decay)
        self._batch_size = whole_number("batch_size", batch_size, 1)
        fraction("dropout", dropout)
        widths = [count_columns(whole_number("in_channels", in_channels, 0), directed)]
        widths += [whole_number("each of hidden_channels", width, 1) for width in hidden_channels]
        self.network = nn.Sequential()
        for before, after in pairwise(widths):
            self.network.extend([nn.Linear(before, after), nn.SiLU(), nn.Dropout(dropout)])
        self.network.append(nn.Linear(widths[-1], 1))
        self.register_buffer("shift", torch.zeros(widths[0]))
        self.register_buffer("scale", torch.ones(widths[0]))
        self.heuristic_name = ""
        self.heuristic_scores: dict[str, dict[str, float]] = {}

    def forward(self, columns: Tensor) -> Tensor:
        """Returns the `[n]` logits of pairs, from their `[n, C]` columns."""
        return self.network(self._standardised(columns)).squeeze(1)

    def predict(
        self,
        data: Any,
        pairs: "str | os.PathLike[str] | TableInMemory | Pairs | None" = None,
        top: int | None = None,
    ) -> "DataFrame":
        """Returns a pandas frame of scores from 0 to 1, which rest on all of the data's edges.

        A score orders pairs, and is no probability, since that depends on how pairs were chosen.

        Args:
            data: A DataModule or a PyG `Data`. The graph may have grown since training.
            pairs: A file or a table of sources and targets. The result has `source`, `target` and
                `score`, in its order. A node with itself scores 0.
            top: Without `pairs`, the result has so many new links of each node, by default 20, and
                also their `rank`. They come from a shortlist of 100 nodes, or twice `top`.
        """
        import pandas as pd

        from dfnets.data import Pairs

        _check_question(pairs, top)
        if hasattr(data, "edge_index"):
            data = Arrays(data, directed=self.hparams["directed"])
        data = HeldOutEdges.around(data).as_trained(self._data_record, "predict")
        self._check_data(data)
        graph = data.whole_graph()
        if pairs is not None:
            pairs = pairs if isinstance(pairs, Pairs) else data.read_pairs(pairs)
            sources, targets = pairs.spelled
            scores = expit(score_pairs(graph, pairs.nodes, self._exact_network()))
            return pd.DataFrame({"source": sources, "target": targets, "score": scores})
        _require_room_for_lists(graph, top or TOP)
        links = top_links(graph, top or TOP, self._exact_network())
        ends = {"source": graph.ids[links.sources], "target": graph.ids[links.targets]}
        return pd.DataFrame(ends | {"rank": links.ranks, "score": expit(links.logits)})

    def predict_step(self, batch: HeldOutEdges, batch_idx: int = 0) -> "DataFrame":
        """Gives `Trainer.predict` each node's 20 best new links, as `predict` does."""
        return self.predict(batch)

    def training_step(self, batch: Examples) -> Tensor:
        rows = torch.randint(len(batch.kinds), (self._batch_size,), device=self.device)
        drawn = Examples(*(part.index_select(0, rows) for part in batch))
        loss = _loss(self(drawn.columns), drawn)
        self.record({"train_loss": loss}, len(rows))
        return loss

    def validation_step(self, batch: Evaluation) -> None:
        self._score("val", batch)

    def test_step(self, batch: Evaluation) -> None:
        self._score("test", batch)

    def default_optimizer(self) -> Optimizer:
        return torch.optim.AdamW(
            self.parameters(), self._learning_rate, weight_decay=self._weight_decay
        )

    def check_trainer(self, trainer: Trainer) -> None:
        super().check_trainer(trainer)
        if trainer.world_size > 1:
            raise ValueError("link prediction trains in one process; set --trainer.devices 1.")

    def setup(self, stage: str) -> None:
        if not isinstance(data := getattr(self.trainer, "datamodule", None), HeldOutEdges):
            raise TypeError("a LinkPredictor needs datamodule=dfnets.data.HeldOutEdges(data).")
        self._check_data(data)
        super().setup(stage)

    def make_loader(self, data: GraphDataModule, split: str) -> "Once | _Steps":
        held, device = HeldOutEdges.around(data), self.trainer.strategy.root_device
        keep = held.prepared_graph().keep
        if split != "train":
            evaluation = keep((split, device), lambda: Evaluation(held, split, device))
            has_two_sets = held.link_graph().has_two_sets
            self.heuristic_name = "popularity" if has_two_sets else "resource allocation"
            self.heuristic_scores[split] = evaluation.heuristic
            return Once(evaluation)
        examples = keep((split, device), lambda: training_examples(held, device))
        deviations, means = torch.std_mean(examples.columns, 0)
        self.shift.copy_(means)
        self.scale.copy_(torch.where(deviations > 1e-6, deviations, 1))
        return _Steps(examples, min(_MOST_STEPS, 1 + len(examples.kinds) // self._batch_size))

    def _check_data(self, data: HeldOutEdges) -> None:
        found = {"in_channels": data.num_features, "directed": data.dataset.directed}
        for name, value in found.items():
            if value != self.hparams[name]:
                raise ValueError(
                    f"the data gives {name}={value}, but the model has {self.hparams[name]}; use "
                    "data of the kind that the model was made for."
                )

    def _exact_network(self) -> Network:
        """Computes in float64, where rounding that depends on the other pairs does not show."""
        network = copy.deepcopy(self.network).double().eval()

        @torch.no_grad()
        def logits_of(columns: np.ndarray) -> np.ndarray:
            inputs = self._standardised(torch.from_numpy(columns).to(self.device))
            return network(inputs.double()).squeeze(1).cpu().numpy()

        return logits_of

    def _standardised(self, columns: Tensor) -> Tensor:
        scaled = (columns.to(self.shift.dtype) - self.shift) / self.scale
        return scaled.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    def _score(self, split: str, batch: Evaluation) -> None:
        logits = self(batch.examples.columns)
        metrics = batch.metrics(logits, self(batch.shortlisted))
        scores = {name: torch.tensor(value, device=self.device) for name, value in metrics.items()}
        scores["loss"] = _loss(logits, batch.examples)
        self.record({f"{split}_{name}": value for name, value in scores.items()}, 1)


class _Steps:
    """Serves all examples in every step, which draws its own, so that resuming draws the same."""

    def __init__(self, examples: Examples, count: int) -> None:
        self._examples = examples
        self._count = count

    def __iter__(self) -> Iterator[Examples]:
        return repeat(self._examples, self._count)

    def __len__(self) -> int:
        return self._count


def _loss(logits: Tensor, examples: Examples) -> Tensor:
    as_drawn = logits.float() - examples.excess.float()
    return nn.functional.binary_cross_entropy_with_logits(
        as_drawn, (examples.kinds == EDGE).float()
    )


def _require_room_for_lists(graph: LinkGraph, top: int) -> None:
    """Refuses lists that would fill the memory only after hours of scoring."""
    count = int(graph.is_source.sum()) * min(top, int(graph.is_target.sum()))
    if count * _BYTES_PER_LINK > free_bytes(torch.device("cpu")):
        raise MemoryError(
            f"--top {top} would list up to {count:,} links, which is more than the free memory "
            "holds; lower it, or score chosen pairs with --pairs."
        )


def _check_question(pairs: object, top: int | None) -> None:
    if pairs is not None and top is not None:
        raise ValueError("--pairs scores given pairs, and --top finds new ones; omit one.")
    if top is not None:
        whole_number("--top", top, 1)
