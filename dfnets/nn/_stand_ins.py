"""Fused layers with the names, arguments, weights and results of PyTorch Geometric's.

`cached` is accepted and ignored: graphs are always cached, and are compared by content. A
`GraphOperator` in place of `edge_index` is taken as the matrix that is propagated with, so most
refuse a Laplacian.
"""

from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import finite, one_of, whole_number
from dfnets._dispatch import can_read_values
from dfnets.graph import (
    GraphOperator,
    cached_operator,
    inverse_order,
    once_for_each_operator,
    traceable_chebyshev_operator,
    traceable_gcn_operator,
)
from dfnets.nn._polynomials import appnp, power, sum_over_hops
from dfnets.ops import check_signal, draw_key, spmm


class _Propagation(nn.Module):
    takes_operator = False  # a Laplacian is not the matrix that they propagate with

    def __init__(self, K: int, add_self_loops: bool, normalize: bool) -> None:
        super().__init__()
        self.K, self.add_self_loops, self.normalize = (
            whole_number("K", K, 0),
            add_self_loops,
            normalize,
        )

    def reset_parameters(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Linear):
                module.reset_parameters()

    def _operator(self, x: Tensor, graph: Any, edge_weight: Tensor | None) -> GraphOperator:
        if _is_laplacian(graph):
            raise ValueError(
                f"{type(self).__name__} needs the normalised adjacency, but edge_index is "
                "a Laplacian; pass the edges, or dfnets.gcn_operator(edge_index)."
            )
        settings = {"self_loops": self.add_self_loops, "normalize": self.normalize}
        return cached_operator(
            self, traceable_gcn_operator, _checked(x), graph, edge_weight, **settings
        )


class APPNP(_Propagation):
    """Takes K steps of y <- (1 - alpha) S y + alpha x (Gasteiger et al. 2019).

    S is the normalised adjacency matrix. It stands in for PyG's layer of this name.

    Args:
        K: The number of steps.
        alpha: The share of x that comes back in each.
        dropout: The rate at which edges are dropped in training.
        cached: Ignored, since the graph is always remembered and always checked.
        add_self_loops: Gives a loop to each node that has none.
        normalize: False takes the weights of the edges as they are.
    """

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
        self.alpha, self.dropout = finite("alpha", alpha), finite("dropout", dropout)
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be from 0 to 1, but it is {dropout}.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(K={self.K}, alpha={self.alpha})"

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        """Propagates `[N, F]` features over an `edge_index` or a `gcn_operator`."""
        operator = self._operator(x, edge_index, edge_weight)
        if not (self.training and self.dropout):
            return appnp(operator, x, self.K, self.alpha)
        check_signal("x", _batched(x), operator)
        matrix = operator.adjacency(torch.promote_types(x.dtype, torch.float32))
        y = start = x.index_select(-2, operator.order)
        for _ in range(self.K):  # a call for each step, since each has a mask of its own
            hopped = (
                spmm(matrix, y, draw_key(x.device), self.dropout)
                if self.dropout < 1
                else torch.zeros_like(y)
            )
            y = torch.lerp(operator.unit * hopped, start, self.alpha)
        return y.index_select(-2, inverse_order(operator.order))


class SGConv(_Propagation):
    """Computes S^K x W + b (Wu et al. 2019).

    S is the normalised adjacency matrix. It stands in for PyG's layer of this name.

    Args:
        in_channels: The columns of the input, or -1 to take them from the first call.
        out_channels: The columns of the result.
        K: The number of hops.
        cached: Ignored, since the graph is always remembered and always checked.
        add_self_loops: Gives a loop to each node that has none.
        bias: Whether to add b.
    """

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

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, K={self.K})"

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        """Maps features `[N, in_channels]` on a graph to `[N, out_channels]`."""
        operator = self._operator(x, edge_index, edge_weight)
        if self.in_channels <= self.out_channels:  # as it is for a lazy layer
            return self.lin(power(operator, x, self.K))
        y = power(operator, x @ self.lin.weight.T, self.K)
        return y if self.lin.bias is None else y + self.lin.bias


