"""Methods that are put on a module itself, so that its class stays as it is."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any


class Method:
    """Binds a function to a module, in the place of the class's method of this name.

    The module holds it, so it holds the module weakly, and deleting a model frees that at once.
    Someone may keep the method alone, as in `load().encode(x)`. It then runs on a new module with
    the attributes of the old.
    """

    def __init__(self, function: Callable[..., Any], module: Any, name: str = "forward") -> None:
        self.function, self.name = function, name
        self.__doc__ = getattr(type(module), name, None).__doc__
        self.kind, self.attributes = type(module), vars(module)
        self.reference = weakref.ref(module, partial(_release, self.attributes))

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        module = self.reference()
        return self.function(self.__self__ if module is None else module, *arguments, **options)

    @property
    def __self__(self) -> Any:
        module = self.reference()
        if module is None:
            module = object.__new__(self.kind)
            object.__setattr__(module, "__dict__", self.attributes)
        return module

    @property
    def __func__(self) -> Callable[..., Any]:
        return self.function

    @property
    def __wrapped__(self) -> Any:
        """This gives `inspect.signature` that of the class's own method."""
        module = self.__self__
        return getattr(type(module), self.name).__get__(module)

    def __getattr__(self, name: str) -> Any:
        """Tracers and decorators read such things as `__code__`, which a bound method hands on."""
        if name == "__signature__":  # the function's would include `self`
            raise AttributeError(name)
        return getattr(getattr(self.kind, self.name), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Method, (self.function, self.__self__, self.name)


def _release(attributes: dict[str, Any], _: Any) -> None:
    """Breaks the cycle between a deleted module's attributes and its methods."""
    for name in [name for name, value in attributes.items() if type(value) is Method]:
        del attributes[name]
