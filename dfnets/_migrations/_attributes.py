"""Gives an object from an old pickle the attributes that its class has gained since."""

from typing import Any, TypeVar

Kind = TypeVar("Kind", bound=type)

# By class, each with the value under which the object behaves as it did when it was stored.
_GAINED: dict[str, dict[str, object]] = {
    "data._builtin.Planetoid": {"_one_hot_relations": True, "_validates_on_all": False},
    "nn._attention.EdgeAttention": {"temperature": 1.0},
    "nn._carry.Carry": {"_awaits_backward": False, "_last_samples": None},
    "nn._conv.FeedbackConv": {"training_steps": None, "carry": None},
    "nn._dfnet.DenseBlock": {"backend": "auto"},
    "nn._norm.FeatureBatchNorm": {"fresh": False},
    "nn._residual.ResidualNet": {"activate_embedding": False},
    "pyg._calls.Model": {"torch_masks": True, "drew_masks": False},
}


def with_later_attributes(kind: Kind) -> Kind:
    """Decorates a class that is listed above, so that unpickling fills in what is missing."""
    gained = _GAINED[f"{kind.__module__}.{kind.__name__}".removeprefix("dfnets.")]

    def set_state(self: object, state: dict[str, Any]) -> None:
        restore = getattr(super(kind, self), "__setstate__", vars(self).update)
        restore(gained | state)

    kind.__setstate__ = set_state  # type: ignore[attr-defined]
    return kind
