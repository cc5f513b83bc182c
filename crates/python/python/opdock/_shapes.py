"""The types and shapes of an op's outputs, from its signature alone.

Sizes may be PyTorch's symbolic integers, so the code avoids asking anything about their values. The real
call makes the full check.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ._errors import ArgumentError
from ._signature import Signature, Size, TensorParam
from ._tensors import DTYPES

GROUPS = ("group", "broadcast", "dynamic_group")
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "Rem": operator.mod,
    "CeilDiv": lambda a, b: (a + b - 1) // b,
    "Min": torch.sym_min,
    "Max": torch.sym_max,
}


def kind(size: Size) -> str | None:
    return size[0] if isinstance(size, list) else None


class Solution:
    """The letters, groups and type variables of one call."""

    def __init__(self, signature: Signature, inputs: dict[str, Any], attrs: dict[str, Any]) -> None:
        self.about = f"cannot call {signature.name}"
        given = {**signature.defaults, **attrs}
        self.values: dict[str, Any] = {
            name: int(value) if isinstance(value, bool) else value for name, value in given.items()
        }
        self.types: dict[str, Any] = {}
        self.equations: list[tuple[str, Size, Any]] = []
        self.broadcasts: dict[str, list[Any]] = {}

        for param in signature.inputs:
            value = inputs[param.name]
            tensors = [] if value is None else [value] if param.length is None else value
            if tensors and param.length is not None:
                self.equations.append((param.name, param.length, len(tensors)))
            for tensor in tensors:
                self.read(param, tensor)
        for name, shapes in self.broadcasts.items():
            if name not in self.values:
                self.values[name] = list(torch.broadcast_shapes(*shapes))
        for attr in signature.attrs:
            if attr.type_var and attr.name in attrs:
                self.types[attr.type_var] = attrs[attr.name]
            elif attr.type_var and attr.name in signature.defaults:
                self.types.setdefault(attr.type_var, getattr(torch, DTYPES[signature.defaults[attr.name]]))
        self.solve()

    def read(self, param: TensorParam, tensor: Any) -> None:
        if param.is_generic:
            self.types.setdefault(param.element, tensor.dtype)
        dims, shape = list(param.dims), list(tensor.shape)
        group = next((place for place, dim in enumerate(dims) if kind(dim) in GROUPS), None)
        if len(shape) != len(dims) if group is None else len(shape) < len(dims) - 1:
            raise ArgumentError(f"{self.about}: {param.name} has the wrong rank, {len(shape)}")
        if group is not None:
            how, name = dims.pop(group)
            end = group + len(shape) - len(dims)
            if how == "broadcast":
                self.broadcasts.setdefault(name, []).append(shape[group:end])
            elif name:
                self.values.setdefault(name, shape[group:end])
            del shape[group:end]
        self.equations += [
            (param.name, *pair) for pair in zip(dims, shape, strict=True) if pair[0] != ["any"]
        ]

    def solve(self) -> None:
        """Letters that stand alone go first, so that they need no arithmetic."""
        pending = sorted(self.equations, key=lambda equation: isinstance(equation[1], list))
        while pending:
            left = [equation for equation in pending if not self.match(*equation)]
            if len(left) == len(pending):
                break
            pending = left

    def match(self, tensor: str, size: Size, value: Any) -> bool:
        """Checks a size against its value, or learns its one unknown. False if it must wait for others."""
        if (known := self.evaluate(size)) is not None:
            torch._check(
                known == value, lambda: f"{self.about}: {tensor} has size {value} in place of {known}"
            )
            return True
        if isinstance(size, str):
            self.values[size] = value
            return True
        if kind(size) not in ("Add", "Sub", "Mul"):
            return False
        how, left, right = size
        a, b = self.evaluate(left), self.evaluate(right)
        unknown, known = (left, b) if a is None else (right, a)
        if known is None or (how == "Mul" and isinstance(known, int) and known == 0):
            return False
        if how == "Sub":
            return self.match(tensor, unknown, value + b if a is None else a - value)
        return self.match(tensor, unknown, value - known if how == "Add" else value // known)

    def evaluate(self, size: Size) -> Any:
        """`None` if a name in it has no value yet."""
        if not isinstance(size, list):
            return self.values.get(size) if isinstance(size, str) else size
        how, *rest = size
        if how in OPERATORS:
            a, b = map(self.evaluate, rest)
            return None if a is None or b is None else OPERATORS[how](a, b)
        if how == "Bits":
            return self.types[rest[0]].itemsize * 8 if rest[0] in self.types else None
        if (group := self.values.get(rest[0])) is None:
            return None
        return group[rest[1]] if how == "Index" else len(group) if how == "Rank" else math.prod(group)

    def size(self, param: TensorParam, size: Size) -> Any:
        value = self.values.get(size[1]) if kind(size) == "group" else self.evaluate(size)
        if value is None:
            raise ArgumentError(f"{self.about}: its arguments do not give the shape of {param.name}")
        return value

    def shape(self, param: TensorParam) -> Iterator[Any]:
        for dim in param.dims:
            if kind(dim) == "dynamic_group":
                raise ArgumentError(
                    f"{self.about} while tracing: only its kernel knows the rank of {param.name}"
                )
            if kind(dim) == "dynamic":
                yield torch.library.get_ctx().new_dynamic_size()
            elif kind(dim) == "group":
                yield from self.size(param, dim)
            else:
                yield self.size(param, dim)

    def dtype(self, param: TensorParam) -> Any:
        return self.types[param.element] if param.is_generic else getattr(torch, DTYPES[param.element])
