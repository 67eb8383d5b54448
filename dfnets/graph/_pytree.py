"""Lets `torch.export` take an operator as an argument, by showing it the tensors inside."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.utils import _pytree

from dfnets.graph._csr import Csr
from dfnets.graph._operator import GraphOperator
from dfnets.graph._spectrum import Spectrum


def _flatten(operator: GraphOperator) -> tuple[list[Tensor], list[Any]]:
    matrices = (*operator._exact, *operator._single)
    tensors = [operator._order, *(part for matrix in matrices for part in matrix)]
    return tensors, [operator._lambda_max, *operator._spectrum]


def _flatten_with_keys(operator: GraphOperator) -> tuple[list[tuple[Any, Tensor]], list[Any]]:
    tensors, context = _flatten(operator)
    return [(_pytree.SequenceKey(i), tensor) for i, tensor in enumerate(tensors)], context


def _unflatten(tensors: Iterable[Tensor], context: list[Any]) -> GraphOperator:
    operator = object.__new__(GraphOperator)
    operator._order, *parts = tensors
    matrices = tuple(Csr(*parts[i : i + 3]) for i in range(0, len(parts), 3))
    operator._exact, operator._single = (
        matrices[: len(matrices) // 2],
        matrices[len(matrices) // 2 :],
    )
    operator._lambda_max, operator._spectrum = context[0], Spectrum(*context[1:])
    return operator


_pytree.register_pytree_node(
    GraphOperator,
    _flatten,
    _unflatten,
    serialized_type_name="dfnets.GraphOperator",
    flatten_with_keys_fn=_flatten_with_keys,
)
