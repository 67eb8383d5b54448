"""Makes an op from a reference and its kernels, and hands tensors to the native modules."""

import copy
import inspect
import os
from collections import namedtuple
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dfnets._checks import one_of
from dfnets._dispatch import Route, in_forward_mode, plain_torch, route
from dfnets._native import csr_addresses, instruction_set, modules
from dfnets.graph import Adjacency

Gradients = Sequence[Tensor | None]
Needed = Any  # an `Op.named` of booleans, which say whose gradient backward must return
DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3}

# `custom_op` costs more per call and imports dynamo on first use.
library = torch.library.Library("dfnets", "DEF")
_TENSORS: dict[Any, str] = {Tensor: "Tensor", Tensor | None: "Tensor?"}
_SCHEMA_TYPES = _TENSORS | {int: "SymInt", float: "float", bool: "bool", str: "str"}
_MATRICES = Adjacency, Adjacency | None
_PARTS = len(Adjacency._fields)
_LAYER_DTYPES = torch.float32, torch.int64


class _Saving(NamedTuple):
    """Says what becomes of a call's tensors, by their positions among all that backward takes."""

    needed: Needed
    read: list[int]
    unread: list[int]


class Op:
    """A differentiable function that runs on kernels where it can, and otherwise on its reference.

    It is also registered as `torch.ops.dfnets.NAME`, for torch.compile and other tracers.

    Args:
        name: The op's name, here and in csrc.
        reference: Computes the result in plain torch, also for second derivatives. Its annotations
            give the schema, and its first argument is a tensor.
        forward: Takes the same arguments. Returns the result, and then what else backward needs.
        backward: Takes `needed`, the upstream gradient, the arguments, and what forward kept.
            `needed.x` says whether the argument `x` needs a gradient. Returns the gradients of the
            leading arguments, or any of them as `named`.
        fits: Says whether the kernels can take these arguments. Memory safety rests on it.
        allocate: Returns empty tensors like those of `forward`, if those are more than the result.
        keeps: How many tensors `forward` returns after the result.
        unread: Takes `needed`. Returns the names of the arguments whose values backward then does
            not read, so that they need not be saved.
        saves_result: Takes the arguments. Says whether the gradients stay the same with the result
            in the place of the first argument. It is then saved instead, as the next op saves it.
        on_gpu: The op has a CUDA kernel too. Others take only float32 tensors on the CPU.
        strided: The kernels follow strides. Others get contiguous tensors.

    Attributes:
        named: A named tuple with a field for each argument, which is None unless it is given.
    """

    def __init__(
        self,
        name: str,
        reference: Callable[..., Tensor],
        forward: Callable[..., tuple[Tensor, ...]],
        backward: Callable[..., Gradients] | None = None,
        *,
        fits: Callable[..., bool],
        allocate: Callable[..., tuple[Tensor, ...]] | None = None,
        keeps: int = 0,
        unread: Callable[[Needed], Collection[str]] = lambda _: (),
        saves_result: Callable[..., bool] | None = None,
        on_gpu: bool = False,
        strided: bool = False,
    ) -> None:
        self.name, self.reference, self.forward, self.backward = name, reference, forward, backward
        self._fits, self._allocate, self._keeps, self._unread = fits, allocate, keeps, unread
        self._saves_result, self._on_gpu, self._strided = saves_result, on_gpu, strided
        parameters = inspect.signature(reference).parameters
        self._kinds = {key: parameter.annotation for key, parameter in parameters.items()}
        self._tensors = [at for at, kind in enumerate(self._kinds.values()) if kind in _TENSORS]
        self._is_matrix = [kind in _MATRICES for kind in self._kinds.values()]
        self.named: Any = namedtuple(name, parameters, defaults=[None] * len(parameters))  # type: ignore[misc]
        self._saving = cache(self._plan_saving)
        self._apply = self._as_function()
        self._register()

    def __call__(self, *arguments: Any) -> Tensor:
        way = route(*[arguments[at] for at in self._tensors], on_gpu=self._on_gpu)
        if way == "reference" or not self.fits(*arguments):
            return self.reference(*arguments)
        return self.run(way, *arguments)

    def fits(self, *arguments: Any) -> bool:
        if self._on_gpu:
            return self._fits(*arguments)
        for at in self._tensors:
            tensor = arguments[at]
            if tensor is None:
                continue
            if not (tensor.dtype in _LAYER_DTYPES and tensor.is_cpu and tensor.numel()):
                return False
        return arguments[0].dtype == torch.float32 and self._fits(*arguments)

    def run(self, way: Route, *given: Any) -> Tensor:
        """Runs the kernels, on arguments that are known to fit."""
        if way == "registered":
            found = self._registered(*self._flatten(given))
            return found[0] if self._keeps else found
        arguments, learns = list(given), False
        for at in self._tensors:
            tensor = arguments[at]
            if tensor is not None:
                learns = learns or tensor.requires_grad
                if not self._strided:
                    arguments[at] = tensor.contiguous()
        if learns and torch.is_grad_enabled():
            return self._apply(*arguments)
        return self.forward(*arguments)[0]

    def with_kernels(
        self, forward: Callable[..., tuple[Tensor, ...]], backward: Callable[..., Gradients]
    ) -> "Op":
        """Returns a twin whose direct calls run these. Tracers still get the registered op."""
        twin = copy.copy(self)
        twin.forward, twin.backward = forward, backward
        twin._apply = twin._as_function()
        return twin

    def _contiguous(self, arguments: Sequence[Any]) -> Sequence[Any]:
        if self._strided:
            return arguments
        return [value.contiguous() if isinstance(value, Tensor) else value for value in arguments]

    def _as_function(self) -> Callable[..., Tensor]:
        def forward(ctx: Any, *arguments: Any) -> Tensor:
            result, *kept = self.forward(*arguments)
            ctx.set_materialize_grads(False)
            self._save(ctx, [*arguments, *kept], ctx.needs_input_grad, result)
            return result

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self._differentiate)}
        function: Any = type(self.name, (torch.autograd.Function,), methods)
        # This skips the search for transforms, which `route` has ruled out.
        return super(torch.autograd.Function, function).apply  # type: ignore[misc]

    def _plan_saving(self, needs: tuple[bool, ...]) -> _Saving:
        needed = self.named(*needs)
        names = self._unread(needed)
        unread = [at for at, name in enumerate(self._kinds) if name in names]
        kept = range(len(needs), len(needs) + self._keeps)
        return _Saving(needed, [at for at in (*self._tensors, *kept) if at not in unread], unread)

    def _save(self, ctx: Any, values: list[Any], needs: tuple[bool, ...], result: Tensor) -> None:
        """Gives autograd the signals, so that its hooks and checks see them, and keeps the rest."""
        if self._saves_result is not None and self._saves_result(*values):
            values[0] = result
        needed, read, unread = self._saving(needs)
        saved, shapes = {}, {}
        for at in read:
            if values[at] is not None and values[at].is_floating_point():
                saved[at], values[at] = values[at], None
        for at in unread:
            if values[at] is not None:
                shapes[at], values[at] = values[at].shape, None
        ctx.save_for_backward(*saved.values())
        ctx.call = needed, values, tuple(saved), shapes

    def _differentiate(self, ctx: Any, upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        needed, others, places, shapes = ctx.call
        if upstream is None:  # zeros in its place would let an optimiser decay unused weights
            return (None,) * len(needed)
        values, saved = others.copy(), ctx.saved_tensors
        for at, tensor in zip(places, saved, strict=True):
            values[at] = tensor if self._strided else tensor.contiguous()  # a hook may change it
        for at, shape in shapes.items():  # one value stands for each tensor that is not read
            strides = [0] * len(shape)
            values[at] = torch.empty_strided(
                shape, strides, dtype=upstream.dtype, device=upstream.device
            )
        count = len(needed)
        way = route(upstream, *saved, on_gpu=self._on_gpu)
        if way == "reference" or self.backward is None or torch.is_grad_enabled():
            return tuple(plain_gradients(self.reference, values[:count], needed, upstream))
        if way == "registered":
            flat = self._flatten(values[:count])
            each = iter(self._registered_backward(upstream, list(needed), values[count:], *flat))
            return tuple([next(each) if need else None for need in needed])
        found = self.backward(needed, upstream if self._strided else upstream.contiguous(), *values)
        return *found, *[None] * (count - len(found))

    def _register(self) -> None:
        declared = []
        for key, kind in self._kinds.items():
            parts = [f"Tensor? {key}_{field}" for field in Adjacency._fields]
            declared += parts if kind in _MATRICES else [f"{_SCHEMA_TYPES[kind]} {key}"]
        name, listed = self.name, ", ".join(declared)
        results = ", ".join(["Tensor"] * (1 + self._keeps))
        library.define(f"{name}({listed}) -> ({results})")
        library.define(
            f"{name}_backward(Tensor upstream, bool[] needed, Tensor[] kept, {listed}) -> Tensor[]"
        )
        for own, real, fake in (
            (name, self._checked_forward, self._fake_forward),
            (f"{name}_backward", self._checked_backward, self._fake_backward),
        ):
            library.impl(own, real, "CompositeExplicitAutograd")
            torch.library.register_fake(f"dfnets::{own}", fake, lib=library)
        torch.library.register_autograd(
            f"dfnets::{name}", self._flat_gradients, setup_context=self._flat_save, lib=library
        )
        self._registered = getattr(torch.ops.dfnets, name).default
        self._registered_backward = getattr(torch.ops.dfnets, f"{name}_backward").default

    def _flatten(self, arguments: Sequence[Any]) -> list[Any]:
        flat: list[Any] = []
        for value, is_matrix in zip(arguments, self._is_matrix, strict=True):
            flat += ([None] * _PARTS if value is None else list(value)) if is_matrix else [value]
        return flat

    def _unflatten(self, flat: Sequence[Any]) -> list[Any]:
        arguments, each = [], iter(flat)
        for is_matrix in self._is_matrix:
            parts = [next(each) for _ in range(_PARTS if is_matrix else 1)]
            arguments.append(Adjacency(*parts) if is_matrix and parts[0] is not None else parts[0])
        return arguments

    def _checked(self, flat: Sequence[Any]) -> Sequence[Any]:
        """Anyone can call a registered op, with any tensors."""
        if in_forward_mode():
            raise RuntimeError(
                f"this recorded program calls the kernel {self.name}, which has no forward-mode "
                "gradients; record it within dfnets.ops.plain_torch(), or call the model itself."
            )
        arguments = self._unflatten(flat)
        device = arguments[0].device
        matrices = [value for value in arguments if isinstance(value, Adjacency)]
        if not (all(_is_sound(matrix, device) for matrix in matrices) and self.fits(*arguments)):
            raise ValueError(f"an argument does not fit this call of the kernel {self.name}.")
        return self._contiguous(arguments)

    def _checked_forward(self, *flat: Any) -> Any:
        found = self.forward(*self._checked(flat))
        return found if self._keeps else found[0]

    def _fake_forward(self, *flat: Any) -> Any:
        arguments = self._unflatten(flat)
        if self._allocate is not None:
            found = self._allocate(*arguments)
            return found if self._keeps else found[0]
        with plain_torch():
            result = self.reference(*arguments)
        return result.new_empty(result.shape)

    def _checked_backward(
        self, upstream: Tensor, needed: list[bool], kept: list[Tensor], *flat: Any
    ) -> list[Tensor]:
        assert self.backward is not None
        arguments = self._checked(flat)
        upstream, *kept = self._contiguous([upstream, *kept])
        found = self.backward(self.named(*needed), upstream, *arguments, *kept)
        wanted: list[Any] = [g for g, need in zip(found, needed, strict=False) if need]
        layout = torch.contiguous_format  # a registered op may return no views
        return [
            g.clone(memory_format=layout) if g is upstream or g._is_view() else g for g in wanted
        ]

    def _fake_backward(self, _: Tensor, needed: list[bool], __: object, *flat: Any) -> list[Tensor]:
        pairs = zip(self._unflatten(flat), needed, strict=True)
        return [value.new_empty(value.shape) for value, need in pairs if need]

    def _flat_save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        arguments, kept = self._unflatten(inputs), output[1:] if self._keeps else ()
        needs = tuple([isinstance(value, Tensor) and value.requires_grad for value in arguments])
        ctx.mark_non_differentiable(*kept)
        self._save(ctx, [*arguments, *kept], needs, output[0] if self._keeps else output)

    def _flat_gradients(self, ctx: Any, upstream: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        return tuple(self._flatten(self._differentiate(ctx, upstream)))


def plain_gradients(
    plain: Callable[..., Tensor], arguments: Sequence[Any], needed: Sequence[bool], upstream: Tensor
) -> list[Tensor | None]:
    """Autograd's gradients of `plain`, which can be differentiated again if gradients are on."""
    creates_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False), plain_torch():
        views = [
            _learnable_view(value) if need else value
            for value, need in zip(arguments, needed, strict=True)
        ]
        result = plain(*views)
    chosen = [view for view, need in zip(views, needed, strict=True) if need]
    options = {"create_graph": creates_graph, "allow_unused": True}
    found = iter(torch.autograd.grad(result, chosen, upstream, **options))
    return [next(found) if need else None for need in needed]


def _learnable_view(x: Tensor) -> Tensor:
    """A fresh view keeps apart arguments that are the same tensor, or derive from one another."""
    # `requires_grad_` is refused where `torch.vmap` runs the backward pass.
    return x.view_as(x) if x.requires_grad else torch.nn.Parameter(x)


def _is_sound(matrix: Adjacency, device: torch.device) -> bool:
    """Checks a matrix's dtypes and sizes. The kernels check the indices themselves."""
    count, dtype = matrix.columns.shape[0], matrix.values.dtype
    dtypes = [torch.int64, torch.int32, dtype] * 2 + [torch.int64] * 2
    for name, part, expected in zip(matrix._fields, matrix, dtypes, strict=True):
        if part is None:
            continue
        is_stored_right = (part.dtype, part.device) == (expected, device) and part.is_contiguous()
        may_have_heads = name.endswith("values")
        if not (is_stored_right and (part.ndim == 1 or may_have_heads)):
            return False
        is_whole = part.shape[0] >= 1 if name.endswith("offsets") else part.shape[0] == count
        if not is_whole:
            return False
    return dtype in (torch.float32, torch.float64)


def is_key(key: Tensor | None, like: Tensor) -> bool:
    """Says whether it is None or fixes a dropout mask, on the same device."""
    return key is None or (key.shape, key.dtype, key.device) == ((3,), torch.int64, like.device)


def launch(
    kernel: str,
    rows: int | Adjacency,
    work: int,
    *arguments: Any,
    sums: Tensor | None = None,
    spare: int = 0,
) -> None:
    """Runs a kernel of csrc/cpu/layers/table.h. The caller answers for all sizes.

    Args:
        rows: How many there are to share among threads. For a sparse matrix, its indices are
            checked, and its offsets and columns come before the other arguments.
        work: About the number of multiply-adds, which decides the number of threads.
        arguments: The kernel's, with contiguous tensors or None for its pointers.
        sums: Receives the total of the threads' sums.
        spare: The values of working memory that each thread needs.
    """
    shared: tuple[Any, int]
    if isinstance(rows, Adjacency):
        shared = csr_addresses(rows), rows.shape[1]
        arguments = rows.offsets, rows.columns, *arguments
    else:
        shared = (0, 0, 0, rows, 0), 0
    summed = (0, 0) if sums is None else (sums.data_ptr(), sums.numel())
    plain = [address_of(given) if isinstance(given, Tensor) else given or 0 for given in arguments]
    call = *shared, work, *summed, spare
    getattr(modules["cpu"], kernel)(instruction_set(), torch.get_num_threads(), call, *plain)


def launch_on_device(kernel: str, like: Tensor, arguments: tuple[Any, ...], *for_cpu: Any) -> None:
    """Runs a kernel that both modules have, on the device of `like`."""
    if not like.is_cuda:
        getattr(modules["cpu"], kernel)(
            arguments, instruction_set(), torch.get_num_threads(), *for_cpu
        )
        return
    device, allocate = like.get_device(), partial(like.new_empty, dtype=torch.uint8)
    stream = torch.cuda.current_stream(device).cuda_stream
    chosen = os.environ.get("DFNETS_CUDA_LAUNCH") or "single"
    is_single = one_of("DFNETS_CUDA_LAUNCH", chosen, ("single", "per_hop")) == "single"
    getattr(modules["cuda"], kernel)(arguments, device, stream, allocate, is_single)


def address_of(tensor: Tensor) -> int:
    """Returns where a contiguous tensor starts."""
    if tensor.untyped_storage().nbytes() < tensor.nbytes:
        raise ValueError("a tensor's storage was freed or is smaller than its shape")
    return tensor.data_ptr()
