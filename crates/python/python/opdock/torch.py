"""A library's ops as PyTorch ops, which `torch.compile` can trace."""

import math
from typing import Any

import torch

from ._errors import logger
from ._library import Library, Op
from ._shapes import Solution
from ._signature import AttrParam, TensorParam, spelt
from ._tensors import DTYPES, as_torch

__all__ = ["register"]

TYPES = {"int": "SymInt", "float": "float", "bool": "bool", "string": "str", "bytes": "str"}

# PyTorch drops an op whose definition is not kept.
_registered: dict[str, tuple[Op, Any]] = {}


def register(library: Library | Op) -> dict[str, Any]:
    """Makes each op of a library, or one op, `torch.ops.NAMESPACE.OP`. It can be repeated.

    A dot in a namespace becomes `_`. The result has each op's `torch.library.CustomOpDef` by its full
    name, for adding a gradient with `register_autograd`. An op with a tensor of a type that PyTorch lacks
    is left out, with a warning.
    """
    definitions = {}
    for op in library if isinstance(library, Library) else [library]:
        # The ops of a library that was built for PyTorch are there already.
        if not isinstance(op, Op):
            continue
        tensors = op._signature.inputs + op._signature.outputs
        if lacking := [
            it.element for it in tensors if not it.is_generic and it.element not in (*DTYPES, "_")
        ]:
            logger.warning(
                "%s is not registered with PyTorch, which has no tensors of %s", op.name, lacking[0]
            )
            continue
        if op.name not in _registered or _registered[op.name][0] is not op:
            _registered[op.name] = op, _Adapter(op).define()
        definitions[op.name] = _registered[op.name][1]
    return definitions


class _Adapter:
    """One op in PyTorch's terms. Its schema has the inputs, the attributes, and a flag for each optional output."""

    def __init__(self, op: Op) -> None:
        self.op, self.signature = op, op._signature
        self.names = {name: spelt(name, self.signature.names) for name in self.signature.names}

    def define(self) -> Any:
        definition = torch.library.custom_op(
            self.op.name.replace(".", "_"),
            self.run,
            mutates_args=[self.names[it.name] for it in self.signature.inputs if it.is_mut],
            schema=self.schema(),
        )
        definition.register_fake(self.fake)
        return definition

    def schema(self) -> str:
        inputs, outputs = self.signature.inputs, self.signature.outputs
        parameters = []
        for place, tensor in enumerate(inputs):
            default = "=None" if all(later.is_optional for later in inputs[place:]) else ""
            alias = f"(a{place}!)" if tensor.is_mut else ""
            form = ("" if tensor.length is None else "[]") + ("?" if tensor.is_optional else "")
            parameters.append(f"Tensor{alias}{form} {self.names[tensor.name]}{default}")
        named = [self.attribute(attr) for attr in self.signature.attrs]
        named += [f"bool {self.names[it.name]}=False" for it in outputs if it.is_optional]
        results = ["Tensor" if it.length is None else "Tensor[]" for it in outputs]
        returned = results[0] if len(results) == 1 else f"({', '.join(results)})"
        return f"({', '.join(parameters + ['*'] * bool(named) + named)}) -> {returned}"

    def attribute(self, attr: AttrParam) -> str:
        name, default = self.names[attr.name], self.signature.defaults.get(attr.name)
        item = attr.type.removesuffix("[]")
        kind = "ScalarType" if attr.type_var else TYPES[item] + attr.type[len(item) :]
        if isinstance(default, (int, float)) and math.isfinite(default):
            return f"{kind} {name}={default!r}"
        # A schema cannot write every default, so `None` stands for the others.
        return f"{kind} {name}" if default is None and not attr.is_optional else f"{kind}? {name}=None"

    def split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The inputs and the keywords that were given, by their names in the signature."""
        padded = args + (None,) * len(self.signature.inputs)
        inputs = {it.name: value for it, value in zip(self.signature.inputs, padded, strict=False)}
        named = {own: kwargs[name] for own, name in self.names.items() if kwargs.get(name) is not None}
        return inputs, named

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs, named = self.split(args, kwargs)
        copies: list[tuple[Any, Any]] = []

        def plain(param: TensorParam, value: Any) -> Any:
            # A PyTorch op takes any layout, and a compiler chooses layouts freely.
            if value is None or isinstance(value, (list, tuple)):
                return value and [plain(param, item) for item in value]
            tensor = value.detach() if value.requires_grad else value
            usable = tensor.resolve_conj().resolve_neg()
            usable = usable if param.is_strided else usable.contiguous()
            if param.is_mut and usable is not tensor:
                copies.append((tensor, usable))
            return usable

        results = self.op(*(plain(it, inputs[it.name]) for it in self.signature.inputs), **named)
        for tensor, copy in copies:
            tensor.copy_(copy)

        def result(param: TensorParam, value: Any) -> Any:
            if value is None:
                return self.absent(param)
            if isinstance(value, list):
                return [result(param, item) for item in value]
            return value if isinstance(value, torch.Tensor) else as_torch(value)

        outputs = self.signature.outputs
        results = results if len(outputs) > 1 else [results] * len(outputs)
        return _returned([result(*pair) for pair in zip(outputs, results, strict=True)])

    def fake(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs, named = self.split(args, kwargs)
        solution = Solution(self.signature, inputs, named)
        device = torch.device("cpu")
        for param in reversed(self.signature.inputs):
            value = inputs[param.name]
            first = value if param.length is None else next(iter(value or ()), None)
            if first is not None and not param.is_host:
                device = first.device

        def result(param: TensorParam) -> Any:
            if param.is_optional and not named.get(param.name):
                return self.absent(param)
            place = "cpu" if param.is_host else device
            count = 1 if param.length is None else int(solution.size(param, param.length))
            shapes = [list(solution.shape(param)) for _ in range(count)]
            made = [torch.empty(shape, dtype=solution.dtype(param), device=place) for shape in shapes]
            return made[0] if param.length is None else made

        return _returned([result(param) for param in self.signature.outputs])

    def absent(self, param: TensorParam) -> Any:
        """An op that changes an input cannot be compiled if it may return `None`."""
        return torch.empty(0, dtype=torch.float32, device="cpu") if param.length is None else []


def _returned(results: list[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0] if results else None
