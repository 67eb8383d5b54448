"""`plot`: draws the pictures of a run."""

import csv
from pathlib import Path

from jsonargparse import ArgumentParser
from matplotlib.figure import Figure

from dfnets import _plots
from dfnets.cli._options import parse
from dfnets.data import GraphDataModule
from dfnets.experiments import load_data, load_workflow
from dfnets.filters import spectral_density
from dfnets.nn import FeedbackConv, PrefilteredNet
from dfnets.predict import in_precision
from dfnets.training import (
    SECTION,
    NodePredictor,
    data_record_in,
    lacking_parts,
    parts_in,
    read_checkpoint,
)


def run(command: str, arguments: list[str]) -> None:
    parser = ArgumentParser(prog=f"dfnets {command}")
    parser.add_argument("run", type=str, help="a run's folder")
    parser.add_argument("--output", type=str, help="the pictures' folder; default: RUN/plots")
    options, of_fit = parse(parser, arguments, sections=("data", "model"))
    folder = Path(options.run)
    if not (folder / "best.ckpt").is_file():
        raise FileNotFoundError(f"{folder} has no best.ckpt; name the folder that `fit` saved in.")
    checkpoint = read_checkpoint(path := str(folder / "best.ckpt"))
    with open(folder / "metrics.csv", newline="", encoding="utf-8") as file:
        history = list(csv.DictReader(file))
    figures = {"curves": _plots.learning_curves(history, checkpoint.get("epoch", 0) + 1)}
    record = data_record_in(checkpoint)
    has_own_data = record.schema is None and "task" in parts_in(checkpoint)
    if lacking := lacking_parts(checkpoint):
        print(f"The run still lacks its {' and '.join(lacking)}, so only its curves are drawn.")
    elif not has_own_data:
        model = load_workflow(checkpoint, path, of_fit).task
        if isinstance(model, NodePredictor):
            data = load_data(of_fit, checkpoint, path).as_trained(record, "score")
            with in_precision(model, checkpoint[SECTION].get("precision"), model.device):
                figures |= _of_nodes(model, data)
    output = Path(options.output or folder / "plots")
    output.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        _plots.save_figure(figure, output / f"{name}.png")
        print(f"Wrote {output / name}.png")


def _of_nodes(model: NodePredictor, data: GraphDataModule) -> dict[str, Figure]:
    dataset, embeds, figures = data.dataset, hasattr(model.network, "head"), {}
    predictions = model.predict(data, embeddings=embeds)
    if layers := [m for m in model.modules() if isinstance(m, FeedbackConv | PrefilteredNet)]:
        density = spectral_density(data.prepared_graph().operator())
        figures["responses"] = _plots.responses(layers, *density)
    # On the validation nodes, so that looking at a picture spends no test label.
    name = "errors" if dataset.task == "regression" else "confusion"
    then = predictions if dataset.until is None else model.predict(data.during("val"))
    scored = then, dataset.labels, dataset.split.val
    figures[name] = _plots.against_labels(*scored)
    if dataset.task != "regression":
        figures["precision_recall"] = _plots.precision_recall(*scored)
        figures["calibration"] = _plots.calibration(*scored)
    if embeds:
        figures["embeddings"] = _plots.embeddings(predictions)
    return figures
