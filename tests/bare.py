"""Importing this hides all that dfnets depends on but torch, numpy and scipy."""

import sys

_HIDDEN = """cvxpy pytorch_lightning lightning_fabric jsonargparse torchmetrics matplotlib sklearn
pandas pyarrow psutil platformdirs yaml tqdm optuna torch_geometric graphblas pygsp
bs4 pooch openpyxl"""
sys.modules.update(dict.fromkeys(_HIDDEN.split()))
