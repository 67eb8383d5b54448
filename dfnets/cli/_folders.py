from dfnets.cli._options import require_other_file  # noqa: F401
