import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import distributed, nn
from torch.profiler import profile

import dfnets
from dfnets import sparsify
from dfnets.ops import densify, is_sparsified
from dfnets.ops._sparsify import restore
from tests.support import assert_close, random_edges, random_laplacian, value_and_gradients

ROWS, COLUMNS = 30, 20


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric")


def features(dtype=torch.float32, filled=0.1, shape=(ROWS, COLUMNS)):
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(shape, generator=generator, dtype=dtype)
    return values.where(torch.rand(shape, generator=generator) < filled, 0)


def runs_sparse(x):
    weight = torch.ones(x.shape[1], 2, dtype=x.dtype).to(x.device).requires_grad_()
    return not type((x @ weight).grad_fn).__name__.startswith("Mm")


def assert_holds(x, expected):
    """Both its values and its products are those of `expected`."""
    torch.testing.assert_close(x @ torch.eye(x.shape[1], dtype=x.dtype), expected)
    torch.testing.assert_close(x + 0, expected)


PRODUCTS = {
    "linear": lambda x, w, b: F.linear(x, w.T, b),
    "keywords": lambda x, w, b: F.linear(input=x, weight=w.T.contiguous(), bias=b),
    "at": lambda x, w, b: x @ w + b,
    "matmul": lambda x, w, b: torch.matmul(x, w) + x.matmul(w),
    "mm": lambda x, w, b: torch.mm(x, w) + x.mm(w),
    "addmm": lambda x, w, b: torch.addmm(b, x, w) + b.expand(ROWS, -1).addmm(x, w),
    "scaled": lambda x, w, b: torch.addmm(b[None], x, w, beta=0.5, alpha=2),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_match_and_make_nothing_dense(name, dtype, monkeypatch):
    x = F.dropout(sparsify(features(dtype)), 0.3)
    inputs = [torch.randn(COLUMNS, 5, dtype=dtype), torch.randn(5, dtype=dtype)]
    with monkeypatch.context() as patch:
        patch.delattr(dfnets.SparseFeatures, "to_dense")
        actual = value_and_gradients(lambda *given: PRODUCTS[name](x, *given), inputs)
    expected = value_and_gradients(lambda *given: PRODUCTS[name](densify(x), *given), inputs)
    torch.testing.assert_close(actual, expected)


def test_a_training_step_allocates_nothing_of_the_dense_size(pyg):
    x = sparsify(features(filled=0.01, shape=(500, 400)))
    for layer in nn.Linear(400, 4), nn.LazyLinear(4), pyg.nn.Linear(-1, 4):
        with profile(profile_memory=True) as seen:
            nn.Sequential(nn.Dropout(), layer)(x.to("cpu").detach()).sum().backward()
        assert 0 < max(event.cpu_memory_usage for event in seen.events()) < x.nbytes / 8


OPERATIONS = """
x + 1; 2 - x; x * x; 1 / x; -x; x ** 2; x.abs(); x.exp(); x.signbit(); x > 0; x == x; x.relu()
x.sum(); x.sum(0); x.mean(1, keepdim=True); x.max(1); x.argmax(); x.std(); x.norm(); x.cumsum(0)
x.sort(1); x.topk(2); x.unique(); x.nonzero(); x.count_nonzero(); x.any(); x.softmax(1)
x[3]; x[2:9, ::2]; x[[1, 5]]; x[x > 0]; x[None]; x[..., 1]; x[3, 4].item(); list(x); len(x)
x.index_select(0, index); x.gather(0, index[:, None]); w[(x > 0).long()]; F.embedding(index, x)
x.T; x.t(); x.mT; x.view(-1); x.reshape(20, 30); x.flatten(); x.expand(2, -1, -1); x.repeat(2, 1)
x.split(7); x.chunk(2, 1); x.unbind(); x.diagonal(); x.flip(0); x.view(torch.int32); x.T.clone()
torch.cat([x, x], 1); torch.stack([x, x]); torch.where(x > 0, x, 1); torch.zeros_like(x)
x.new_ones(2); x.new([1, 2]); x.new_tensor([1]); torch.as_tensor(x); torch.asarray(x, copy=True)
x.half(); x.long(); x.bool(); x.double(); x.float(); x.clone(); x.detach(); x.contiguous(); x.cpu()
x.data; x.type(torch.float64); x.type_as(index); w.to(x); x.to("meta").shape; x.to_dense()
x.to_sparse(); x.to_sparse().values(); x.numpy(); np.asarray(x); x.tolist(); x[3].tolist()
x.shape; x.stride(); x.nbytes; x.is_contiguous(); x.is_sparse; x.is_shared()
x.untyped_storage().nbytes(); float(x[0, 0])
torch.equal(x, x); torch.allclose(x, x); torch.Tensor(x)
x @ w[:, 0]; x @ w[None]; x.T @ x; x @ x.T; w.T @ x.T; F.linear(x, x); F.linear(w.T, x)
F.linear(x, w[:, 0]); torch.mm(x, w, out=torch.empty(0)); torch.einsum("nc,cf->nf", x, w)
torch.eye(30).to_sparse() @ x; torch.addmm(x[:, :5], x, w); torch.addmm(x, x, w @ w.T)
torch.addmm(w[0] / 0, x, w, beta=0); torch.addmm(w[0, 0], x, w); torch.mm(input=x, mat2=w)
x @ w[:, :0]; F.normalize(x); F.layer_norm(x, [20]); F.batch_norm(x, None, None, training=True)
torch.cdist(x, x); torch.linalg.svdvals(x); F.mse_loss(x, x + 1); F.pad(x, (1, 1)); copy.copy(x)
torch.zeros(30, 20).copy_(x); torch.zeros(30, 20).index_add_(0, torch.arange(30), x)
"""


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("has_signed_zeros", [False, True])
def test_other_operations_give_what_the_dense_tensor_gives(mode, has_signed_zeros):
    dense = -features() if has_signed_zeros else features()
    names = globals() | {"w": torch.randn(COLUMNS, 5), "index": torch.tensor([4, 0, 4])}
    for code in OPERATIONS.strip().replace("\n", "; ").split("; "):
        for x in sparsify(dense), mode()(sparsify)(dense):
            with mode():
                actual, expected = (eval(code, names | {"x": given}) for given in (x, dense))
                torch.testing.assert_close(actual, expected, msg=code)
                assert_holds(x, dense)
                assert x.forms.sparse() is not None, code
    assert (repr(x), f"{x}") == (repr(dense), f"{dense}")


@pytest.mark.parametrize(
    "code", ["x @ w.T", "x @ w.double()", "x @ w.long()", "F.linear(x, w.T, w)", "F.dropout(x, 2)"]
)
def test_mistakes_get_torchs_errors(code):
    errors = []
    for x in features(), sparsify(features()):
        with pytest.raises((RuntimeError, ValueError)) as caught:
            eval(code, {"F": F, "x": x, "w": torch.ones(COLUMNS, 5)})
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


EDITS = """
x += 1; x.mul_(2); x.zero_(); x[3] = 1; x[x > 0] = 0; x[2:5].add_(1); x.T[0].fill_(2); x[0][1] = 3
x.detach().add_(1); x.data.add_(1); x.data[0] = 3; x.numpy()[0] = 5; x[1].numpy()[:] = 5
np.asarray(x)[0] = 1; torch.from_dlpack(x).add_(1); x.copy_(x.flip(0)); x.split(4)[1].add_(1)
torch.add(x, 1, out=x); F.relu(x, inplace=True); nn.init.ones_(x); torch._foreach_add_([x], 1)
x.t_(); x.unsqueeze_(0); x.resize_(10, 20); x.set_(torch.ones(3, 2)); torch.empty(0).set_(x).add_(1)
x.data = torch.ones(4, 2); x.data = x.double(); x.apply_(abs); x.map_(x + 1, max)
x.share_memory_().add_(1); copy.copy(x).add_(1); x.contiguous().add_(1); x.view(-1)[:3].zero_()
F.dropout(x, inplace=True); torch.dropout_(x, 0.5, True); x.unsafe_split(4)[0].add_(1)
x.add_(torch.ones(1).as_subclass(Foreign)); x.view(torch.int32).add_(1); x.to_dense().add_(1)
to_dlpack(x); to_dlpack(x[1]); x.data_ptr(); torch.zeros(1).data = x; torch.zeros(1).data = x[0]
x.untyped_storage().fill_(0); x.untyped_storage()[0] = 1; x.untyped_storage().share_memory_()
(x + 1).map_(x, max); x.untyped_storage().tolist(); x.untyped_storage().clone()
x.storage().fill_(0); x.as_subclass(torch.Tensor).add_(1); torch.Tensor(x).add_(1)
"""


class Foreign(torch.Tensor):
    pass


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("code", EDITS.strip().replace("\n", "; ").split("; "))
def test_edits_and_raw_memory_are_refused(code, mode):
    with mode():
        x = sparsify(features())
        with pytest.raises((RuntimeError, ValueError), match=r"read-only|data pointer"):
            exec(code, globals() | {"x": x, "to_dlpack": torch.utils.dlpack.to_dlpack})
        assert_holds(x, features())


COPIES = {
    "clone": torch.Tensor.clone,
    "to": lambda x: x.to(copy=True),
    "densify": densify,
    "rows": lambda x: x[torch.arange(ROWS)],
    "view": lambda x: x[:].clone(),
    "numpy": lambda x: torch.from_numpy(x.numpy().copy()),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_is_ordinary_and_may_be_edited(name):
    x = sparsify(features())
    copied = COPIES[name](x)
    assert type(copied) is torch.Tensor
    assert_holds(copied.add_(1), features() + 1)
    assert_holds(x, features())


def test_nothing_that_is_made_from_it_can_change_it():
    x = sparsify(features())
    places = torch.arange(COLUMNS)[None]
    torch.sparse_coo_tensor(places, x[0], check_invariants=True)._values().add_(1)
    dfnets.feedback_filter(random_laplacian(ROWS), x, [0.5], [0.5], steps=1, overwrite_x=True)
    assert_holds(x, features())


def test_collectives_refuse_it(tmp_path):
    x = sparsify(features())
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        for call in distributed.all_reduce, lambda x: distributed.broadcast(x[:2], 0):
            with pytest.raises(RuntimeError, match="read-only"):
                call(x)
    finally:
        distributed.destroy_process_group()


def test_a_model_may_hold_it():
    model = nn.Embedding.from_pretrained(sparsify(features()))
    model.register_buffer("x", sparsify(features()))
    model.load_state_dict(torch.load(saved(model.state_dict())))
    with pytest.raises(RuntimeError, match="read-only"):
        model.load_state_dict(model.state_dict() | {"x": features() + 1})
    assert runs_sparse(model.share_memory().double().x)
    assert_holds(model.weight, features().double())
    assert_holds(model.bfloat16().weight, features().bfloat16())


def test_loader_workers_batch_it(pyg):
    rows = torch.utils.data.TensorDataset(sparsify(features()))
    [[batch]] = torch.utils.data.DataLoader(rows, ROWS, num_workers=1, timeout=120)
    assert_holds(batch, features())
    graphs = [pyg.data.Data(x=sparsify(features()))] * 2
    [batch] = pyg.loader.DataLoader(graphs, 2, num_workers=1, timeout=120)
    assert_holds(batch.x, features().repeat(2, 1))


def test_it_is_a_copy_of_the_original():
    for original in features(), -features(), features().to_sparse():
        x, expected = sparsify(original), original.to_dense().clone()
        (original.values() if original.is_sparse else original).add_(1)
        assert_holds(x, expected)


DROPOUTS = {
    "functional": lambda x, p, training: F.dropout(x, p, training),
    "module": lambda x, p, training: nn.Dropout(p).train(training)(x),
    "torch": lambda x, p, training: torch.dropout(x, p, train=training),
}


@pytest.mark.parametrize("name", DROPOUTS)
@pytest.mark.parametrize(("p", "training"), [(0, True), (0.3, True), (1, True), (0.3, False)])
def test_a_dropped_tensor_has_one_mask(name, p, training):
    dense = features(shape=(200, 100))
    x = sparsify(dense)
    dropped = DROPOUTS[name](x, p, training)
    p *= training
    assert runs_sparse(dropped)
    assert (dropped is x) == (p == 0)
    values = dropped @ torch.eye(100)
    kept = values != 0
    assert kept.sum() / dense.count_nonzero() == pytest.approx(1 - p, abs=0.05)
    torch.testing.assert_close(values[kept] * (1 - p), dense[kept])
    for same in dropped.double().float(), pickle.loads(pickle.dumps(dropped)), dropped:
        assert_holds(same, values)
    assert_holds(x, dense)
    again = F.dropout(dropped, 0.5) @ torch.eye(100)
    torch.testing.assert_close(again, 2 * values * (again != 0))


def test_copies_stay_sparse(pyg):
    x = sparsify(features())
    data = pyg.data.Data(x=x, edge_index=random_edges(ROWS, 50))
    copies = x.double(), x.detach(), x.contiguous(), copy.copy(x), copy.deepcopy(data).x
    assert all(runs_sparse(twin) for twin in (*copies, data.to("cpu").x, sparsify(x)))


def test_copies_keep_parameters():
    x = sparsify(features())
    frozen = nn.Embedding.from_pretrained(x)
    for twin in copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen)):
        assert isinstance(twin.weight, nn.Parameter)
        assert_holds(twin.weight, features())


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("dense", [features(), -features(torch.float64)])
@pytest.mark.parametrize("zipped", [True, False])
def test_it_is_stored_and_opened_without_running_code(pyg, dense, zipped):
    x = torch.load(saved(sparsify(dense), _use_new_zipfile_serialization=zipped), weights_only=True)
    assert runs_sparse(x)
    assert torch.equal(1 / x, 1 / dense)
    data = torch.load(saved(pyg.data.Data(x=x)), weights_only=False)
    assert runs_sparse(data.x)
    assert torch.load(saved(x), map_location="meta").shape == dense.shape
    assert_holds(torch.load(saved(x[:3])), dense[:3])


