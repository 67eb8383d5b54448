"""A tensor that stands for sparse features, in code that was written for dense ones.

It is read-only, and so are its views. Its memory is never handed out: whatever could write to it
either raises, or gets a copy that cannot be mistaken for it.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from dfnets._dispatch import can_read_values, is_in_compiler
from dfnets._formats import check_version
from dfnets.graph import is_sparse
from dfnets.ops._sparse_features import SparseFeatures
from dfnets.ops._twin_forms import TwinForms

FORMAT_VERSION = 1
MOST_FILLED = 0.5  # above this share of cells, not even dropout pays for the sparse form
MOST_FILLED_FOR_PRODUCT = 0.25  # above this, BLAS multiplies values that it has at hand sooner
_DTYPES = torch.float32, torch.float64
_READ_ONLY = (
    "a sparsified tensor and its views are read-only, and have no memory to share; use x.clone(), "
    "which is an ordinary tensor, and pass that to sparsify after any edits."
)
aten = torch.ops.aten


def sparsify(x: Any) -> Tensor:
    """Returns a read-only tensor equal to `x`, whose dropout and products with a weight run sparse.

    Every other operation sees the dense values. Dropout draws other masks than torch's. An edit in
    place raises an error, also through a view; `clone()` gives an ordinary tensor to edit.

    Args:
        x: Constant `[N, C]` features: a tensor, or a torch or scipy sparse matrix. They are copied.

    Returns:
        A subclass of `Tensor`, or the ordinary dense tensor where that cannot gain: if `x` needs
        gradients, is not a matrix of finite float32 or float64 values, or is more than half filled.

    Examples:
        >>> x = sparsify(torch.eye(3))
        >>> x @ torch.tensor([[1.0], [2.0], [3.0]])
        tensor([[1.],
                [2.],
                [3.]])
    """
    if isinstance(x, Sparsified):
        return x if x.forms.sparse() is not None else sparsify(densify(x))
    if not isinstance(x, Tensor):
        x = _from_scipy(x)
    is_constant = not x.requires_grad and not x.is_meta and can_read_values()
    if is_constant and x.ndim == 2 and x.dtype in _DTYPES:
        forms = TwinForms(given=x)
        if forms.prepare(MOST_FILLED) is not None:
            return Sparsified(forms, x.shape, x.dtype, x.device)
    return x.to_dense()


def is_sparsified(tensor: Any) -> bool:
    """Says whether it is a tensor of the kind that `sparsify` makes, which no kernel can read."""
    return isinstance(tensor, Sparsified)


def densify(tensor: Any) -> Any:
    """Returns an ordinary copy of a sparsified tensor, and anything else as it is."""
    return tensor.clone() if isinstance(tensor, Sparsified) else tensor


def as_block(tensor: Tensor) -> Tensor | SparseFeatures:
    """Returns the form of a tensor that is quicker to multiply by a weight."""
    features = _features(tensor, MOST_FILLED_FOR_PRODUCT)
    return densify(tensor) if features is None else features


def as_sparsified(features: SparseFeatures) -> Tensor:
    """Returns a sparsified tensor that shares the memory of features without batch norm."""
    return Sparsified(TwinForms(features), features.shape, features.dtype, features.device)


class Sparsified(Tensor):
    """Has no memory of its own.

    Calls that can run sparse are caught above autograd, in `__torch_function__`. All others reach
    `__torch_dispatch__` below it, which hands them the dense values.
    """

    forms: TwinForms

    @staticmethod
    def __new__(
        cls: Any, forms: TwinForms, shape: Any, dtype: Any, device: Any, *strides: Any
    ) -> Any:
        tensor = Tensor._make_wrapper_subclass(cls, shape, *strides, dtype=dtype, device=device)  # type: ignore[misc]
        torch._C._set_throw_on_mutable_data_ptr(tensor)  # or `to_dlpack` would hand out null
        tensor.forms = forms
        return tensor

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if len(types) > 1 and not {*types} <= {cls, Tensor}:  # another subclass has its own say
            return _on_copies(func, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            if not is_in_compiler() and func in _CAUGHT:
                result = _CAUGHT[func](*args, **kwargs)
                if result is not NotImplemented:
                    return result
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            return op.decompose(*args, **kwargs)  # inference mode has not done so
        if op is aten.detach.default:
            with torch.inference_mode(args[0].is_inference()):
                return _like(args[0], args[0].forms)
        if op is aten._to_copy.default and (moved := _converted(*args, **kwargs)) is not None:
            return moved
        if op is aten.copy_.default and _changes_nothing(args[0], args[1]):
            return args[0]  # as when a model with such a buffer loads its own state_dict
        if _may_write(op, args, kwargs):
            raise RuntimeError(_READ_ONLY)
        return _on_dense_values(op, args, kwargs)

    def _attributes(self) -> dict[str, Any]:
        """Returns what others have attached, such as the mark of a parameter."""
        return {name: value for name, value in vars(self).items() if name != "forms"}

    def _typed_storage(self) -> Any:
        """torch's own loader asks for it in the place of `untyped_storage`; see `_NoStorage`."""
        return self.new_empty(0)._typed_storage()

    # torch.compile and torch.export trace the dense values.

    @property
    def traced(self) -> Tensor:
        return self.forms.dense()

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["traced"], None

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Tensor], *_: Any) -> "Sparsified":
        return _like(parts["traced"], TwinForms(dense=parts["traced"]))

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(densify(self))

    def __copy__(self) -> Tensor:
        twin = self.detach().requires_grad_(self.requires_grad)
        vars(twin).update(self._attributes())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self.is_leaf:
            return densify(self).__deepcopy__(memo)  # which explains why it cannot
        twin = _like(self, self.forms).requires_grad_(self.requires_grad)
        twin.grad = deepcopy(self.grad, memo)
        vars(twin).update(deepcopy(self._attributes(), memo))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.requires_grad or self._attributes() or self.forms.sparse() is None:
            plain = densify(self.detach()).requires_grad_(self.requires_grad)
            if isinstance(self, torch.nn.Parameter):
                plain = torch.nn.Parameter(plain, self.requires_grad)
            vars(plain).update(self._attributes())
            return plain.__reduce_ex__(protocol)
        return restore, (FORMAT_VERSION, tuple(self.shape), *self.forms.stored())


