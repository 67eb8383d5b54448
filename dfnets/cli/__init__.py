"""`dfnets COMMAND`."""

from dfnets.cli._main import main
from dfnets.cli._process import program

__all__ = ["main"]
