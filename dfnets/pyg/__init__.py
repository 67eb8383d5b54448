"""Runs the message passing of PyTorch Geometric's layers on kernels, without importing PyG."""

from dfnets.pyg._accelerate import accelerate, acceleration_report, undo_acceleration

__all__ = ["accelerate", "acceleration_report", "undo_acceleration"]
