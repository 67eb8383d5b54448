"""A second torch device that computes on the CPU, and is as strict as a GPU.

It refuses tensors of two devices in one op, `.numpy()` and the host's generators, and notes each
place where a GPU would make the host wait. Importing it changes torch for good, so it gets a
process of its own: `pytest --simulate-device`.
"""

import contextlib
import traceback

import torch
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils import _pytree as pytree
from torch.utils import backend_registration

from dfnets import _dispatch

aten = torch.ops.aten
_READ_VALUES = {"_local_scalar_dense", "equal", "nonzero", "bincount", "masked_select", "_unique2"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_FACTORIES = [aten.empty.memory_format, aten.empty_strided.default, aten.linspace.default]
_FACTORIES += [aten.arange.default, aten.arange.start, aten.arange.start_step, aten.eye.default]

waits = []


class _Backend(backend_registration._DummyBackendModule):
    _initialized = True

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def device(self, index):
        return contextlib.nullcontext()


backend_registration._setup_privateuseone_for_python_backend("simulated", _Backend())
DEVICE = torch.device("simulated", 0)


class Strategy(SingleDeviceStrategy):
    def __init__(self):
        super().__init__(DEVICE)

    def setup_environment(self):
        """The CPU's accelerator, which the trainer has, would refuse the device."""


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        return cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=DEVICE)

    def __init__(self, held):
        self.held = held

    def __repr__(self):
        return f"Simulated({self.held})"

    def __format__(self, form):
        return format(self.cpu(), form)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        twin._is_param = getattr(self, "_is_param", False)
        return twin

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return Simulated(parts["held"])

    def tolist(self):
        return self.cpu().tolist()

    def data_ptr(self):
        return self.held.data_ptr()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def numpy(self, *, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError("a tensor on a device has no numpy array")

    @classmethod
    def __torch_dispatch__(cls, op, types, arguments=(), options=None):
        if any(kind is not cls for kind in types):  # another subclass unwraps itself first
            return NotImplemented
        options = options or {}
        if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            return op.decompose(*arguments, **options)
        if op is aten._conj.default:  # a wrapper cannot carry the flag of a lazy conjugate
            return Simulated(arguments[0].held.conj_physical())
        _check(op, arguments, options)
        given = {id(_held(t)): t for t in _tensors(arguments, options)}
        goes_home = (options.get("device") or DEVICE).type == "cpu"
        options = options | ({"device": torch.device("cpu")} if options.get("device") else {})
        result = op(*pytree.tree_map(_held, arguments), **pytree.tree_map(_held, options))
        if goes_home:
            return result
        is_inference = arguments[0].is_inference() if op.is_view else None

        def wrapped(tensor):
            if op._schema.is_mutable and id(tensor) in given:
                return given[id(tensor)]
            if is_inference is None:
                return Simulated(tensor)
            with torch.inference_mode(is_inference):
                return Simulated(tensor)

        return pytree.tree_map_only(torch.Tensor, wrapped, result)


def _check(op, arguments, options):
    name, tensors = op._opname, _tensors(arguments, options)
    on_host = [t for t in tensors if not isinstance(t, Simulated)]
    if options.get("generator") is not None:
        raise RuntimeError(f"{op} got a generator of the host")
    if name == "copy_":
        is_eager = len(arguments) > 2 and arguments[2] and isinstance(arguments[0], Simulated)
        must_wait = on_host and not is_eager
    elif name in _INDEXING and isinstance(arguments[0], Simulated):
        must_wait = on_host or any(i is not None and i.dtype == torch.bool for i in arguments[1])
    elif any(t.ndim or (op._schema.is_mutable and t is tensors[0]) for t in on_host):
        raise RuntimeError(f"{op} got tensors of two devices")
    else:
        is_sized_by_values = name == "repeat_interleave" and options.get("output_size") is None
        is_download = name == "_to_copy" and (options.get("device") or DEVICE).type == "cpu"
        must_wait = name in _READ_VALUES or is_sized_by_values or is_download
    if must_wait:
        _note_wait(name)


def _note_wait(name):
    frames = traceback.walk_stack(None)
    own = (f"{f.f_code.co_filename}:{n}" for f, n in frames if "/dfnets/" in f.f_code.co_filename)
    waits.append(f"{name} at {next(own, 'a place outside dfnets')}")


def _held(value):
    return value.held if isinstance(value, Simulated) else value


def _tensors(*nested):
    return [leaf for leaf in pytree.tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def _factory(op):
    return lambda *arguments, **options: Simulated(op(*arguments, **options | {"device": "cpu"}))


def _upload(source, target, non_blocking=False):
    if source.numel() and not non_blocking:
        _note_wait("upload")
    _held(target).copy_(_held(source))
    return target


_library = torch.library.Library("aten", "IMPL")
_library.impl("_copy_from", _upload, "PrivateUse1")
for _op in _FACTORIES:
    _library.impl(_op, _factory(_op), "PrivateUse1")

# The CPU's recursion and sparse product stand in for the CUDA module's, called as those are.
_dispatch._native_devices |= {DEVICE.type}
_dispatch._PLAIN_TYPES += (Simulated,)
