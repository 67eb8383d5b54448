"""`torch.func` and forward mode, alone and where a compiler or a tracer could hide them."""

import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import dfnets
from dfnets import filters
from dfnets.graph import Adjacency
from dfnets.ops import activate, matmul, spmm
from tests.support import PHI, PSI, assert_close, random_edges

NODES = 12
EDGES = random_edges(NODES, 30)


def in_dual_level(function):
    def tangent(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent

    return tangent


def jvp(function):
    return lambda x: func.jvp(function, (x,), (x.cos(),))[1]


def grad(function):
    return func.grad(lambda x: function(x).square().sum())


def vmap(function):
    return lambda x: func.vmap(function)(torch.stack([x, x.cos()]))


def filtering(operator):
    return lambda x: dfnets.feedback_filter(operator, x, PSI[:2], PHI[:2], steps=2)


def convolving(graph):
    layer = dfnets.nn.FeedbackConv(3, 2, steps=2)
    return lambda x: layer(x, graph)


def other_ops():
    matrix = Adjacency.from_edges(*EDGES, (NODES, NODES))
    weight, bias = torch.randn(3, 2), torch.randn(2)
    return lambda x: matmul(activate(spmm(matrix, x), "gelu"), weight, bias)


FUNCTIONS = {
    "filter": lambda: filtering(dfnets.laplacian(EDGES, num_nodes=NODES)),
    "layer": lambda: convolving(dfnets.laplacian(EDGES, num_nodes=NODES)),
    "layer on edges": lambda: convolving(EDGES),
    "other ops": other_ops,
}


@pytest.mark.parametrize("transform", [jvp, func.jacfwd, grad, vmap, in_dual_level])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiling_hides_no_transform(name, transform):
    torch.compiler.reset()
    transformed, x = transform(FUNCTIONS[name]()), torch.randn(NODES, 3)
    expected = transformed(x)
    assert expected.any()
    assert_close(torch.compile(transformed, backend="aot_eager")(x), expected, 1e-4)


@pytest.mark.parametrize("transform", [jvp, in_dual_level])
def test_an_exported_kernel_refuses_forward_mode(transform):
    layer, x = dfnets.nn.FeedbackConv(3, 2).requires_grad_(False), torch.randn(NODES, 3)
    program = torch.export.export(layer, (x, EDGES)).module()
    with pytest.raises(RuntimeError, match="plain_torch"):
        transform(lambda x: program(x, EDGES))(x)
    with dfnets.ops.plain_torch():
        program = torch.export.export(layer, (x, EDGES)).module()
    assert_close(transform(lambda x: program(x, EDGES))(x), jvp(lambda x: layer(x, EDGES))(x))


WEIGHTS = torch.linspace(0.5, 2, EDGES.shape[1])
BUILDERS = {
    "plain": lambda: dfnets.laplacian(EDGES, num_nodes=NODES),
    "made within": lambda: dfnets.laplacian(EDGES.flip(0), num_nodes=NODES, lambda_max="estimate"),
    "weighted": lambda: dfnets.laplacian(EDGES, WEIGHTS, num_nodes=NODES, directed=True),
    "combinatorial": lambda: dfnets.laplacian(EDGES, WEIGHTS, num_nodes=NODES, normalization=None),
    "lists": lambda: dfnets.laplacian(EDGES_AS_LISTS, num_nodes=NODES),
    "scipy": lambda: dfnets.GraphOperator.from_matrix(BUILDERS["plain"]().to_scipy()),
    "gcn": lambda: dfnets.gcn_operator(EDGES, WEIGHTS, num_nodes=NODES),
}
EDGES_AS_LISTS = EDGES.tolist()


@pytest.mark.parametrize("transform", [jvp, grad, vmap])
@pytest.mark.parametrize("name", BUILDERS)
def test_a_constant_graph_is_built_within_a_transform(name, transform):
    build, x = BUILDERS[name], torch.randn(NODES, 3)
    assert_close(transform(lambda x: filtering(build())(x))(x), transform(filtering(build()))(x))


def test_an_operator_outlives_the_transform_that_built_it():
    made, x = [], torch.randn(NODES, 3)
    grad(lambda x: made.append(BUILDERS["plain"]()) or x)(x)
    assert_close(filtering(made[0])(x), filtering(BUILDERS["plain"]())(x))


@pytest.mark.parametrize("transform", [jvp, grad])
def test_transforms_reach_the_weights_of_the_edges(transform):
    x = torch.randn(NODES, 3)
    layer = dfnets.nn.FeedbackConv(3, 2, steps=2)
    built = transform(lambda w: layer(x, dfnets.laplacian(EDGES, w, num_nodes=NODES)))(WEIGHTS)
    assert built.any()
    assert_close(built, transform(lambda w: layer(x, EDGES, w))(WEIGHTS))


@pytest.mark.parametrize("transform", [jvp, in_dual_level, grad])
@pytest.mark.parametrize("start", ["cold", "warm", "zero"])
def test_the_solver_has_the_derivatives_of_the_limit(transform, start):
    operator = BUILDERS["plain"]()
    x = torch.randn(NODES, 3, dtype=torch.float64) * (start != "zero")
    state = filters.solve_filter(operator, x, [0.5], [1.0], tolerance=1e-12).signal
    options = {"tolerance": 1e-9, "state": state if start == "warm" else None}

    def solved(x):
        return 1 + filters.solve_filter(operator, x, F.sigmoid(x[0, :1] - first), [1], **options)[0]

    def unrolled(x):
        return 1 + dfnets.feedback_filter(operator, x, F.sigmoid(x[0, :1] - first), [1], steps=60)

    first = x[0, 0].item()
    assert_close(transform(solved)(x), transform(unrolled)(x), 1e-7)


class NoGradient(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, upstream: None)


def filter_and_multiply(weight):
    operator = dfnets.laplacian(EDGES, num_nodes=NODES)
    return lambda x: matmul(dfnets.feedback_filter(operator, x, PSI, PHI, steps=2), weight)


def test_a_gradient_of_zeros_without_memory_and_no_gradient_at_all():
    x, weight = leaves = torch.randn(NODES, 3).requires_grad_(), torch.randn(3, 2).requires_grad_()
    run = filter_and_multiply(weight)
    assert not any(map(torch.any, torch.autograd.grad(run(x).sgn().sum(), leaves)))
    found = torch.autograd.grad(NoGradient.apply(run(x)).sum(), leaves, allow_unused=True)
    assert found == (None, None)


def test_vmap_of_a_backward_pass():
    x, upstreams = torch.randn(NODES, 3).requires_grad_(), torch.randn(4, NODES, 2)
    y = filter_and_multiply(torch.randn(3, 2))(x)

    def gradient(upstream):
        return torch.autograd.grad(y, x, upstream, retain_graph=True)[0]

    assert_close(torch.vmap(gradient)(upstreams), torch.stack([*map(gradient, upstreams)]))


def test_a_tracer_above_autograd_sees_the_kernels():
    x = torch.randn(NODES, 3)
    run = filter_and_multiply(torch.randn(3, 2))
    assert_close(make_fx(run, pre_dispatch=True)(x)(x.cos()), run(x.cos()))
