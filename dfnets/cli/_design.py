"""`design`: fits a filter to a named response, and saves or draws it."""

import inspect
import sys
import warnings
from pathlib import Path

import numpy as np
from jsonargparse import ArgumentParser

from dfnets.filters import NAMED, Filter, Response, filter_from_settings

_SETTINGS = {
    "cutoff": (float, "of low_pass and high_pass (0.5)"),
    "low": (float, "edge of band_pass and band_stop (0.7)"),
    "high": (float, "their other edge (1.3)"),
    "transition": (float, "width of the free band around each edge (0)"),
    "time": (float, "of heat (5)"),
    "feedback_order": (int, "p (5)"),
    "feedforward_order": (int, "q (3)"),
    "max_contraction": (float, "the bound on |P| (0.9)"),
    "lambda_max": (float, "the highest frequency (2)"),
    "steps": (int, "fits the response after this many steps, not the limit"),
    "method": (str, "refined or linearized"),
    "basis": (str, "monomial or chebyshev"),
}


def run(command: str, arguments: list[str]) -> None:
    parser = ArgumentParser(prog=f"dfnets {command}")
    parser.add_argument("response", choices=NAMED)
    for name, (kind, meaning) in _SETTINGS.items():
        parser.add_argument(f"--{name}", type=kind, help=meaning)
    parser.add_argument("--tolerance", type=float, default=1e-4, help="for the steps needed")
    parser.add_argument("--output", type=Path, help="saves the filter as JSON")
    parser.add_argument("--plot", type=Path, help="saves a figure, such as response.png")
    parser.add_argument("--plot_steps", type=int, help="the finite response to draw (10)")
    options = parser.parse_args(arguments)
    given = {name: value for name in _SETTINGS if (value := getattr(options, name)) is not None}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        designed = filter_from_settings({"kind": options.response, **given})
    needed = designed.steps_needed(options.tolerance)
    print("feedback:   ", *(f"{c:.6g}" for c in designed.feedback))
    print("feedforward:", *(f"{c:.6g}" for c in designed.feedforward))
    print(f"contraction: {designed.contraction:.4g}")
    print(
        f"RMS error:   {designed.error:.4g}",
        f"after {designed.steps} steps" if designed.steps else "in the limit",
    )
    print(f"steps:       {needed} to come within {options.tolerance:g} of the limit")
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)
    if options.output:
        designed.save(options.output)
    if options.plot:
        make = NAMED[options.response]
        wanted = make(**{k: v for k, v in given.items() if k in inspect.signature(make).parameters})
        steps = (designed.steps or 10) if options.plot_steps is None else options.plot_steps
        _plot(wanted, designed, steps, options.plot)


def _plot(wanted: Response, designed: Filter, steps: int, path: Path) -> None:
    from matplotlib.figure import Figure

    from dfnets._plots import save_figure

    frequencies = np.linspace(0, designed.lambda_max, 801)
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(frequencies, wanted(frequencies), color="0.6", linewidth=3, label="wanted")
    axes.plot(frequencies, designed.response(frequencies), label="in the limit")
    axes.plot(
        frequencies, designed.response(frequencies, steps), "--", label=f"after {steps} steps"
    )
    for band in wanted.free_bands:
        axes.axvspan(*band, color="0.93", zorder=0)
    axes.set(xlabel="frequency", ylabel="gain", xlim=(0, designed.lambda_max))
    axes.legend(frameon=False)
    save_figure(figure, path)
