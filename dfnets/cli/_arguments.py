from dfnets.experiments import shipped_configs  # noqa: F401
