"""Libraries that were built for PyTorch, in a process that has the real one.

opdock's stand-in for PyTorch cannot share a process with it. So PyTorch loads the library and runs its ops.
"""

import inspect
import os
import subprocess
import sys
from typing import Any, cast

import torch

from . import _native, _tensors
from ._diagnose import explain
from ._errors import ArgumentError, LoadError, RunError
from ._library import Library, Op, Recipe
from ._signature import spelt

LIST_OPS = """
import sys
sys.path[:] = sys.argv[2:]
import torch
before = set(torch._C._dispatch_get_all_op_names())
torch.ops.load_library(sys.argv[1])
print("", *set(torch._C._dispatch_get_all_op_names()) - before, sep="\\nop ")
"""

_loaded: dict[tuple[int, int], Library] = {}


def load(path: str, has_trial: bool, recipe: Recipe) -> Library:
    status = os.stat(path)
    file = status.st_dev, status.st_ino
    if file not in _loaded:
        if has_trial:
            _native.rehearse(path)
        before = set(torch._C._dispatch_get_all_op_names())
        try:
            torch.ops.load_library(path)
        except OSError as error:
            raise explain(error) from error
        names = set(torch._C._dispatch_get_all_op_names()) - before or _listed_elsewhere(path)
        ops = [cast(Op, TorchOp(name)) for name in sorted(names)]
        _loaded.setdefault(file, Library(ops, f"{path} (run by PyTorch)", recipe))
    return _loaded[file]


def _listed_elsewhere(path: str) -> set[str]:
    """The ops of a library that was loaded before, as by `import torchvision`. PyTorch does not keep that."""
    command = [sys.executable, "-c", LIST_OPS, path, *map(str, sys.path)]
    ended = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
    )
    if ended.returncode != 0:
        raise LoadError(f"cannot list the ops of {path}: {ended.stderr.strip()}")
    return {line[3:] for line in ended.stdout.splitlines() if line.startswith("op ")}


class TorchOp:
    """An op of PyTorch's dispatcher that is called as an `Op` is: tensors first, and the rest by name."""

    _recipe: Recipe

    def __init__(self, name: str) -> None:
        namespace, _, rest = name.partition("::")
        short, _, overload = rest.partition(".")
        self._op = getattr(getattr(getattr(torch.ops, namespace), short), overload or "default")
        self.name, self.__name__ = name, rest.replace(".", "_")
        self.signature = self.__doc__ = str(self._op._schema)

        arguments = self._op._schema.arguments
        self._names = {spelt(it.name): it.name for it in arguments}
        tensors = [it for it in arguments if "Tensor" in str(it.type)]
        empty, parameters = inspect.Parameter.empty, []
        for place, argument in enumerate(tensors):
            may_omit = all(str(later.type).startswith("Optional") for later in tensors[place:])
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            parameters.append(
                inspect.Parameter(spelt(argument.name), kind, default=None if may_omit else empty)
            )
        for argument in arguments:
            if "Tensor" not in str(argument.type):
                default = None if str(argument.type).startswith("Optional") else empty
                default = argument.default_value if argument.has_default_value() else default
                parameters.append(
                    inspect.Parameter(spelt(argument.name), inspect.Parameter.KEYWORD_ONLY, default=default)
                )
        self.__signature__ = inspect.Signature(parameters)
        self._is_written = {it.name: bool(it.alias_info and it.alias_info.is_write) for it in tensors}

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        about = f"cannot call {self.name}"
        try:
            bound = self.__signature__.bind(*positional, **named)
        except TypeError as error:
            raise ArgumentError(f"{about}: {error}", help=f"its schema is {self.signature}") from None
        bound.apply_defaults()
        families = []

        def lend(name: str, value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return [lend(name, item) for item in value]
            if value is None or isinstance(value, torch.Tensor):
                families.extend([] if value is None else [_tensors.TORCH])
                return value
            families.append(_tensors.export(value, self._is_written[name], None, f"{about}: {name}")[1])
            if families[-1] == _tensors.NUMPY:
                value = sys.modules["numpy"].asarray(value)
                if self._is_written[name] and not value.flags.writeable:
                    raise ArgumentError(f"{about}: {name} is read-only, but is written")
                # PyTorch aborts the process on a negative stride.
                if any(stride < 0 for stride in value.strides):
                    raise ArgumentError(f"{about}: {name} has a negative stride", help="pass x.copy()")
            return torch.from_dlpack(value)

        def deliver(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return type(value)(map(deliver, value))
            is_array = families[:1] == [_tensors.NUMPY] and isinstance(value, torch.Tensor)
            return value.numpy() if is_array else value

        given = {self._names[name]: value for name, value in bound.arguments.items()}
        given = {
            name: lend(name, value) if name in self._is_written else value for name, value in given.items()
        }
        try:
            return deliver(self._op(**given))
        except RuntimeError as error:
            raise RunError(f"{self.name} failed: {error}", "kernel_failed") from error

    def __repr__(self) -> str:
        return f"<opdock.Op {self.signature}>"

    def __reduce__(self) -> Recipe:
        return self._recipe