def test_stored_versions():
    x = torch.load(Path(__file__).parents[1] / "samples/sparsified-1.pt", weights_only=True)
    assert x.tolist() == [[0, 2, 0], [0, 0, -1]]
    with pytest.raises(ValueError, match="upgrade"):
        restore(2, (1, 1), torch.ones(1, 1))
    with pytest.raises(RuntimeError, match="size"):
        restore(1, (2, 2), torch.ones(1), torch.tensor([[0], [2]])) @ torch.ones(2, 1)


def test_what_cannot_gain_stays_dense():
    holed = features().index_fill(0, torch.tensor(0), torch.nan)
    given = [features().requires_grad_(), features()[None], features()[0], features().long(), holed]
    for x in [*given, features().half(), features(filled=0.9), torch.zeros(0, 3)]:
        assert sparsify(x) is x
        if not x.requires_grad:
            assert type(sparsify(x.to_sparse())) is torch.Tensor
            torch.testing.assert_close(sparsify(x.to_sparse()), x, equal_nan=True)
    assert not runs_sparse(sparsify(features(filled=0.4)))
    assert runs_sparse(F.dropout(sparsify(features(filled=0.4))))
    assert_holds(sparsify(torch.zeros(3, 2)), torch.zeros(3, 2))
    with pytest.raises(TypeError, match="as_tensor"):
        sparsify([[1.0]])


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_sparse_matrices_are_taken():
    dense = features()
    half = (dense / 2).to_sparse()
    places, values = half.indices().repeat(1, 2), half.values().repeat(2)
    repeated = scipy.sparse.coo_array((values.numpy(), places.numpy()), dense.shape)
    for given in dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse(1), repeated:
        assert runs_sparse(sparsify(given))
        assert_holds(sparsify(given), dense)


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x)
        return x @ weight

    @staticmethod
    def backward(ctx, upstream):
        return None, ctx.saved_tensors[0].T @ upstream


