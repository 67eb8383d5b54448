"""The task of link prediction, and what the commands do around it."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from scipy.special import expit
from torch import Tensor, nn
from torch.optim import Optimizer

from dfnets._checks import fraction, non_negative, positive, whole_number
from dfnets.data import GraphDataModule, HeldOutEdges, Once
from dfnets.predict import bytes_of_signals, count_columns, score_pairs, top_links
from dfnets.training._link_examples import EDGE, TOP, Evaluation, Examples, training_examples
from dfnets.training._memory import free_bytes, refusal
from dfnets.training._summary import line, score_line
from dfnets.training._task import BaseTask, TaskWorkflow
from dfnets.training._workflow import PredictOption, as_predicted

_MOST_STEPS = 32  # in an epoch
_MOST_DEVIATIONS = 10


class LinkWorkflow(TaskWorkflow):
    task: "LinkPredictor"
    predict_options = {  # noqa: RUF012
        "pairs": PredictOption(str, "a file of sources and targets, which are scored in its order"),
        "top": PredictOption(int, f"lists so many new links for each node; default: {TOP}"),
    }

    @classmethod
    def data_for(cls, data: Any) -> HeldOutEdges:
        return HeldOutEdges.around(super().data_for(data))

    def check_run(self, data: Any, trainer: Trainer, monitor: str, *, resumes: bool) -> None:
        data.edge_split()  # which refuses a graph that is too small

    def check_memory(self, data: Any, trainer: Trainer) -> None:
        needed, free = bytes_of_signals(data.link_graph()), free_bytes(torch.device("cpu"))
        if needed > free:
            raise refusal(needed, free, "a part of the graph, or a machine with more memory")

    def can_test(self, data: Any) -> bool:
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

    def predict(self, data: Any, checkpoint: dict[str, Any], options: Mapping[str, Any]) -> Any:
        _check_question(options.get("pairs"), options.get("top"))  # before the graph is read
        return self.task.predict(as_predicted(data, checkpoint), **options)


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

    def predict(self, data: GraphDataModule, pairs: Any = None, top: int | None = None) -> Any:
        """Returns a pandas frame of scores from 0 to 1, which rest on all of the data's edges.

        A score orders pairs, and is no probability, since that depends on how pairs were chosen.

        Args:
            data: The graph, which may have grown since training.
            pairs: A file or a table of sources and targets. The result has `source`, `target` and
                `score`, in its order. A node with itself scores 0.
            top: Without `pairs`, the result has so many new links of each node, by default 20, and
                also their `rank`. They come from a shortlist of 100 nodes, or twice `top`.
        """
        import pandas as pd

        from dfnets.data import read_pairs

        _check_question(pairs, top)
        data = HeldOutEdges.around(data).as_trained(self._data_record, "predict")
        self._check_data(data)
        graph = data.link_graph()
        # In float64, the rounding that depends on a batch's other rows does not show.
        network = copy.deepcopy(self.network).double().eval()

        @torch.no_grad()
        def logits_of(columns: np.ndarray) -> np.ndarray:
            inputs = self._standardised(torch.from_numpy(columns).to(self.device))
            return network(inputs.double()).squeeze(1).cpu().numpy()

        if pairs is not None:
            nodes, (sources, targets) = read_pairs(pairs, graph, data.dataset.plan or {})
            scores = expit(score_pairs(graph, nodes, logits_of))
            return pd.DataFrame({"source": sources, "target": targets, "score": scores})
        sources, targets, ranks, logits = top_links(graph, top or TOP, logits_of)
        ends = {"source": graph.ids[sources], "target": graph.ids[targets]}
        return pd.DataFrame(ends | {"rank": ranks, "score": expit(logits)})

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

    def make_loader(self, data: GraphDataModule, split: str) -> Any:
        held, device = HeldOutEdges.around(data), self.trainer.strategy.root_device
        keep = held.prepared_graph().keep
        if split != "train":
            evaluation = keep((split, device), lambda: Evaluation(held, split, device))
            has_two_sets = held.link_graph().is_target is not None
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
        self._examples, self._count = examples, count

    def __iter__(self) -> Iterator[Examples]:
        return repeat(self._examples, self._count)

    def __len__(self) -> int:
        return self._count


def _loss(logits: Tensor, examples: Examples) -> Tensor:
    as_drawn = logits.float() - examples.excess.float()
    return nn.functional.binary_cross_entropy_with_logits(
        as_drawn, (examples.kinds == EDGE).float()
    )


def _check_question(pairs: Any, top: int | None) -> None:
    if pairs is not None and top is not None:
        raise ValueError("--pairs scores given pairs, and --top finds new ones; omit one.")
    if top is not None:
        whole_number("--top", top, 1)
