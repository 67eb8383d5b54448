"""Moved to `dfnets._plots`."""

from dfnets._plots import project_to_plane, save_figure

__all__ = ["project_to_plane", "save_figure"]
