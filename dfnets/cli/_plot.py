"""`plot`."""

import csv
from pathlib import Path

from matplotlib.figure import Figure

from dfnets import _plots
from dfnets.cli._arguments import separate, with_run_files
from dfnets.cli._data_options import data_parser, parse_with_data
from dfnets.cli._model_options import restore_task
from dfnets.data import GraphDataModule
from dfnets.filters import spectral_density
from dfnets.nn import FeedbackConv, PrefilteredNet
from dfnets.training import (
    NodePredictor,
    data_record_in,
    parts_in,
    precision_of_run,
    read_checkpoint,
)


def run(command: str, arguments: list[str]) -> None:
    parser = data_parser(command)
    parser.add_argument("run", type=str, help="a run's folder, as the first argument")
    parser.add_argument("--output", type=str, help="the pictures' folder; default: RUN/plots")
    folder = Path(arguments[0]) if arguments and not arguments[0].startswith("-") else None
    if folder is None:
        parse_with_data(parser, arguments[:1])  # prints the help, or what is missing
        return
    if not (folder / "best.ckpt").is_file():
        raise FileNotFoundError(f"{folder} has no best.ckpt; name the folder that `fit` saved in.")
    checkpoint = read_checkpoint(path := str(folder / "best.ckpt"))
    arguments = with_run_files(checkpoint, path, separate(arguments))
    with open(folder / "metrics.csv", newline="") as file:
        history = list(csv.DictReader(file))
    figures = {"curves": _plots.learning_curves(history, checkpoint.get("epoch", 0) + 1)}
    if data_record_in(checkpoint).schema is None and "task" in parts_in(checkpoint):
        parser.add_argument("--config", type=str)  # a task with data of its own has only curves
        options = parser.parse_args(arguments)
    else:
        model, arguments = restore_task(checkpoint, arguments)
        options, data = parse_with_data(parser, arguments, checkpoint)
        if isinstance(model, NodePredictor):
            with precision_of_run(model, checkpoint):
                figures |= _of_nodes(model, data.as_trained(data_record_in(checkpoint), "score"))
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
    figures[name] = _plots.against_labels(predictions, dataset.labels, dataset.split.val)
    if embeds:
        figures["embeddings"] = _plots.embeddings(predictions)
    return figures
