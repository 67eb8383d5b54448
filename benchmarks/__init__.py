"""Run each from the checkout, as in `python -m benchmarks.op`. docs/speed.md has the results."""
