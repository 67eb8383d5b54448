"""Runs the linear propagation of PyTorch Geometric's layers on the kernel. It never imports PyG."""

from dfnets.pyg._accelerate import accelerate, acceleration_report, undo_acceleration

__all__ = ["accelerate", "acceleration_report", "undo_acceleration"]
