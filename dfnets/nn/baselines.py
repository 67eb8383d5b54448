"""The layers that the paper compares with, on the fused op and with sparse features.

Each is called as `layer(x, operator)`, with a `laplacian` of the default `lambda_max`. S is the
normalised adjacency, which is -L.
"""

from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import fraction, whole_number
from dfnets.filters import Filter, check_centring, first_order_filter
from dfnets.graph import GraphOperator, once_for_each_operator
from dfnets.nn._attention import GATConv
from dfnets.nn._conv import FeedbackConv
from dfnets.nn._features import as_blocks, is_narrow
from dfnets.nn._linear import BlockLinear, Init
from dfnets.nn._polynomials import sum_over_hops
from dfnets.ops import Backend, feedback_filter, matmul, select, use_backend

__all__ = [
    "GCNConv",
    "GATConv",
    "ChebyshevConv",
    "ARMA1Conv",
    "CayleyConv",
    "LabelPropagation",
    "LanczosConv",
]


class GCNConv(FeedbackConv):
    """Computes S x W + b for the normalised adjacency S (Kipf and Welling 2017).

    Args:
        in_channels: The columns of the input.
        out_channels: The columns of the result.
        init: As in `FeedbackConv`.
        backend: As in `feedback_filter`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        init: Init = "glorot",
        backend: Backend = "auto",
    ) -> None:
        hop = Filter([], [0.0, -1.0])
        super().__init__(
            in_channels,
            out_channels,
            filter=hop,
            steps=1,
            tie_weights=True,
            init=init,
            backend=backend,
        )


class _Terms(nn.Module):
    """A sum of terms f_k(L) x W_k and a bias.

    The products x W_k come first and `_combine` filters them, unless x is narrow. Then `_expand`
    gives each f_k(L) x.
    """

    takes_operator = selects_rows = True

    def __init__(
        self, in_channels: int, out_channels: int, terms: int, init: Init, backend: Backend
    ) -> None:
        super().__init__()
        self.out_channels, self.backend = whole_number("out_channels", out_channels, 1), backend
        self.linear = BlockLinear(
            in_channels, terms * out_channels, bias=False, init=init, backend=backend
        )
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Any, operator: GraphOperator, *, nodes: Tensor | None = None) -> Tensor:
        """Returns `[N, out_channels]`, or only the rows `nodes`."""
        check_centring(operator, 2.0, "monomial")
        blocks: list[Any] = as_blocks("x", x, self.linear.in_channels, self)
        with use_backend(self.backend):
            if is_narrow(blocks, self.out_channels):
                parts = [select(part, nodes) for part in self._expand(blocks[0], operator)]
                weight = torch.cat(self.linear.weight.split(self.out_channels, -1))
                return matmul(torch.cat(parts, -1), weight, self.bias)
            terms = list(self.linear(blocks).split(self.out_channels, -1))
            return select(self._combine(terms, operator), nodes) + self.bias

    def _combine(self, terms: list[Tensor], operator: GraphOperator) -> Tensor:
        raise NotImplementedError

    def _expand(self, x: Tensor, operator: GraphOperator) -> list[Tensor]:
        raise NotImplementedError

    def _hop(self, x: Tensor, operator: GraphOperator, factor: float = 1.0) -> Tensor:
        return feedback_filter(operator, x, [], [0.0, factor], steps=1)


class ChebyshevConv(_Terms):
    """Adds up T_k(L) x W_k for k = 0..order, and b (Defferrard et al. 2016).

    Args:
        in_channels: The columns of the input.
        out_channels: The columns of the result.
        order: The degree of the last Chebyshev polynomial T_k.
        init: As in `FeedbackConv`.
        backend: As in `feedback_filter`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        order: int = 2,
        init: Init = "glorot",
        backend: Backend = "auto",
    ) -> None:
        super().__init__(
            in_channels, out_channels, whole_number("order", order, 0) + 1, init, backend
        )

    def _combine(self, terms: list[Tensor], operator: GraphOperator) -> Tensor:
        return sum_over_hops(operator, terms, chebyshev=True)

    def _expand(self, x: Tensor, operator: GraphOperator) -> list[Tensor]:
        count = self.linear.out_channels // self.out_channels
        parts = [x, self._hop(x, operator)]
        while len(parts) < count:
            parts.append(self._hop(parts[-1], operator, 2.0) - parts[-2])
        return parts[:count]


