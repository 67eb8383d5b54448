"""Lists what a function's compiled code names and does. It needs no source, and runs nothing."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

_REFUSED = {
    "MAKE_FUNCTION": "defines a function or a comprehension",
    "RETURN_GENERATOR": "is a generator",
    "IMPORT_": "imports",
    "MATCH_": "matches patterns",
    "DELETE_": "deletes something",
    "STORE_": "writes to something other than its variables and the layer's attributes",
}
_ONLY_CALLING = "PRECALL", "CALL", "PUSH_NULL"
SELF, SUPER = "<self>", "<super>"


class Outline(NamedTuple):
    """What a function can reach, apart from its arguments.

    Args:
        paths: Dotted names that start at a global, a closure's variable, `SELF` or `SUPER`.
        attributes: Those that it takes of any other value.
        assigned: The attributes of `self` that it sets.
        effect: Something else that it does and that may outlast it, in words.
    """

    paths: tuple[tuple[str, ...], ...] = ()
    attributes: frozenset[str] = frozenset()
    assigned: tuple[str, ...] = ()
    effect: str | None = None


class _Step(NamedTuple):
    action: str  # "name", "attribute", or else the name of the instruction
    name: str
    is_joined: bool  # two branches meet here, so the value before it may be either's


@functools.lru_cache(4096)
def outline_of(code: CodeType, is_method: bool) -> Outline:
    if is_method and not code.co_argcount:
        return Outline(effect="has no parameter for the layer")
    if any(value == "out" or (type(value) is tuple and "out" in value) for value in code.co_consts):
        return Outline(effect="writes to `out`")
    paths, attributes, assigned = list[tuple[str, ...]](), set[str](), list[str]()
    path: tuple[str, ...] = ()
    previous = _Step("", "", False)
    for step in _steps(code, is_method):
        goes_on = bool(path) and not step.is_joined
        if goes_on and path == (SUPER,) and _belongs_to_super(step):
            continue
        if goes_on and step.action == "attribute":
            path = (*path, step.name)
        elif goes_on and path == (SELF,) and step.action == "STORE_ATTR":
            assigned.append(step.name)
            path = ()
        elif goes_on and path == (SELF, "__dict__") and _is_key(previous, step):
            if step.action == "STORE_SUBSCR":
                assigned.append(previous.name)
                path = ()
        elif effect := _effect_of(step):
            return Outline(effect=effect)
        else:
            paths += [path] if path else []
            path = (step.name,) if step.action == "name" else ()
            attributes |= {step.name} if step.action == "attribute" else set()
        previous = step
    return Outline(tuple(dict.fromkeys(paths)), frozenset(attributes), tuple(assigned))


def only_multiplies(code: CodeType) -> bool:
    """Says whether its only arithmetic is `*`, and its only question whether something is None."""
    for step in _steps(code, is_method=True):
        is_other_arithmetic = step.action == "BINARY_OP" and step.name not in ("*", "[]")
        asks = step.action.endswith(("_TRUE", "_FALSE", "_OR_POP", "COMPARE_OP", "CONTAINS_OP"))
        if is_other_arithmetic or asks or _effect_of(step):
            return False
    return True


def _steps(code: CodeType, is_method: bool) -> Iterator[_Step]:
    """Yields the instructions, alike for each version of Python."""
    own, is_joined = code.co_varnames[0] if is_method else None, False
    for instruction in dis.get_instructions(code):
        action, value = instruction.opname, instruction.argval
        is_joined |= instruction.is_jump_target
        if action == "EXTENDED_ARG":
            continue
        if "_FAST" in action:  # one instruction may load or store two variables
            verbs = [word for word in action.split("_") if word in ("LOAD", "STORE", "DELETE")]
            for verb, name in zip(verbs, value if type(value) is tuple else [value], strict=True):
                kind = "variable" if name != own else "name" if verb == "LOAD" else "STORE_SELF"
                yield _Step(kind, SELF if name == own else name, is_joined)
        elif action in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME"):
            yield _Step("name", SUPER if value == "super" else value, is_joined)
        elif action in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            yield _Step("attribute", value, is_joined)
        else:
            yield _Step(action, value if type(value) is str else instruction.argrepr, is_joined)
        is_joined = False


def _belongs_to_super(step: _Step) -> bool:
    return step.action in _ONLY_CALLING or step.name in (SELF, "__class__")


def _is_key(previous: _Step, step: _Step) -> bool:
    """Says whether the step is one of the two that follow in `self.__dict__["name"] = value`."""
    pair = previous.action, step.action
    return pair in (("attribute", "LOAD_CONST"), ("LOAD_CONST", "STORE_SUBSCR"))


def _effect_of(step: _Step) -> str | None:
    if step.action == "BINARY_OP" and step.name.endswith("="):
        return f"edits a value in place, with {step.name}"
    return next((said for start, said in _REFUSED.items() if step.action.startswith(start)), None)
