"""Starts runs from configs: one alone, or many that can be interrupted and go on."""

from dfnets.experiments._configs import last_value, load_config, shipped_configs
from dfnets.experiments._ledger import Ledger, Result, digest_of
from dfnets.experiments._repeats import repeat
from dfnets.experiments._reproduce import read_experiments, reproduce
from dfnets.experiments._run import Run, run
from dfnets.experiments._settings import load_data, load_workflow
from dfnets.experiments._tune import tune

__all__ = ["run", "Run", "Ledger", "Result"]