def masked(x, weight):
    x = x.clone()
    x[torch.arange(ROWS) % 3 == 0] = weight[:, 0]
    x[1].mul_(weight[:, 1])
    return x @ weight


def of_features(x, weight):
    x = x.detach().requires_grad_()
    return torch.autograd.grad((x @ weight).square().sum(), x, create_graph=True)[0]


def with_autocast(x, weight):
    with torch.autocast("cpu"):
        result = F.linear(x, weight.T.bfloat16(), weight[0])
    assert result.dtype == torch.bfloat16
    return result


def model(x, weight):
    return F.linear(F.dropout(x, 0.5, False), weight.T).relu() + x[:, :5]


class Model(nn.Module):
    def forward(self, x, weight):
        return model(x, weight)


USES = {
    "function": Product.apply,
    "masked": masked,
    "gradient of x": of_features,
    "second order": lambda x, w: torch.autograd.grad((x @ w).sin().sum(), w, create_graph=True)[0],
    "autocast": with_autocast,
    "grad": lambda x, w: torch.func.grad(lambda w: model(x, w).square().sum())(w),
    "grad of x": lambda x, w: torch.func.grad(lambda x: model(x, w).square().sum())(x),
    "vmap": lambda x, w: torch.func.vmap(model, (None, 0))(x, torch.stack([w, -w])),
    "vmap of x": lambda x, w: torch.func.vmap(lambda row: row @ w)(x),
    "jvp": lambda x, w: torch.func.jvp(lambda w: model(x, w), (w,), (w,))[1],
    "checkpoint": lambda x, w: torch.utils.checkpoint.checkpoint(model, x, w, use_reentrant=False),
    "parameter": lambda x, w: copy.deepcopy(nn.Parameter(x)) @ w,
    "exported": lambda x, w: torch.export.export(Model(), (x, w)).module()(x, w),
    "compiled view": lambda x, w: torch.compile(model, backend="aot_eager")(x[:9], w),
    "compiled": lambda x, w: torch.compile(model, backend="aot_eager", fullgraph=True)(x, w),
}