def restore(version: int, shape: tuple[int, int], values: Tensor, *places: Tensor) -> Tensor:
    """Pickles name this function. It reads no values, since `torch.load` may fill them in later."""
    check_version("a sparsified tensor", version, FORMAT_VERSION)
    if values.dtype not in _DTYPES or len(shape) != 2 or not (places or values.shape == shape):
        raise ValueError("a stored sparsified tensor is damaged; save it again.")
    if values.is_meta:
        return values.new_empty(shape)
    forms = TwinForms(given=(places[0], values, shape) if places else values)
    return Sparsified(forms, shape, values.dtype, values.device)


torch.serialization.add_safe_globals([restore])


def _from_scipy(matrix: Any) -> Tensor:
    if not is_sparse(matrix):
        raise TypeError(
            f"x must be a tensor or a sparse matrix, but it is a {type(matrix).__name__}; pass "
            "torch.as_tensor(x)."
        )
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    listed = matrix.tocoo()
    places = torch.stack([torch.tensor(axis).long() for axis in listed.coords])
    values = torch.tensor(listed.data)
    return torch.sparse_coo_tensor(places, values, listed.shape, check_invariants=True)


def _like(tensor: Tensor, forms: TwinForms) -> Sparsified:
    strides = tensor.stride(), tensor.storage_offset()
    return Sparsified(forms, tensor.shape, tensor.dtype, tensor.device, *strides)


def _sparsified_among(*values: Any) -> list[Sparsified]:
    return [value for value in tree_leaves(values) if isinstance(value, Sparsified)]


