"""`plot`."""

import csv
from pathlib import Path

from dfnets.cli import _pictures
from dfnets.cli._arguments import stored_data
from dfnets.cli._data_options import data_parser, parse_with_data
from dfnets.cli._figures import save_figure
from dfnets.filters._density import spectral_density
from dfnets.nn import FeedbackConv, PrefilteredNet
from dfnets.training import NodePredictor, read_checkpoint


def run(command: str, arguments: list[str]) -> None:
    parser = data_parser(command)
    parser.add_argument("run", type=str, help="a run's folder, as the first argument")
    parser.add_argument("--output", type=str, help="the pictures' folder; default: RUN/plots")
    folder = Path(arguments[0]) if arguments and not arguments[0].startswith("-") else None
    if folder is None:
        parser.parse_args(arguments[:1])  # prints the help, or what is missing
        return
    if not (folder / "best.ckpt").is_file():
        raise FileNotFoundError(f"{folder} has no best.ckpt; name the folder that `fit` saved in.")
    checkpoint = read_checkpoint(folder / "best.ckpt")
    options, data = parse_with_data(parser, arguments, stored_data(checkpoint))
    model = NodePredictor._from_checkpoint(checkpoint)
    data = data._following(model._schema, "required")
    dataset, embeds = data.dataset, hasattr(model.network, "head")
    predictions = model.predict(data, embeddings=embeds)
    with open(folder / "metrics.csv", newline="") as file:
        history = list(csv.DictReader(file))

    figures = {"curves": _pictures.learning_curves(history, checkpoint.get("epoch", 0) + 1)}
    if layers := [
        module for module in model.modules() if isinstance(module, FeedbackConv | PrefilteredNet)
    ]:
        figures["responses"] = _pictures.responses(
            layers, *spectral_density(data._graph_on("cpu")[1])
        )
    # On the validation nodes, so that looking at a picture spends no test label.
    name = "errors" if dataset.task == "regression" else "confusion"
    figures[name] = _pictures.against_labels(predictions, dataset.labels, dataset.split.val)
    if embeds:
        figures["embeddings"] = _pictures.embeddings(predictions)
    output = Path(options.output or folder / "plots")
    output.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        save_figure(figure, output / f"{name}.png")
        print(f"Wrote {output / name}.png")