@pytest.mark.parametrize("name", USES)
def test_it_works_with_the_rest_of_torch(name):
    x, weight = sparsify(features()), torch.randn(COLUMNS, 5)
    found = [
        value_and_gradients(lambda w, given=given: USES[name](given, w), [weight])
        for given in (x, features())
    ]
    for actual, expected in zip(*found, strict=True):
        assert_close(actual, expected, 2e-2 if name == "autocast" else None)
    assert runs_sparse(x)


def test_compiled_code_sees_each_mask_and_cannot_edit():
    doubled = torch.compile(lambda x: x * 2 @ torch.eye(COLUMNS), backend="aot_eager")
    for _ in range(2):
        x = F.dropout(sparsify(features()))
        torch.testing.assert_close(doubled(x), 2 * (x @ torch.eye(COLUMNS)))
    x = sparsify(features())
    for edit in lambda x: x.mul_(2), lambda x: x[1].zero_():
        with pytest.raises(RuntimeError, match="read-only"):
            torch.compile(edit, backend="aot_eager")(x)
    assert is_sparsified(torch.compile(lambda x: x[1:3], backend="aot_eager")(x))
    assert_holds(x, features())


def test_pyg_batches_and_layers(pyg):
    edges, dense = random_edges(ROWS, 80), features()
    data = pyg.data.Data(x=sparsify(dense), edge_index=edges)
    [batch] = pyg.loader.DataLoader([data, data], batch_size=2)
    assert torch.equal(batch.x, dense.repeat(2, 1))
    assert torch.equal(data.subgraph(torch.tensor([2, 5])).x, dense[[2, 5]])
    for kind in pyg.nn.GCNConv, pyg.nn.SAGEConv, pyg.nn.GATConv:
        layer = kind(-1, 4)
        for graph in edges, pyg.EdgeIndex(edges):
            assert_close(layer(data.x, graph), layer(dense, graph))


