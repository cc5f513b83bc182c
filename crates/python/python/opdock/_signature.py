"""An op's signature as data, and as Python shows one."""

import inspect
import json
import keyword
from collections.abc import Collection
from typing import Any, NamedTuple

from ._tensors import TensorLike

Size = Any
"""A number, a name, or a list that starts with what it is, such as `["Mul", 2, "d"]` or `["group", "s"]`."""

ATTRIBUTE_TYPES: dict[str, Any] = {"int": int, "float": float, "bool": bool, "string": str, "bytes": bytes}


class TensorParam(NamedTuple):
    name: str
    element: str
    is_generic: bool
    dims: list[Size]
    length: Size | None
    """The number of tensors, if it is a list."""
    is_optional: bool
    is_mut: bool
    is_strided: bool
    is_host: bool


class AttrParam(NamedTuple):
    name: str
    type: str
    type_var: str | None
    is_optional: bool


class Signature:
    def __init__(self, text: str, defaults: dict[str, Any]) -> None:
        data = json.loads(text)
        self.name: str = data["name"]
        self.text: str = data["text"]
        self.doc: str = data["doc"]
        self.inputs = [TensorParam(**param) for param in data["inputs"]]
        self.attrs = [AttrParam(**param) for param in data["attrs"]]
        self.outputs = [TensorParam(**param) for param in data["outputs"]]
        self.defaults = defaults
        self.names = {param.name for group in (self.inputs, self.attrs, self.outputs) for param in group}

    def for_python(self) -> inspect.Signature:
        """Inputs go by position or by name, and attributes and outputs by name."""
        empty, parameters = inspect.Parameter.empty, []

        def add(name: str, annotation: Any, default: Any, is_named: bool = True) -> None:
            kind = inspect.Parameter.KEYWORD_ONLY if is_named else inspect.Parameter.POSITIONAL_OR_KEYWORD
            name = spelt(name, self.names)
            parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))

        for place, tensor in enumerate(self.inputs):
            may_omit = all(later.is_optional for later in self.inputs[place:])
            add(tensor.name, _annotation(tensor), None if may_omit else empty, is_named=False)
        for attr in self.attrs:
            item = ATTRIBUTE_TYPES[attr.type.removesuffix("[]")]
            annotation = list[item] if attr.type.endswith("[]") else item  # type: ignore[valid-type]
            add(attr.name, annotation, self.defaults.get(attr.name, None if attr.is_optional else empty))
        for tensor in self.outputs:
            add(tensor.name, _annotation(tensor), None)
        for name in ("out", "stream", "device")[0 if self.outputs else 1 :]:
            if name not in self.names:
                add(name, empty, None)
        return inspect.Signature(parameters)


def _annotation(tensor: TensorParam) -> Any:
    return TensorLike if tensor.length is None else list[TensorLike]


def spelt(name: str, taken: Collection[str] = ()) -> str:
    """A name that Python reserves gets a `_`."""
    if keyword.iskeyword(name):
        name += "_"
        while name in taken:
            name += "_"
    return name
