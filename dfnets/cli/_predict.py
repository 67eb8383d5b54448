"""`predict`."""

from pathlib import Path

import torch

from dfnets.cli._arguments import separate, stored_data, value_of
from dfnets.cli._data_options import data_of_config, data_parser, parse_with_data
from dfnets.cli._folders import require_other_file
from dfnets.training import NodePredictor, read_checkpoint


def run(command: str, arguments: list[str]) -> None:
    parser, arguments = data_parser(command), separate(arguments)
    add = parser.add_argument
    add("--ckpt_path", type=str, required=True, help="a run's best.ckpt")
    add("--output", type=str, default="predictions.csv", help="a .csv, .tsv or .parquet")
    for name, meaning in {
        "embeddings": "adds the last hidden layer",
        "verbatim": "puts no apostrophe before text that looks like a formula",
    }.items():
        add(f"--{name}", type=bool, default=False, help=meaning)
        arguments = _with_value(f"--{name}", arguments)
    add("--config", type=str, help="takes the data from this config, not from the checkpoint")
    add("--device", type=str, default="cpu", help="such as cuda")
    path, config = (value_of(flag, arguments) for flag in ("--ckpt_path", "--config"))
    checkpoint = read_checkpoint(path) if path else {}
    start = data_of_config(config) if config else stored_data(checkpoint) if path else None
    options, data = parse_with_data(parser, arguments, start)
    output = Path(options.output)
    require_other_file(
        output, [options.ckpt_path, *(v for v in data.hparams.values() if isinstance(v, str))]
    )
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        raise ValueError("--device is cuda, but torch finds no GPU; omit it.")

    model = NodePredictor._from_checkpoint(checkpoint).to(options.device)
    data = model._as_trained(data)
    print(data.describe(), flush=True)
    predictions = model.predict(data, embeddings=options.embeddings)
    predictions.save(output, verbatim=options.verbatim)
    print(f"Wrote {len(predictions.ids):,} predictions to {output}")


def _with_value(flag: str, arguments: list[str]) -> list[str]:
    """A bare switch means true."""
    following = [*arguments[1:], "--"]
    return [
        f"{flag}=true" if argument == flag and after.startswith("--") else argument
        for argument, after in zip(arguments, following, strict=False)
    ]
