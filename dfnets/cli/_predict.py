"""`predict`: writes a checkpoint's predictions to a table."""

from pathlib import Path

import torch
from jsonargparse import ArgumentParser

from dfnets._checks import fraction
from dfnets.cli._options import describe_guard, parse, require_other_file
from dfnets.data import GraphDataModule
from dfnets.experiments import load_data, load_task
from dfnets.training import (
    NodePredictor,
    Predictions,
    data_record_in,
    describe_threshold,
    precision_of_run,
    read_checkpoint,
    save_table,
)


def run(command: str, arguments: list[str]) -> None:
    parser = ArgumentParser(prog=f"dfnets {command}")
    add = parser.add_argument
    add("--ckpt_path", type=str, required=True, help="a run's best.ckpt")
    add("--output", type=str, default="predictions.csv", help="a .csv, .tsv, .parquet or .xlsx")
    for name, meaning in {
        "embeddings": "adds the last hidden layer",
        "labels": "adds each node's split and true label",
        "verbatim": "puts no apostrophe before text that looks like a formula",
    }.items():
        add(f"--{name}", type=bool, nargs="?", const=True, default=False, help=meaning)
    add("--explain", type=str, help="a node's id; prints what weighed most in its prediction")
    add("--threshold", type=float, help="the probability from which a rare class is predicted")
    add("--device", type=str, default="cpu", help="such as cuda")
    options, of_fit = parse(parser, arguments, sections=("data", "model"))
    checkpoint = read_checkpoint(path := options.ckpt_path)
    model, data = load_task(checkpoint, path, of_fit), load_data(of_fit, checkpoint, path)
    output, named = Path(options.output), [*data.hparams.values(), *dict(of_fit).values()]
    require_other_file(output, [path, *(value for value in named if isinstance(value, str))])
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        raise ValueError("--device is cuda, but torch finds no GPU; omit it.")
    if not isinstance(model, NodePredictor):
        for name in ("embeddings", "labels", "explain", "threshold"):
            if options[name] is not None and options[name] is not False:
                raise ValueError(f"--{name} is for a NodePredictor, which this is not; omit it.")
    elif options.threshold is not None:
        _set_threshold(model, options.threshold)

    record, labelled = data_record_in(checkpoint), None
    if isinstance(data, GraphDataModule):
        labelled = data.as_trained(record, "score") if options.labels else None
        data = (labelled or data).as_trained(record, "predict")
        print(data.describe(), flush=True)
    with precision_of_run(model.to(options.device), checkpoint):
        found = model.predict(data, **{"embeddings": True} if options.embeddings else {})
        if labelled is not None and labelled.dataset.until and len(val := data.dataset.split.val):
            then = model.predict(data.during("val"))  # as they were scored
            found.values[val] = then.values[val]
            if found.probabilities is not None:
                found.probabilities[val] = then.probabilities[val]
    if labelled is not None:
        found = found.with_labels(labelled.dataset)
    if line := describe_threshold(model):
        print(line)
    if options.explain is not None and isinstance(model, NodePredictor):
        print(model.explain(data, options.explain).describe())
    table = found.to_frame() if isinstance(found, Predictions) else found
    guarded = save_table(output, table, verbatim=options.verbatim)
    print(f"Wrote {len(table):,} predictions to {output}")
    if guarded:
        print(describe_guard(guarded))


def _set_threshold(model: NodePredictor, threshold: float) -> None:
    if model.calibration is None or model.calibration.threshold is None:
        raise ValueError("this run has no rare class with a threshold; omit --threshold.")
    model.calibration = model.calibration._replace(threshold=fraction("--threshold", threshold))
