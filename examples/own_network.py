"""A network of your own around `feedback_filter`.

dfnets fit --config examples/own_network.yaml
dfnets fit --config examples/own_network.yaml --data.name nell
"""

import torch
from torch import Tensor, nn

from dfnets import GraphOperator, feedback_filter
from dfnets.nn import Block, BlockLinear


class TwoReaches(nn.Module):
    """Filters each hidden channel over a short and a long reach, and learns how to mix the two."""

    takes_operator = True  # so it gets sparse features as they are, and the Laplacian

    def __init__(self, in_channels: int, out_channels: int, width: int = 32, dropout: float = 0.5):
        super().__init__()
        self.embedding = BlockLinear(in_channels, width)
        self.mix = nn.Parameter(torch.zeros(width))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, out_channels)

    def forward(self, x: Block, operator: GraphOperator, nodes: Tensor | None = None) -> Tensor:
        signal = self.embedding(x)
        near = feedback_filter(operator, signal, feedback=[0.6], feedforward=[0.4], steps=2)
        far = feedback_filter(operator, signal, feedback=[0.95], feedforward=[0.05], steps=6)
        if nodes is not None:
            near, far = near[nodes], far[nodes]
        return self.head(self.dropout(torch.lerp(near, far, self.mix.sigmoid()).relu()))