@pytest.mark.parametrize(
    "build",
    [
        lambda: dfnets.nn.SGConv(COLUMNS, 4, 2),
        lambda: dfnets.nn.SGConv(COLUMNS, 40, 2),
        lambda: dfnets.nn.SGConv(-1, 4, 2),
        lambda: dfnets.nn.TAGConv(COLUMNS, 4),
        lambda: dfnets.nn.ChebConv(COLUMNS, 4, 3),
        lambda: dfnets.nn.APPNP(3, 0.1),
        lambda: dfnets.nn.FeedbackConv(COLUMNS, 4),
        lambda: dfnets.nn.DFNet(COLUMNS, [8], 4),
    ],
)
def test_own_layers_run_their_kernels(build):
    layer, edges, x = build().eval(), random_edges(ROWS, 80), F.dropout(sparsify(features()))
    with dfnets.ops.use_backend("native"):
        assert_close(layer(x, edges), layer(densify(x), edges))
        assert layer.train()(x, edges).isfinite().all()


def test_filters_run_their_kernels():
    operator, x = random_laplacian(ROWS), sparsify(features())
    designed = dfnets.Filter([0.5], [0.5])

    def filtered(signal):
        options = {"steps": 3, "state": signal, "backend": "native"}
        raw = dfnets.feedback_filter(operator, signal, [0.9], [0.1], **options)
        return raw, designed.apply(operator, signal, backend="native")

    torch.testing.assert_close(filtered(x), filtered(features()))
    assert is_sparsified(x)
    assert type(densify(x)) is torch.Tensor


def test_arrays_take_it():
    from dfnets.data import Arrays

    given = sparsify(features()), features()
    read = [Arrays(random_edges(ROWS, 80), x, np.arange(ROWS) % 2).read().features for x in given]
    assert not (read[0] != read[1]).sum()
