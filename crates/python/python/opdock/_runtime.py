"""A runtime, and the functions that use the process's own."""

import functools
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from . import _native
from ._diagnose import Report
from ._errors import LoadError
from ._library import Library, Op, Recipe
from ._model import Model
from ._native import Tensor
from ._tensors import TensorLike


class Runtime:
    """Libraries, with the ops, devices and backends that they provide.

    The package's functions use one that is made on first use. Make another for other settings, or to
    keep libraries with the same names apart. What it returns may outlive it.

    `threads` is the most that one kernel or model uses, and 0 means one for each CPU. With `trial`, each
    library is loaded in a child process first. With `require_gpu`, no model falls back to the CPU.
    """

    def __init__(self, *, threads: int = 0, trial: bool = True, require_gpu: bool = False) -> None:
        onnxruntime = _packaged("onnxruntime", "capi", "onnxruntime")
        self._runtime = _native.Runtime(threads, trial, require_gpu, onnxruntime)
        self._has_trial = trial
        self._libraries: list[tuple[list[_native.Module], Library]] = []

    def load_library(
        self, path: str | os.PathLike[str], *, signatures: Iterable[str] = (), override: bool = False
    ) -> Library:
        """Loads a library of any kind, or each plugin in a folder. The same file gives the same object.

        The library runs with the process's full rights. `signatures` declares the functions of a TVM FFI
        library as ops. With `override`, it may take names that another library has.
        """
        if not os.fspath(path):
            # It may be a variable that is not set, and must not stand for the working directory.
            raise LoadError("cannot load a library: its path is empty", "not_found")
        path = os.fspath(Path(os.fsdecode(path)).absolute())
        signatures = [signatures] if isinstance(signatures, str) else list(signatures)
        recipe: Recipe = functools.partial(load_library, signatures=signatures, override=override), (path,)
        kind, needs = _native.describe(path) or (None, [])
        for file in Path(path).iterdir() if os.path.isdir(path) and os.access(path, os.R_OK) else ():
            found = _native.describe(file)
            needs += found[1] if found and found[0] == "plugin" else []
        is_for_torch = kind in ("torch", "torch-unstable")
        if (is_for_torch or any(map(_is_of_torch, needs))) and _is_installed("torch"):
            # Once another copy or a stand-in has taken the names of its libraries, PyTorch cannot load.
            try:
                importlib.import_module("torch")
            except Exception as error:
                message = f"cannot load {path}\n  it needs PyTorch, which is installed but fails: {error}"
                raise LoadError(message, help="repair PyTorch; opdock.explain may say how") from error
            if is_for_torch:
                from . import _torch_library

                return _torch_library.load(path, self._has_trial, recipe)

        tvm_ffi = _packaged("tvm_ffi", "lib", "tvm_ffi") if kind == "tvm-ffi" else None
        modules = self._runtime.load(path, override, signatures, tvm_ffi)
        library = self._known(modules)
        if library is None:
            ops = [Op(handle) for module in modules for handle in module.ops(self._runtime)]
            title = ", ".join("{} ({}, {})".format(*module.describe()) for module in modules)
            # If two threads get here, both return the one that was appended first.
            self._libraries.append((modules, Library(ops, title, recipe)))
            library = self._known(modules)
        assert library is not None
        return library

    def _known(self, modules: list[_native.Module]) -> Library | None:
        return next((library for known, library in self._libraries if known == modules), None)

    def op(self, name: str) -> Op:
        """The op of this full name, such as `base::softmax`, with the kernels that it has now."""
        found = Op(self._runtime.op(name))
        owners = [library for _, library in self._libraries if name in library._ops]
        found._recipe = _op_after, (owners, name)
        return found

    def load_model(
        self,
        model: str | os.PathLike[str] | bytes,
        *,
        backend: str | None = None,
        device: str | None = None,
        provider: str | None = None,
        format: str | None = None,
        options: Mapping[str, object] | None = None,
        provider_options: Mapping[str, object] | None = None,
    ) -> Model:
        """Compiles a model from a path, a URI or its bytes, on the first device and backend that take it.

        `backend`, `device` and `provider` each ask for exactly that one. `format` is for a model whose file
        name does not tell.
        """
        if not isinstance(model, bytes) and "://" not in (model := os.fspath(model)):
            model = os.fspath(Path(model).absolute())
        choices = {
            "backend": backend,
            "device": device and str(device),
            "provider": provider,
            "format": format,
        }
        compile = functools.partial(
            self._runtime.load_model, model, list(choices.values()), _pairs(options), _pairs(provider_options)
        )
        settings = {**choices, "options": options, "provider_options": provider_options}
        # A model may use the ops and the backends of any library that was loaded before it.
        return Model(compile, (_model_after, ([library for _, library in self._libraries], model, settings)))

    def copy(self, tensor: TensorLike, device: str) -> Tensor:
        """A contiguous copy of a tensor, on a device such as `cpu` or `cuda:0`."""
        return self._runtime.copy(tensor, str(device))

    def doctor(self) -> Report:
        """What this machine can do: each library, device and backend, what is chosen, and why."""
        text, data, is_ok = self._runtime.report()
        return Report(is_ok, text.rstrip(), json.loads(data))