class LanczosConv(_Terms):
    """Mixes short and long reaches as LanczosNet does (Liao et al. 2019).

    It adds up S^k x W_k for k = 0..order and V R^t V' x W_t for each t of `scales`, where V R V'
    approximates S after `rank` Lanczos steps from a fixed start.

    Args:
        in_channels: The columns of the input.
        out_channels: The columns of the result.
        order: The longest short reach.
        scales: The long reaches.
        rank: The Lanczos steps.
        init: As in `FeedbackConv`.
        backend: As in `feedback_filter`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        order: int = 2,
        scales: tuple[int, ...] = (10, 20),
        rank: int = 20,
        init: Init = "glorot",
        backend: Backend = "auto",
    ) -> None:
        count = whole_number("order", order, 0) + 1 + len(scales)
        super().__init__(in_channels, out_channels, count, init, backend)
        self.order, self.rank = order, whole_number("rank", rank, 1)
        self.scales = [whole_number("each of scales", scale, 1) for scale in scales]

    def _combine(self, terms: list[Tensor], operator: GraphOperator) -> Tensor:
        near = sum_over_hops(operator, terms[: self.order + 1], factor=-1.0)
        values, vectors = (part.to(near) for part in _ritz_pairs(operator, self.rank))
        far = zip(self.scales, terms[self.order + 1 :], strict=True)
        return sum(((vectors * values**scale) @ (vectors.T @ term) for scale, term in far), near)

    def _expand(self, x: Tensor, operator: GraphOperator) -> list[Tensor]:
        near = [x]
        for _ in range(self.order):
            near.append(self._hop(near[-1], operator, -1.0))
        values, vectors = (part.to(x) for part in _ritz_pairs(operator, self.rank))
        spectrum = vectors.T @ x
        return near + [vectors @ (values[:, None] ** scale * spectrum) for scale in self.scales]


@once_for_each_operator
def _ritz_pairs(operator: GraphOperator, rank: int) -> tuple[Tensor, Tensor]:
    start = torch.randn(operator.num_nodes, 1, generator=torch.Generator().manual_seed(0))
    basis = nn.functional.normalize(start.double().to(operator.device), dim=0)
    images = feedback_filter(operator, basis, [], [0, -1], steps=1)
    while basis.shape[1] < min(rank, operator.num_nodes):
        basis = torch.linalg.qr(torch.cat([basis, images[:, -1:]], 1)).Q
        images = feedback_filter(operator, basis, [], [0, -1], steps=1)
    values, rotation = torch.linalg.eigh(basis.T @ images)
    return values, basis @ rotation


class CayleyConv(_Terms):
    """Computes x W_0 + 2 Re(sum of C^k x W_k) + b, with complex W_k (Levie et al. 2017).

    C = (h D + i)^-1 (h D - i) for the uncentred Laplacian D and a learned zoom h. Each inverse
    takes `iterations` Jacobi steps.

    Args:
        in_channels: The columns of the input.
        out_channels: The columns of the result.
        order: The highest k.
        iterations: The Jacobi steps.
        init: As in `FeedbackConv`.
        backend: As in `feedback_filter`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        order: int = 2,
        iterations: int = 5,
        init: Init = "glorot",
        backend: Backend = "auto",
    ) -> None:
        super().__init__(
            in_channels, out_channels, 2 * whole_number("order", order, 1) + 1, init, backend
        )
        self.iterations = whole_number("iterations", iterations, 1)
        self.zoom = nn.Parameter(torch.tensor(1.0))

    def _combine(self, terms: list[Tensor], operator: GraphOperator) -> Tensor:
        given, precise = terms[0].dtype, torch.promote_types(terms[0].dtype, torch.float32)
        terms = [term.to(precise) for term in terms]
        total: Any = 0
        for real, imaginary in zip(terms[-2:0:-2], terms[:0:-2], strict=True):  # Horner's rule
            total = self._transform(total + torch.complex(real, imaginary), operator)
        return (terms[0] + 2 * total.real).to(given)

    def _expand(self, x: Tensor, operator: GraphOperator) -> list[Tensor]:
        parts, power = [x], x.to(torch.promote_types(x.dtype, torch.float32)) + 0j
        while len(parts) < self.linear.out_channels // self.out_channels:
            power = self._transform(power, operator)
            parts += [2 * power.real.to(x.dtype), -2 * power.imag.to(x.dtype)]
        return parts

    def _transform(self, z: Tensor, operator: GraphOperator) -> Tensor:
        """C z, which is z - 2i (h + i + h L)^-1 z."""
        zoom = self.zoom.to(z.real.dtype)
        inverse = 1 / torch.complex(zoom, torch.ones_like(zoom))
        solved = start = z * inverse
        for _ in range(self.iterations):
            hopped = self._hop(torch.view_as_real(solved).flatten(-2), operator)
            solved = start - zoom * inverse * torch.view_as_complex(hopped.unflatten(-1, (-1, 2)))
        return z - 2j * solved


