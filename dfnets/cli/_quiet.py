"""One run among many: silent, and leaving no files."""

import contextlib
import io
import tempfile

from dfnets.cli import _fit


def fit_quietly(config: str, options: list[str], *, test: bool) -> _fit.Training:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        fixed = [f"--trainer.default_root_dir={folder}", "--trainer.enable_progress_bar=false"]
        # Last, so that neither the config nor an option can ask for the test nodes.
        fixed += [
            "--save_seconds=1e9",
            "--compare=false",
            "--repeats=1",
            f"--test_after_fit={str(test).lower()}",
        ]
        return _fit.run("fit", ["--config", config, *options, *fixed])