def _pairs(options: Mapping[str, object] | None) -> list[tuple[str, str]]:
    items = (options or {}).items()
    return [(key, str(int(value) if isinstance(value, bool) else value)) for key, value in items]


def _is_of_torch(dependency: str) -> bool:
    stem = os.path.basename(dependency).removeprefix("lib").partition(".")[0]
    return stem in ("torch", "torch_cpu", "torch_cuda", "torch_hip", "torch_python", "c10", "c10_cuda")


def _is_installed(package: str) -> bool:
    return sys.modules.get(package) is not None or _folder(package) is not None


def _folder(package: str) -> Path | None:
    """Where a package would be imported from. A bare folder of its name does not count."""
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin).parent if spec and spec.origin and spec.submodule_search_locations else None


def _packaged(package: str, subfolder: str, stem: str) -> Path | None:
    """The library that an installed package has, unless its variable names another."""
    folder = _folder(package)
    if folder is None or os.environ.get(f"OPDOCK_{stem.upper()}_LIBRARY"):
        return None
    patterns = f"lib{stem}.so*", f"lib{stem}.*dylib", f"{stem}.dll"
    return next((file for pattern in patterns for file in sorted((folder / subfolder).glob(pattern))), None)


_own: list[Runtime] = []


def _default() -> Runtime:
    # No lock is needed, and so a fork cannot leave one held.
    if not _own:
        _own.append(Runtime())
    return _own[0]


def _op_after(libraries: list[Library], name: str) -> Op:
    """Unpickling has loaded the libraries by now."""
    return op(name)


def _model_after(libraries: list[Library], model: str | bytes, settings: dict[str, Any]) -> Model:
    """Unpickling has loaded the libraries by now."""
    return load_model(model, **settings)


def load_library(
    path: str | os.PathLike[str], *, signatures: Iterable[str] = (), override: bool = False
) -> Library:
    """Loads a library of any kind, or each plugin in a folder. See `Runtime.load_library`."""
    return _default().load_library(path, signatures=signatures, override=override)


def op(name: str) -> Op:
    """The op of this full name, such as `base::softmax`."""
    return _default().op(name)


def load_model(
    model: str | os.PathLike[str] | bytes,
    *,
    backend: str | None = None,
    device: str | None = None,
    provider: str | None = None,
    format: str | None = None,
    options: Mapping[str, object] | None = None,
    provider_options: Mapping[str, object] | None = None,
) -> Model:
    """Compiles a model from a path, a URI or its bytes. See `Runtime.load_model`."""
    return _default().load_model(
        model,
        backend=backend,
        device=device,
        provider=provider,
        format=format,
        options=options,
        provider_options=provider_options,
    )


def copy(tensor: TensorLike, device: str) -> Tensor:
    """A contiguous copy of a tensor, on a device such as `cpu` or `cuda:0`."""
    return _default().copy(tensor, device)


def doctor() -> Report:
    """What this machine can do: each library, device and backend, what is chosen, and why."""
    return _default().doctor()