class TAGConv(_Propagation):
    """Adds up S^k x W_k for k = 0..K, and b, with no self-loops added (Du et al. 2017).

    S is the normalised adjacency matrix. It stands in for PyG's layer of this name.

    Args:
        in_channels: The columns of the input, or -1 to take them from the first call.
        out_channels: The columns of the result.
        K: The number of hops.
        bias: Whether to add b.
        normalize: False takes the weights of the edges as they are.
    """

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
        """Draws the weights anew."""
        super().reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, K={self.K})"

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        """Maps features `[N, in_channels]` on a graph to `[N, out_channels]`."""
        operator = self._operator(x, edge_index, edge_weight)
        return _sum_terms(operator, x, self.lins, self.bias)


class ChebConv(nn.Module):
    """Adds up T_k(2 L / lambda_max - I) x W_k for k < K, and b (Defferrard et al. 2016).

    T_k is a Chebyshev polynomial, and L the Laplacian. It stands in for PyG's layer of this name.

    Args:
        in_channels: The columns of the input, or -1 to take them from the first call.
        out_channels: The columns of the result.
        K: The number of terms.
        normalization: Of the Laplacian: "sym", "rw" or None.
        bias: Whether to add b.
    """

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
            _linear(in_channels, out_channels, lazy=_LazyGlorot)
            for _ in range(whole_number("K", K, 1))
        )
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights anew."""
        for parameter in self.parameters():
            if not nn.parameter.is_lazy(parameter):
                (nn.init.xavier_uniform_ if parameter.ndim == 2 else nn.init.zeros_)(parameter)

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, K={len(self.lins)}"
        return f"{type(self).__name__}({sizes}, normalization={self.normalization})"

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        lambda_max: Tensor | float | None = None,
    ) -> Tensor:
        """Maps features `[N, in_channels]` on a graph to `[N, out_channels]`."""
        if _is_laplacian(edge_index) and not self._is_own(edge_index):
            raise ValueError(
                "ChebConv takes a Laplacian only as dfnets.laplacian(edge_index, self_loops=False) "
                "gives it, with normalization='sym'; pass that, or the edges."
            )
        if isinstance(lambda_max, (int, float)):
            lambda_max = torch.tensor(lambda_max, dtype=torch.float64)
        inputs = edge_index, edge_weight, lambda_max, None if lambda_max is None else batch
        settings = {"normalization": self.normalization}
        operator = cached_operator(
            self, traceable_chebyshev_operator, _checked(x), *inputs, **settings
        )
        return _sum_terms(operator, x, self.lins, self.bias, chebyshev=True)

    def _is_own(self, laplacian: GraphOperator) -> bool:
        if (self.normalization, laplacian.symmetric, laplacian.lambda_max) != ("sym", True, 2):
            return False
        return not can_read_values() or not _has_diagonal(laplacian)


class _LazyGlorot(nn.LazyLinear):
    def reset_parameters(self) -> None:
        if self.in_features and not self.has_uninitialized_params():
            nn.init.xavier_uniform_(self.weight)


@once_for_each_operator
def _has_diagonal(operator: GraphOperator) -> bool:
    matrix = operator.adjacency()
    return bool(matrix.values[matrix.entry_rows() == matrix.columns].any())


def _is_laplacian(graph: Any) -> bool:
    return isinstance(graph, GraphOperator) and not (graph.is_as_given or graph.lambda_max is None)


def _checked(x: Any) -> Tensor:
    if not isinstance(x, Tensor) or x.ndim < 2:
        raise ValueError("x must be a tensor of shape [..., N, C].")
    return x


def _batched(x: Tensor) -> Tensor:
    return x.flatten(0, -3) if x.ndim > 3 else x


def _linear(
    in_channels: int, out_channels: int, bias: bool = False, lazy: type = nn.LazyLinear
) -> nn.Linear:
    """With -1, the first call sets `in_channels`."""
    out_channels = whole_number("out_channels", out_channels, 1)
    if in_channels == -1:
        return lazy(out_channels, bias=bias)
    return nn.Linear(whole_number("in_channels", in_channels, 1), out_channels, bias=bias)


def _sum_terms(
    operator: GraphOperator,
    x: Tensor,
    linears: nn.ModuleList,
    bias: Tensor | None,
    chebyshev: bool = False,
) -> Tensor:
    first, *others = (linear(_batched(x)) for linear in linears)
    terms = [first if bias is None else first + bias.to(first.dtype), *others]
    return sum_over_hops(operator, terms, chebyshev=chebyshev).reshape(
        *x.shape[:-1], first.shape[-1]
    )
