"""The few numbers that define a recommender, and their file."""

import dataclasses
import json
import os
from pathlib import Path

import numpy as np

from dfnets._checks import finite, one_of
from dfnets._files import write_text
from dfnets._formats import check_version

WEIGHTINGS: dict[str, np.ufunc] = {"ones": np.sign, "log": np.log1p, "linear": np.positive}
_FORMAT_VERSION = 1
_LARGEST_EXPONENT = 2


@dataclasses.dataclass(frozen=True)
class ItemFilter:
    """A polynomial filter on the graph of items that share users.

    With W the weighted interactions, and U and D the degrees of the users and the items, one hop is
    M = W' U^-user_exponent W D^-item_exponent, divided by an estimate of its largest eigenvalue. On
    a graph of one kind of node it is W D^-item_exponent, divided likewise. A user with the row w
    has the scores

        D^popularity_exponent (c_1 M + c_2 M^2 + ...) w.

    Attributes:
        coefficients: c_1, c_2 and so on. Without any, an item scores its number of users.
        user_exponent: The higher it is, the less a user with many items counts as evidence.
        item_exponent: The higher it is, the less an item with many users counts as evidence.
        popularity_exponent: The higher it is, the more often popular items are recommended.
        weighting: Turns a count or a rating x into 1 ("ones"), log(1 + x) ("log") or x ("linear").
    """

    coefficients: tuple[float, ...] = (1.0, 0.5)
    user_exponent: float = 0.75
    item_exponent: float = 0.75
    popularity_exponent: float = -0.15
    weighting: str = "ones"

    def __post_init__(self) -> None:
        checked = tuple(finite("each coefficient", value) for value in self.coefficients)
        object.__setattr__(self, "coefficients", checked)
        one_of("weighting", self.weighting, WEIGHTINGS)
        for name in ("user_exponent", "item_exponent", "popularity_exponent"):
            if abs(value := finite(name, getattr(self, name))) > _LARGEST_EXPONENT:
                raise ValueError(f"{name} must be within ±{_LARGEST_EXPONENT}, but it is {value}.")
            object.__setattr__(self, name, value)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the filter as JSON, atomically and without loss."""
        stored = {"format_version": _FORMAT_VERSION, **dataclasses.asdict(self)}
        write_text(path, json.dumps(stored, indent=2) + "\n")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "ItemFilter":
        """Reads a filter that `save` or `dfnets recommend --save_filter` wrote."""
        try:
            stored = json.loads(Path(path).read_bytes())
            if not isinstance(stored, dict):
                raise ValueError("it holds no JSON object")
            check_version("the filter", stored.pop("format_version", None), _FORMAT_VERSION)
            if stored.keys() != (fields := vars(ItemFilter()).keys()):
                raise ValueError(f"its keys must be {', '.join(fields)}.")
            return ItemFilter(**stored)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ValueError(f"{path} is not a filter that recommend saved: {error}") from None