def _may_write(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Says whether the op could edit a sparsified argument, now or through what it shares."""
    # A collective edits tensors although its schema does not say so.
    if op.namespace == "c10d" or op.overloadpacket is aten.set_:
        return True
    if not op._schema.is_mutable:
        return False
    parameters = op._schema.arguments
    given = dict(zip([parameter.name for parameter in parameters], args, strict=False)) | kwargs
    written = [given.get(parameter.name) for parameter in parameters if parameter.is_write]
    return bool(_sparsified_among(written))


def _changes_nothing(target: Tensor, source: Tensor) -> bool:
    if not isinstance(target, Sparsified) or source.requires_grad or not can_read_values():
        return False
    return target.shape == source.shape and target.equal(source.to(target))


def _on_dense_values(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs the op on the dense forms. Results that share their memory are read-only too."""
    given = _sparsified_among(args, kwargs)
    if op.namespace != "aten":  # another library's schema may not say what it edits
        return _on_copies(op, args, kwargs)
    args, kwargs = tree_map_only(Sparsified, lambda x: x.forms.dense(), (args, kwargs))

    def guarded(result: Tensor) -> Tensor:
        if result.layout != torch.strided:  # it may have taken an argument as its values
            return result if op._schema.is_mutable else result.clone()
        for x in given:
            if op.is_view or torch._C._is_alias_of(result, x.forms.dense()):  # type: ignore[attr-defined]
                with torch.inference_mode(x.is_inference()):
                    return _like(result, TwinForms(dense=result))
        return result

    return tree_map_only(Tensor, guarded, op(*args, **kwargs))


def _on_copies(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs code that is not known to leave its arguments alone, and raises if it has not."""
    has_gradients = torch.is_grad_enabled()
    # Only tensors from outside of inference mode count their edits.
    with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
        copies = {id(x): densify(x) for x in _sparsified_among(args, kwargs)}
    args, kwargs = tree_map_only(Sparsified, lambda x: copies[id(x)], (args, kwargs))
    result = function(*args, **kwargs)
    if any(copy._version for copy in copies.values()):
        raise RuntimeError(_READ_ONLY)
    return result


def _converted(x: Sparsified, **options: Any) -> Tensor | None:
    """Returns `x` in another dtype or on another device, if it can stay sparse there."""
    dtype, device = options.get("dtype") or x.dtype, options.get("device") or x.device
    if (dtype, device) == (x.dtype, x.device):  # a copy was asked for, perhaps to edit it
        return None
    is_usual = options.get("layout") in (None, torch.strided) and not options.get("pin_memory")
    is_usual = is_usual and options.get("memory_format") != torch.channels_last
    if not is_usual or dtype not in _DTYPES or device.type == "meta" or x.forms.sparse() is None:
        return None
    forms = x.forms.to(device, dtype)
    return Sparsified(forms, x.shape, dtype, forms.device)


def _features(x: Any, most_filled: float = 1.0) -> SparseFeatures | None:
    """Returns the sparse form, if a call may use it in place of the tensor."""
    if not isinstance(x, Sparsified) or not can_read_values():
        return None
    return None if x.requires_grad and torch.is_grad_enabled() else x.forms.sparse(most_filled)


# These take the arguments of torch's functions, and leave to those what they do not expect.


def _dropout(input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False) -> Any:
    if not isinstance(p, (int, float)) or not 0 <= p <= 1 or not isinstance(training, bool):
        return NotImplemented
    if not training or p == 0:
        return input
    features = _features(input)
    if features is None or inplace:
        return NotImplemented
    if p == 1:
        features = SparseFeatures(scipy.sparse.csr_array(input.shape)).to(input.device, input.dtype)
    else:
        features = features.dropout(p)
    return as_sparsified(features)


def _product(x: Any, weight: Any, bias: Any = None) -> Any:
    features = _features(x, MOST_FILLED_FOR_PRODUCT)
    if features is None or not _is_dense(weight) or weight.ndim != 2:
        return NotImplemented
    (rows, columns), (depth, width), device = features.shape, weight.shape, features.device
    if depth != columns or weight.device != device:
        return NotImplemented
    if bias is not None:
        shapes = (width,), (1, width), (rows, width)
        if not (_is_dense(bias) and bias.device == device and bias.shape in shapes):
            return NotImplemented
    dtypes = {features.dtype, weight.dtype, features.dtype if bias is None else bias.dtype}
    if torch.is_autocast_enabled(device.type) and torch.float64 not in dtypes:
        if not all(dtype.is_floating_point for dtype in dtypes):
            return NotImplemented
        with torch.autocast(device.type, enabled=False):
            result = features.project(weight.float(), bias if bias is None else bias.float(), None)
        return result.to(torch.get_autocast_dtype(device.type))
    return features.project(weight, bias, None) if len(dtypes) == 1 else NotImplemented


def _is_dense(operand: Any) -> bool:
    is_tensor = isinstance(operand, Tensor) and not isinstance(operand, Sparsified)
    return is_tensor and operand.layout == torch.strided


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    is_matrix = _is_dense(weight) and weight.ndim == 2
    return _product(input, weight.t(), bias) if is_matrix else NotImplemented


def _matmul(*operands: Any, **options: Any) -> Any:
    return NotImplemented if options or len(operands) != 2 else _product(*operands)


def _addmm(*operands: Any, beta: Any = 1, alpha: Any = 1, **options: Any) -> Any:
    if options or len(operands) != 3 or not _is_dense(operands[0]):
        return NotImplemented
    start, x, weight = operands
    if (beta, alpha) == (1, 1):
        return _product(x, weight, start)
    if beta == 0 or not _is_dense(weight):  # torch then ignores NaN in `start`
        return NotImplemented
    return _product(x, weight * alpha, start * beta)


def _refuse(*_: Any, **__: Any) -> None:
    raise RuntimeError(_READ_ONLY)


def _before_shallow_copy(target: Tensor, source: Tensor) -> bool:
    """`target.data = source` takes the source's memory, and calls no hook but this check."""
    if isinstance(target, Sparsified):
        return False  # `Module.to` then makes a new parameter
    if isinstance(source, Sparsified):
        raise RuntimeError(_READ_ONLY)
    with torch._C.DisableTorchFunctionSubclass():
        return aten._has_compatible_shallow_copy_type.default.decompose(target, source)


# Only calls with a tensor subclass or under a dispatch mode have this key.
_library = torch.library.Library("aten", "IMPL")
_library.impl("_has_compatible_shallow_copy_type", _before_shallow_copy, "PythonTLSSnapshot")


class _NoStorage:
    """Stands for the tensor's storage, whose null address would crash whoever read it."""

    # A DataLoader's worker asks a sample's storage for this, to make room for the batch.
    _new_shared = torch.UntypedStorage._new_shared

    def __init__(self, size: int) -> None:
        self.size = self.nbytes = lambda: size

    def __getattr__(self, name: str) -> None:
        raise (AttributeError if name.startswith("_") else RuntimeError)(_READ_ONLY)

    __getitem__ = __setitem__ = _refuse


def _storage(x: Sparsified) -> _NoStorage:
    """It is the same for as long as the tensor lives, since tracers know a storage by identity."""
    null = x.untyped_storage()
    return vars(null).setdefault("stand_in", _NoStorage(null.nbytes()))


def _on_copy(method: Callable[..., Any]) -> Callable[..., Any]:
    """Serves a method that reads memory without the dispatcher."""
    return lambda x, *args, **kwargs: method(densify(x), *args, **kwargs)


def _numpy(x: Sparsified, *, force: bool = False) -> np.ndarray:
    array = densify(x).numpy(force=force)
    array.flags.writeable = False  # since an edit would not reach the tensor
    return array


def _array(x: Sparsified, dtype: Any = None) -> np.ndarray:
    return np.asarray(_numpy(x), dtype)


_CAUGHT: dict[Any, Callable[..., Any]] = {
    functional.dropout: _dropout,
    torch.dropout: lambda input, p, train: _dropout(input, p, train),
    functional.linear: _linear,
    **dict.fromkeys([torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.mm, Tensor.mm], _matmul),
    **dict.fromkeys([torch.addmm, Tensor.addmm], _addmm),
    Tensor.numpy: _numpy,
    Tensor.__array__: _array,
    Tensor.tolist: _on_copy(Tensor.tolist),
    Tensor.__format__: _on_copy(Tensor.__format__),
    Tensor.new: lambda x, *args, **kwargs: x.new_empty(0).new(*args, **kwargs),
    Tensor.untyped_storage: _storage,
    Tensor.is_shared: lambda _: False,
    Tensor.share_memory_: lambda x: x,  # no process can change it, so each may have its own
    Tensor.data.__set__: _refuse,  # type: ignore[attr-defined]
}
for _name in "data_ptr", "const_data_ptr", "storage", "__dlpack__", "apply_", "map_", "map2_":
    if hasattr(Tensor, _name):
        _CAUGHT[getattr(Tensor, _name)] = _refuse
