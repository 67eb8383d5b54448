"""Fused layers with the names, arguments, weights and results of PyTorch Geometric's.

`cached` is accepted and ignored: the last graph is always cached, and is compared by content. A
`GraphOperator` in place of `edge_index` is taken as the matrix that is propagated with.
"""

from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import finite, fraction, one_of, whole_number
from dfnets.graph import GraphOperator, chebyshev_operator, gcn_operator
from dfnets.nn._graph_cache import GraphCache
from dfnets.nn._hops import monomial, sum_over_hops
from dfnets.ops import check_signal, draw_key, feedback_filter, sparse_product


class _Propagation(nn.Module):
    takes_operator = False  # a Laplacian is not the matrix that they propagate with

    def __init__(self, K: int, add_self_loops: bool, normalize: bool) -> None:
        super().__init__()
        self.K, self.add_self_loops, self.normalize = (
            whole_number("K", K, 0),
            add_self_loops,
            normalize,
        )
        self._graphs = GraphCache()

    def reset_parameters(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Linear):
                module.reset_parameters()

    def _operator(self, x: Tensor, graph: Any, edge_weight: Tensor | None) -> GraphOperator:
        settings = {"self_loops": self.add_self_loops, "normalize": self.normalize}
        return self._graphs.get(
            gcn_operator, graph, edge_weight, num_nodes=_count_nodes(x), **settings
        )


class APPNP(_Propagation):
    """K steps of y <- (1 - alpha) S y + alpha x (Gasteiger et al. 2019), with dropout on S."""

    def __init__(
        self,
        K: int,
        alpha: float,
        dropout: float = 0.0,
        cached: bool = False,
        add_self_loops: bool = True,
        normalize: bool = True,
    ) -> None:
        super().__init__(K, add_self_loops, normalize)
        self.alpha, self.dropout = finite("alpha", alpha), fraction("dropout", dropout)

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        operator = self._operator(x, edge_index, edge_weight)
        if self.training and self.dropout:
            return self._with_dropout(x, operator)
        coefficients = monomial(self.alpha - 1, x), monomial(self.alpha, x)
        return feedback_filter(operator, x, *coefficients, steps=self.K)

    def _with_dropout(self, x: Tensor, operator: GraphOperator) -> Tensor:
        """A call for each step, since each has a mask of its own."""
        check_signal("x", x, operator)
        dtype, order = torch.promote_types(x.dtype, torch.float32), operator._order.long()
        matrices, rows = operator._matrices(dtype), x.movedim(-2, 0)
        y = start = rows.flatten(1)[order].to(dtype)
        for _ in range(self.K):
            y = sparse_product(
                matrices[0], matrices[-1], y, draw_key(x.device), self.dropout, "auto"
            )
            y = torch.lerp(y, start, self.alpha)
        return (
            y.new_empty(y.shape).index_copy(0, order, y).view(rows.shape).movedim(0, -2).to(x.dtype)
        )


class SGConv(_Propagation):
    """S^K x W + b (Wu et al. 2019)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int = 1,
        cached: bool = False,
        add_self_loops: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__(K, add_self_loops, True)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.lin = _linear(in_channels, out_channels, bias)

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        operator, power = self._operator(x, edge_index, edge_weight), monomial(1.0, x, self.K)
        if self.in_channels <= self.out_channels:
            return self.lin(feedback_filter(operator, x, power[:0], power, steps=1))
        y = feedback_filter(operator, x @ self.lin.weight.T, power[:0], power, steps=1)
        return y if self.lin.bias is None else y + self.lin.bias


class TAGConv(_Propagation):
    """The sum of S^k x W_k for k = 0..K, plus b, with no self-loops added (Du et al. 2017)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int = 3,
        bias: bool = True,
        normalize: bool = True,
    ) -> None:
        super().__init__(K, False, normalize)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.lins = nn.ModuleList(_linear(in_channels, out_channels) for _ in range(K + 1))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        operator = self._operator(x, edge_index, edge_weight)
        return sum_over_hops(operator, _terms(x, self.lins, self.bias))


class ChebConv(nn.Module):
    """The sum of T_k(2 L / lambda_max - I) x W_k for k < K, plus b (Defferrard et al. 2016)."""

    takes_operator = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        normalization: str | None = "sym",
        bias: bool = True,
    ) -> None:
        super().__init__()
        if normalization is not None:
            one_of("normalization, if not None,", normalization, ("sym", "rw"))
        self.in_channels, self.out_channels, self.normalization = (
            in_channels,
            out_channels,
            normalization,
        )
        self.lins = nn.ModuleList(
            _linear(in_channels, out_channels) for _ in range(whole_number("K", K, 1))
        )
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self._graphs = GraphCache()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            (nn.init.xavier_uniform_ if parameter.ndim == 2 else nn.init.zeros_)(parameter)

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        lambda_max: Tensor | float | None = None,
    ) -> Tensor:
        if isinstance(lambda_max, (int, float)):
            lambda_max = torch.tensor(lambda_max, dtype=torch.float64)
        inputs = edge_index, edge_weight, lambda_max, None if lambda_max is None else batch
        settings = {"num_nodes": _count_nodes(x), "normalization": self.normalization}
        operator = self._graphs.get(chebyshev_operator, *inputs, **settings)
        return sum_over_hops(operator, _terms(x, self.lins, self.bias), chebyshev=True)


def _count_nodes(x: Any) -> int:
    if not isinstance(x, Tensor) or x.ndim not in (2, 3):
        raise ValueError("x must be a tensor of shape [N, C] or [B, N, C].")
    return x.shape[-2]


def _linear(in_channels: int, out_channels: int, bias: bool = False) -> nn.Linear:
    sizes = (
        whole_number("in_channels", in_channels, 1),
        whole_number("out_channels", out_channels, 1),
    )
    return nn.Linear(*sizes, bias=bias)


def _terms(x: Tensor, linears: nn.ModuleList, bias: Tensor | None) -> list[Tensor]:
    weights = list(linears.parameters())
    return [nn.functional.linear(x, w, None if k else bias) for k, w in enumerate(weights)]
