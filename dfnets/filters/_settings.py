"""Makes a filter from plain values, as a config or a command line gives them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from dfnets._checks import one_of
from dfnets.filters._design import authors_filter, design_filter, first_order_filter
from dfnets.filters._filter import Filter
from dfnets.filters._responses import NAMED

_DIRECT: dict[str, Callable[..., Filter]] = {
    "first_order": first_order_filter,
    "authors": authors_filter,
    "coefficients": Filter,
}
KINDS = (*_DIRECT, *NAMED)


def filter_from_settings(settings: Mapping[str, Any]) -> Filter:
    """`kind` names a function; other keys are its arguments, `design_filter`'s, and `gain`."""
    given = dict(settings)
    kind = one_of("the filter's kind", given.pop("kind", "first_order"), KINDS)
    gain = given.pop("gain", None)
    make = _DIRECT.get(kind) or NAMED[kind]
    own = inspect.signature(make).parameters
    designed = set(inspect.signature(design_filter).parameters) - {"response", "weight"}
    known = [*own, *(sorted(designed) if kind in NAMED else []), "gain"]
    for key in given:
        one_of(f"a setting of a {kind} filter", key, known)
    made = make(**{key: given.pop(key) for key in own if key in given})
    filter = made if isinstance(made, Filter) else design_filter(made, **given)
    return filter if gain is None else filter.with_gain(gain)
