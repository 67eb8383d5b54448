"""The one module that knows that there are two Lightnings.

`pytorch_lightning` and `lightning.pytorch` are copies of one another, and neither's `Trainer` takes
the other's objects. dfnets needs the first. If the second is installed too:

- The base classes here derive from both, so that our classes serve either `Trainer`.
- `adopted` lets an object of the second serve the first's `Trainer`, which the commands use.
"""

import abc
import functools
import importlib
import inspect
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import pytorch_lightning

try:
    _other: Any = importlib.import_module("lightning.pytorch")
except ImportError:
    _other = None

Thing = TypeVar("Thing")

_TWIN_PACKAGES = {"pytorch_lightning": "lightning.pytorch", "lightning_fabric": "lightning.fabric"}
_TWIN_PACKAGES |= {second: first for first, second in _TWIN_PACKAGES.items()}
# What these return reaches the trainer, and may be the other Lightning's too.
_SUPPLYING_HOOKS = ["configure_callbacks"]
_SUPPLYING_HOOKS += [f"{stage}_dataloader" for stage in ("train", "val", "test", "predict")]
_TIPS = (
    ".*sync_dist=True",  # our metrics are already global
    ".*LeafSpec",  # Lightning's own use of torch
    "Be aware that when using `ckpt_path`",
    ".*does not have many workers",
    "Consider setting `persistent_workers=True`",
    ".*PU available but not used",
)


def either(kind: type) -> Any:
    """Returns a Lightning class or its twin as one type, for `isinstance` and annotations."""
    twin = _twin(kind)
    return kind if twin is None else kind | twin


@functools.cache
def common_base(kind: type) -> type:
    """Returns a class that a Lightning class and its twin both count as subclasses of."""
    if (twin := _twin(kind)) is None:
        return kind
    members = {"__module__": kind.__module__, "__subclasses__": lambda: [kind, twin]}
    return abc.ABCMeta(kind.__name__, (), members)


def adopted(thing: Thing) -> Thing:
    """Makes an object of `lightning.pytorch`, or each in a list, one of `pytorch_lightning` too."""
    if isinstance(thing, list | tuple):
        for item in thing:
            adopted(item)
        return thing
    kind: type = type(thing)
    base = next(filter(_twin, kind.__mro__), None)
    if base is not None and base.__module__.startswith("lightning."):
        thing.__class__ = _twin(base) if kind is base else _adopting(kind, base)
    return thing


def derived(kind: type, *bases: type, **members: Any) -> type:
    """Returns a class that passes for `kind`. Its objects are pickled and copied as `kind`'s."""
    original = vars(kind).get("_derived_from", kind)
    members |= {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    members["__reduce_ex__"] = lambda self, _: (object.__new__, (original,), self.__getstate__())
    return type(kind.__name__, bases, members | {"_derived_from": original})


def advice_on(error: str) -> str | None:
    """Words the config parser's error anew, if its cause is that `lightning` is not installed."""
    if _other is None and re.search(
        r"(?<![\w.])lightning\.(pytorch|fabric)|named 'lightning", error
    ):
        return (
            "a class needs the package lightning; run pip install lightning, or write "
            "pytorch_lightning in place of lightning.pytorch."
        )
    return None


@contextmanager
def without_banners() -> Iterator[None]:
    """Within it, neither Lightning prints its banners and tips. Its other warnings stay."""
    logs = [logging.getLogger(package) for package in _TWIN_PACKAGES]
    levels = [log.level for log in logs]
    with warnings.catch_warnings():
        for message in _TIPS:
            warnings.filterwarnings("ignore", message)
        for log in logs:
            log.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for log, level in zip(logs, levels, strict=True):
                log.setLevel(level)


@functools.cache
def _twin(kind: type) -> Any:
    """Returns the other Lightning's copy of a class, or None if there is none."""
    for package, twin in _TWIN_PACKAGES.items():
        if _other is not None and kind.__module__.startswith(f"{package}."):
            try:
                module = importlib.import_module(kind.__module__.replace(package, twin, 1))
            except ImportError:  # the two are of different versions
                return None
            return getattr(module, kind.__name__, None)
    return None


class _UnwrittenHook:
    """Stands for a method that no subclass wrote, and whose two copies differ.

    A `Trainer` takes a hook for overridden unless it finds its own copy's code there.
    """

    def __init__(self, first: Any, second: Any) -> None:
        self.first, self.second = first, second

    def __get__(self, instance: Any, owner: type) -> Any:
        state = {} if instance is None else vars(instance)
        trainer = state.get("_trainer") or state.get("trainer")
        copy = self.second if isinstance(trainer, _other.Trainer) else self.first
        return copy.__get__(instance, owner)


@functools.cache
def _both(kind: type) -> Any:
    """Returns a base class that derives from a class of `pytorch_lightning` and from its twin."""
    if (twin := _twin(kind)) is None:
        return kind
    hooks = {}
    for name in dir(kind):
        copies = [inspect.getattr_static(each, name, None) for each in (kind, twin)]
        is_method = all(map(inspect.isfunction, copies)) and not name.startswith("_")
        if is_method and copies[0].__code__ != copies[1].__code__:
            hooks[name] = _UnwrittenHook(*copies)
    return type(f"_Both{kind.__name__}", (kind, twin), hooks | {"__module__": __name__})


@functools.cache
def _adopting(kind: type, base: type) -> type:
    """Puts the twin of `base` between a user's class and `base`, so `super()` finds it too."""
    written = {name: getattr(kind, name, None) for name in _SUPPLYING_HOOKS}
    hooks = {
        name: _adopting_results(hook)
        for name, hook in written.items()
        if inspect.isfunction(hook) and hook is not getattr(base, name, None)
    }
    return derived(kind, kind, _both(_twin(base)), **hooks)


def _adopting_results(hook: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(hook)(lambda *given, **named: adopted(hook(*given, **named)))


if TYPE_CHECKING:
    from pytorch_lightning import LightningDataModule as LightningDataModule
    from pytorch_lightning import LightningModule as LightningModule
    from pytorch_lightning.callbacks import ModelCheckpoint as ModelCheckpoint
else:
    LightningModule = _both(pytorch_lightning.LightningModule)
    LightningDataModule = _both(pytorch_lightning.LightningDataModule)
    ModelCheckpoint = _both(pytorch_lightning.callbacks.ModelCheckpoint)
