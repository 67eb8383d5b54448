"""Importing this hides all that dfnets depends on but torch, numpy and scipy."""

import sys

_HIDDEN = """cvxpy lightning pytorch_lightning lightning_fabric jsonargparse torchmetrics matplotlib
pandas pyarrow psutil platformdirs yaml tqdm optuna torch_geometric graphblas pygsp
sklearn bs4 pooch openpyxl"""
sys.modules.update(dict.fromkeys(_HIDDEN.split()))
