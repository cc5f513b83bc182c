"""Load, call, test and diagnose native ML extensions.

import opdock

lib = opdock.load_library("libdemo.so")
y = lib.scale_rows(x, scale, alpha=2.0)
out = opdock.load_model("model.onnx").run({"x": x})
print(opdock.check("libother.so"), opdock.doctor())
"""

import importlib as _importlib
from importlib.util import find_spec as _find_spec
from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import _native, _trial
from ._diagnose import Report, check, explain
from ._errors import ArgumentError, DeviceError, Error, LoadError, RunError
from ._library import Library, Op
from ._model import Model, Port
from ._native import Tensor
from ._runtime import Runtime, copy, doctor, load_library, load_model, op
from ._tensors import TensorLike

__all__ = [
    "ArgumentError",
    "DeviceError",
    "Error",
    "Library",
    "LoadError",
    "Model",
    "Op",
    "Port",
    "Report",
    "RunError",
    "Runtime",
    "Tensor",
    "TensorLike",
    "check",
    "copy",
    "doctor",
    "explain",
    "load_library",
    "load_model",
    "op",
]
__version__: str = _native.VERSION

_native.set_trial_script(*_trial.command())

for _class in (
    ArgumentError,
    DeviceError,
    Error,
    Library,
    LoadError,
    Model,
    Op,
    Port,
    Report,
    RunError,
    Runtime,
):
    _class.__module__ = __name__

if _TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        # PyTorch takes seconds to import, and may not be installed.
        if name == "torch":
            if _find_spec("torch") is None:
                raise AttributeError("opdock.torch needs PyTorch, which is not installed")
            return _importlib.import_module("opdock.torch")
        raise AttributeError(f"module 'opdock' has no attribute {name!r}")
