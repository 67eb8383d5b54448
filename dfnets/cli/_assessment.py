"""How far a run on a user's own data can be trusted, and the words that say so."""

from typing import Any

from dfnets.data import GraphDataModule, printable
from dfnets.training import Comparison, Explanation, NodePredictor, RunRecorder, compare, rare_class


def monitor_for(asked: str, data: Any) -> str:
    """With "by_data", ROC AUC picks the best epoch where accuracy would reward ignoring a class."""
    if asked != "by_data":
        return asked
    if not isinstance(data, GraphDataModule) or data.dataset.task != "multiclass":
        return "auto"
    labels = data.dataset.labels[data.dataset.split.val]
    return "auto" if rare_class(labels, data.num_classes) is None else "val_roc_auc"


def assess(
    model: Any, data: Any, recorder: RunRecorder, compares: bool
) -> tuple[dict[str, Any], list[str]]:
    """Calibrates the best weights, and compares them with simple models, as metrics and lines."""
    is_own_data = isinstance(data, GraphDataModule) and data.dataset.encoding is not None
    if not (is_own_data and isinstance(model, NodePredictor) and recorder.best):
        return {}, []
    outputs, metrics, lines = model.calibrate(data), dict[str, Any](), [describe_threshold(model)]
    recorder.write_best_again(model.trainer, model)
    if model.calibration and model.calibration.threshold is not None:
        metrics["threshold"] = model.calibration.threshold
    if compares and model.trainer.is_global_zero:
        found = compare(data.dataset, outputs.cpu().numpy())
        metrics[f"baseline_constant_{found.metric}"] = found.constant
        metrics[f"baseline_without_graph_{found.metric}"] = found.without_graph
        metrics["graph_helped"] = found.lead > found.margin
        lines.append(_describe_comparison(found, data.dataset.task))
    return metrics, lines


def describe_threshold(model: Any) -> str:
    calibration = getattr(model, "calibration", None)
    if calibration is None or calibration.threshold is None:
        return ""
    name = printable(model._schema()["class_names"][calibration.rare_class])
    return (
        f"{'Threshold:':12}{name!r} is predicted from a probability of {calibration.threshold:.3g}"
    )


def describe_explanation(found: Explanation) -> str:
    def listed(title: str, weights: list[tuple[str, float]]) -> list[str]:
        return [f"  {title}", *(f"    {weight:+8.3g}  {name[:60]}" for name, weight in weights)]

    lines = [f"How much each adds to {found.target!r} for the node {found.node!r}:"]
    lines += listed("Features", found.features) + listed("Itself and its neighbours", found.nodes)
    return "\n".join(map(printable, lines))


def _describe_comparison(found: Comparison, task: str) -> str:
    def shown(score: float) -> str:
        return f"{score:.1%}" if found.metric == "accuracy" else f"{score:.3g}"

    constant = "the commonest class" if task == "multiclass" else "the mean"
    rivals = [f"{shown(found.constant)} for {constant}"]
    if found.without_graph is not None:
        rivals.append(f"{shown(found.without_graph)} for {found.rival} without the graph")
    verdict = "The graph did not clearly help: the difference could be chance."
    if abs(found.lead) > found.margin:
        verdict = "The graph helped." if found.lead > 0 else "The graph did not help."
    scores = f"validation {found.metric} {shown(found.model)}, against {' and '.join(rivals)}"
    return f"{'Compared:':12}{scores}\n{'':12}{verdict}"