class ARMA1Conv(nn.Module):
    """Averages parallel stacks of h <- S h W + x V + b, from h = x (Bianchi et al. 2019).

    Args:
        in_channels: The columns of the input.
        out_channels: The columns of the result.
        stacks: The number of stacks.
        iterations: The steps of each, with ReLU between them.
        init: As in `FeedbackConv`.
        backend: As in `feedback_filter`.
    """

    takes_operator = selects_rows = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        stacks: int = 2,
        iterations: int = 1,
        init: Init = "glorot",
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.out_channels = out_channels
        options: dict[str, Any] = {"filter": Filter([1.0], [1.0]), "steps": 1, "init": init}
        options |= {"source_channels": in_channels, "backend": backend}
        widths = [in_channels] + [out_channels] * (whole_number("iterations", iterations, 1) - 1)
        self.stacks = nn.ModuleList(
            nn.ModuleList(FeedbackConv(width, out_channels, **options) for width in widths)
            for _ in range(whole_number("stacks", stacks, 1))
        )

    def forward(self, x: Any, operator: GraphOperator, *, nodes: Tensor | None = None) -> Tensor:
        """Returns `[N, out_channels]`, or only the rows `nodes`."""
        results = []
        for stack in self.stacks:
            first, *rest = stack.children()
            hidden = first(x, operator, nodes=None if rest else nodes)
            for conv in rest:
                kept = nodes if conv is rest[-1] else None
                hidden = conv(hidden.relu(), operator, source=x, nodes=kept)
            results.append(hidden)
        return torch.stack(results).mean(0)


class LabelPropagation(nn.Module):
    """Spreads the one-hot training labels by the first-order filter (Zhou et al. 2004).

    It ignores the features. Its one parameter scales the logits and changes no prediction.

    Args:
        out_channels: The number of classes.
        contraction: As in `first_order_filter`.
        steps: Of the recursion.
        backend: As in `feedback_filter`.
    """

    takes_operator = True

    def __init__(
        self,
        out_channels: int,
        *,
        contraction: float = 0.9,
        steps: int = 50,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.out_channels, self.backend = whole_number("out_channels", out_channels, 1), backend
        self.filter = first_order_filter(fraction("contraction", contraction))
        self.steps = whole_number("steps", steps, 1)
        self.log_scale = nn.Parameter(torch.tensor(1.0))
        self._known = torch.empty(2, 0, dtype=torch.long)

    def remember(self, nodes: Tensor, labels: Tensor) -> None:
        """Sets the labels to spread. They are part of the `state_dict`."""
        self._known = torch.stack([nodes, labels])

    def get_extra_state(self) -> Tensor:
        return self._known

    def set_extra_state(self, state: Tensor) -> None:
        self._known = state

    def forward(self, x: Any, operator: GraphOperator, *, nodes: Tensor | None = None) -> Tensor:
        """Returns logits `[N, out_channels]`, or only the rows `nodes`."""
        seeds = self.log_scale.new_zeros(operator.num_nodes, self.out_channels)
        seeds.index_put_(tuple(self._known.to(seeds.device)), seeds.new_ones(()))
        scores = self.filter.run(operator, seeds, self.steps, backend=self.backend)
        shares = nn.functional.normalize(select(scores, nodes), p=1, eps=1e-30)
        return shares * self.log_scale.exp()
