"""Conversions of arguments and results, for all but the plain cases that the native module does itself."""

import numbers
import operator
import re
import sys
from typing import Any, Protocol

from . import _native
from ._errors import ArgumentError

# The array types that results can have, as the native module numbers them.
NUMPY, TORCH, OTHER = range(3)
# DLPack's numbers for devices.
CPU, CUDA, ROCM = 1, 2, 10
VERSION = (1, 1)

# The element types of signatures, with the names that NumPy and PyTorch give them.
DTYPES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "c64": "complex64",
    "c128": "complex128",
}
OWN_NAMES = {theirs: ours for ours, theirs in DTYPES.items()}


class TensorLike(Protocol):
    """Anything that has DLPack's methods, such as a NumPy array or a PyTorch tensor."""

    def __dlpack_device__(self) -> Any: ...


def numpy_parts() -> tuple[Any, Any, list[tuple[str, Any]]]:
    """For the native module: NumPy's C API, its array type, and its built-in types in their order."""
    numpy = sys.modules["numpy"]
    core = sys.modules.get("numpy._core._multiarray_umath") or sys.modules["numpy.core._multiarray_umath"]
    known = {
        dtype.num: (OWN_NAMES.get(dtype.name, ""), dtype) for dtype in map(numpy.dtype, "?bBhHiIlLqQefdFD")
    }
    return core._ARRAY_API, numpy.ndarray, [known.get(number, ("", None)) for number in range(max(known) + 1)]


def export(value: Any, is_written: bool, stream: int | None, subject: str) -> tuple[Any, int, int | None]:
    """A capsule or an `opdock.Tensor` for an argument, its array type, and the stream to use it on."""
    if isinstance(value, _native.Tensor):
        return value, OTHER, stream
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    try:
        if torch and isinstance(value, getattr(torch, "Tensor", ())):
            return _export_torch(torch, value, is_written, stream, subject)
        if numpy and isinstance(value, (numpy.ndarray, numpy.generic)):
            return _export_numpy(numpy, value, is_written, subject), NUMPY, stream
        if hasattr(value, "__dlpack__") and not isinstance(value, type):
            return _capsule(value, stream), OTHER, stream
    except ArgumentError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        of_type = f", of {value.dtype}," if hasattr(value, "dtype") else ""
        raise ArgumentError(f"{subject}{of_type} cannot be shared by DLPack: {error}") from error
    raise ArgumentError(
        f"{subject} is of type {type(value).__name__}, and not a tensor",
        help="pass an array with the right element type, such as numpy.array(value, numpy.float32)",
    )


def _capsule(value: Any, stream: int | None) -> Any:
    """Has the producer order its own work before that on `stream`."""
    kind = value.__dlpack_device__()[0] if hasattr(value, "__dlpack_device__") else CPU
    # The default stream is 1 for CUDA, and 0 for ROCm. Other devices have none.
    options = {"stream": stream or int(kind == CUDA)} if kind in (CUDA, ROCM) else {}
    try:
        return value.__dlpack__(max_version=VERSION, **options)
    except TypeError:
        return value.__dlpack__(**options)


def _export_numpy(numpy: Any, value: Any, is_written: bool, subject: str) -> Any:
    if isinstance(value, numpy.generic):
        if is_written:
            raise ArgumentError(f"{subject} is a NumPy scalar, which cannot be written")
        value = numpy.asarray(value)
    masked = sys.modules.get("numpy.ma")
    if masked and masked.is_masked(value):
        raise ArgumentError(f"{subject} has masked elements", help="fill them, with x.filled()")
    if value.dtype.kind in "UOT":
        if is_written:
            raise ArgumentError(f"{subject} holds strings or objects, which cannot be written in place")
        items = value.ravel().tolist()
        if all(isinstance(item, str) for item in items):
            return _native.strings(items, value.shape)
    return _capsule(value, None)


def _export_torch(
    torch: Any, value: Any, is_written: bool, stream: int | None, subject: str
) -> tuple[Any, int, int | None]:
    if value.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            f"{subject} requires a gradient, which this call would lose",
            help="pass x.detach(), or call under torch.no_grad()",
        )
    if value.is_neg() or value.is_conj():
        help = "pass x.resolve_conj().resolve_neg()"
        raise ArgumentError(f"{subject} is negated or conjugated lazily", help=help)
    if is_written and not value.is_inference():
        # Autograd then notices if it has saved the old values.
        torch.autograd.graph.increment_version(value)
    if value.is_cuda:
        current = torch.cuda.current_stream(value.device).cuda_stream
        if stream not in (None, current):
            return _capsule(value.detach(), stream), TORCH, stream
        stream = current
    # A capsule points at its tensor's own sizes, which the caller could change during a run.
    return torch.utils.dlpack.to_dlpack(value.detach()), TORCH, stream


def as_torch(tensor: _native.Tensor) -> Any:
    """A result for a caller who uses PyTorch."""
    if tensor.__dlpack_device__()[0] not in (CPU, CUDA, ROCM):
        return tensor
    return sys.modules["torch"].from_dlpack(tensor)


def as_numpy(tensor: _native.Tensor) -> Any:
    """A result on the CPU for a caller who uses NumPy."""
    return tensor if re.match("bf|f8|[iuf]4", tensor.dtype) else as_array(tensor)


def as_array(tensor: _native.Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    """`numpy.asarray` of a result."""
    import numpy

    if tensor.__dlpack_device__()[0] != CPU:
        raise ArgumentError(f"the tensor is on {tensor.device}", help='fetch it with opdock.copy(x, "cpu")')
    if tensor.dtype == "str":
        array = numpy.array(tensor._strings(), dtype=object).reshape(tensor.shape)
    else:
        array = numpy.from_dlpack(tensor)
    if copy is False and (tensor.dtype == "str" or (dtype is not None and array.dtype != dtype)):
        raise ArgumentError("the tensor cannot become that array without a copy")
    return numpy.array(array, dtype) if copy else numpy.asarray(array, dtype)


def attribute(value: Any, kind: str, subject: str) -> Any:
    """An attribute's value as exactly the Python type for `kind`. Nothing is rounded or parsed."""
    try:
        return _convert(value, kind)
    except (TypeError, OverflowError):
        text = repr(value)
        shown = text if len(text) <= 40 else f"a value of type {type(value).__name__}"
        raise ArgumentError(f"{subject} must be of type {kind}, but is {shown}") from None


def _convert(value: Any, kind: str) -> Any:
    if kind == "dtype":
        name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
        return OWN_NAMES.get(name, name)
    if kind == "bytes":
        return value.encode() if isinstance(value, str) else bytes(memoryview(value))
    if hasattr(value, "tolist"):
        value = value.tolist()
    if kind.endswith("[]"):
        if isinstance(value, (list, tuple, range)):
            return [_convert(item, kind[:-2]) for item in value]
    elif isinstance(value, bool):
        if kind == "bool":
            return value
    elif kind == "int":
        return int(operator.index(value))
    elif kind == "float" and isinstance(value, numbers.Real):
        if not isinstance(value, int) or float(value) == value:
            return float(value)
    elif kind == "string" and isinstance(value, str):
        return value
    raise TypeError
