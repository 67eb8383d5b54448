"""`python -m dfnets COMMAND`."""

from dfnets.cli._main import main

__all__ = ["main"]
