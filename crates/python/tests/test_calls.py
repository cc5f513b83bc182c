"""Calling ops."""

import inspect
import logging
import pydoc

import numpy as np
import pytest

import opdock
from conftest import Foreign, f32, library

X, SCALE = f32([[1, 2, 3], [4, 5, 6]]), f32([1, 10])


def test_numpy_in_gives_numpy_out(demo):
    y = demo.scale_rows(X, SCALE, alpha=2.0)
    assert type(y) is np.ndarray and y.dtype == np.float32 and y.flags.writeable
    assert y.tolist() == [[2, 4, 6], [80, 100, 120]]
    assert np.array_equal(demo.scale_rows(scale=SCALE, x=X, alpha=np.float32(2)), y)
    assert np.array_equal(demo.scale_rows(X, SCALE, alpha=2), y)


def test_an_op_has_a_docstring_and_a_signature(demo, forms):
    assert demo.scale_rows.__doc__ == f"{demo.scale_rows.signature}\n\nMultiplies each row by its own factor."
    assert "its own factor" in pydoc.render_doc(demo.scale_rows)
    parameters = inspect.signature(demo.scale_rows).parameters
    assert list(parameters)[:4] == ["x", "scale", "alpha", "y"]
    assert parameters["alpha"].default == 1.0 and parameters["alpha"].kind is inspect.Parameter.KEYWORD_ONLY
    assert list(inspect.signature(forms.add_bias).parameters)[:3] == ["x", "bias", "lambda_"]
    assert "scale_rows" in dir(demo)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1], np.s_[:, 1::2], np.s_[1]])
def test_nothing_is_copied(forms, view):
    x = X[view]
    y = forms.addresses(x)
    assert y.tolist() == [x.ctypes.data, y.ctypes.data]


@pytest.mark.parametrize("letter", "?bBhHiIlLqQefdFD")
def test_each_of_numpys_types_is_known_for_what_it_is(letter):
    x = np.ones(3, letter)
    assert np.asarray(opdock.copy(x, "cpu")).dtype == x.dtype
    name = opdock.copy(x, "cpu").dtype
    with pytest.raises(opdock.ArgumentError, match=rf"\b{name}\b"):
        library("probe").shout(x)


def test_any_other_tensor_gives_one_with_dlpack(forms):
    y = forms.addresses(Foreign(X))
    assert type(y) is opdock.Tensor and (y.shape, y.dtype, y.device) == ((2,), "i64", "cpu")
    for array in np.from_dlpack(y), np.from_dlpack(Foreign(y)), np.asarray(y):
        assert array.tolist() == [X.ctypes.data, array.ctypes.data]
    copy = np.from_dlpack(y, copy=True)
    assert copy[1] == array[1] != copy.ctypes.data
    own = opdock.copy(X, "cpu")
    forms.add_bias(own)
    assert np.array_equal(own, X + 1)


def test_outputs_can_be_supplied(demo, forms):
    for name in "y", "out":
        y = np.empty_like(X)
        assert demo.scale_rows(X, SCALE, **{name: y}) is y and y[1, 2] == 60
    places = np.empty(2, np.int64)
    values, same = forms.row_max(X, out=(None, places))
    assert same is places and places.tolist() == [2, 2] and values.tolist() == [3, 6]


def test_in_place_and_optional_arguments(forms):
    x = X.copy()
    assert forms.add_bias(x, f32([1, 2, 3]), lambda_=2) is None
    forms.add_bias(x, None, **{"lambda": -1.0})
    assert x.tolist() == [[2, 5, 8], [5, 8, 11]]
    # The op's own `out` is an input.
    x = f32([2, 4])
    assert forms.decay(out=x) == (3, None)
    assert forms.decay(x, old=True)[1].tolist() == [1, 2]


def test_lists_and_sizes_that_the_kernel_gives(demo, probe):
    assert demo.nonzero(f32([0, 3, 0, 1])).tolist() == [1, 3]
    assert demo.nonzero(f32([])).shape == (0,)
    hands, sizes, total = probe.deal([f32([1, 2]), f32([3])], total=True)
    assert [hand.tolist() for hand in hands] == [[1, 3], [2]] and sizes == [2, 1] and total == 3


def test_a_long_list_is_borrowed_whole(forms):
    assert forms.totals([f32([item, 1]) for item in range(100)]) == list(range(1, 101))


def test_every_type_of_attribute(probe, forms):
    def text(**attrs):
        return bytes(np.asarray(probe.attrs(**attrs))).decode()

    plain = text(count=3, real=2.0, flag=False, ints=[0, 1], reals=[1.0], flags=[True], names=["b"])
    loose = {"count": np.int8(3), "real": np.float64(2), "flag": np.False_, "ints": range(2)}
    assert text(**loose, reals=np.ones(1), flags=(True,), names=np.array(["b"])) == plain != text(count=3)
    assert bytes(np.asarray(probe.spell(data=bytearray(b"\xff\0")))) == b"\xff\0"
    for dtype in "i32", np.int32, np.dtype("int32"):
        assert forms.flatten(X, dtype=dtype).dtype == np.int32


def test_strings_and_scalars(probe):
    assert probe.shout(np.array([["a", "é"]])).tolist() == [["A", "É"]]
    assert probe.fill(np.float32(7), n=2).tolist() == [7, 7]


def test_a_read_only_array_can_be_read(demo):
    x = np.frombuffer(X.tobytes(), np.float32).reshape(2, 3)
    assert demo.scale_rows(x, SCALE)[1, 0] == 40


@pytest.mark.parametrize(
    ("positional", "named", "words"),
    [
        ((X.astype("f8"), SCALE), {}, "f64"),
        ((X.astype(">f4"), SCALE), {}, "x, of >f4, cannot be shared"),
        ((X.astype(object), SCALE), {}, "x, of object"),
        ((X, SCALE[:1]), {}, "scale"),
        ((np.asfortranarray(X), SCALE), {}, "help: pass a contiguous copy"),
        ((X, np.broadcast_to(f32(1), 2)), {}, "contiguous"),
        ((X, np.zeros(9, "u1")[1:].view("f4")), {}, "align"),
        ((np.ma.masked_less(X, 2), SCALE), {}, "masked"),
        ((X.tolist(), SCALE), {}, "x is of type list, and not a tensor"),
        ((X, 2.0), {}, "scale is of type float"),
        ((X, None), {}, "scale"),
        ((X,), {}, "scale"),
        ((X, SCALE, 2.0), {}, "go by name"),
        ((X, SCALE), {"x": X}, "x is given twice"),
        ((X, SCALE), {"alhpa": 2.0}, "no parameter alhpa; did you mean alpha?"),
        ((X, SCALE), {"alpha": "2"}, "alpha must be of type float, but is '2'"),
        ((X, SCALE), {"alpha": True}, "must be of type float"),
        ((X, SCALE), {"alpha": 2**53 + 1}, "must be of type float"),
        ((X, SCALE), {"out": X}, "memory"),
        ((X, SCALE), {"out": np.empty(6, "f4")}, "y"),
        ((X, SCALE), {"out": np.broadcast_to(X + 1, X.shape)}, "y is read-only"),
        ((X, SCALE), {"out": (X, X)}, "a tuple of 1"),
        ((X, SCALE), {"device": "no such"}, "no such"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(demo, positional, named, words):
    with pytest.raises(opdock.ArgumentError, match="^cannot call demo::scale_rows: ") as refusal:
        demo.scale_rows(*positional, **named)
    assert words in str(refusal.value) and refusal.value.code == "invalid_argument"
    assert isinstance(refusal.value, TypeError) and isinstance(refusal.value, ValueError)
    assert X[0, 0] == 1


def test_an_integer_is_never_rounded_or_wrapped(forms):
    for group in 2.0, 2**63, True:
        with pytest.raises(opdock.ArgumentError, match="group"):
            forms.block_sums(X, group=group)


def test_a_kernel_that_fails_or_panics_is_an_exception(probe):
    with pytest.raises(opdock.RunError, match="the disk is on fire") as failure:
        probe.fail()
    assert failure.value.code == "kernel_failed" and failure.value.help is None
    with pytest.raises(opdock.RunError, match="panicked"):
        probe.panic(X)


def test_a_device_that_is_missing_is_an_exception():
    with pytest.raises(opdock.DeviceError, match="npu") as failure:
        opdock.copy(X, "npu:0")
    assert failure.value.code == "device_failed"


def test_a_plugin_logs_to_python(probe, caplog):
    with caplog.at_level(logging.INFO, "opdock"):
        probe.log(text="100% done")
    assert "100% done" in caplog.text


def test_ops_by_name(demo):
    assert demo["demo::nonzero"] is demo.nonzero and "nonzero" in demo
    assert [op.name for op in demo] == ["demo::nonzero", "demo::scale_rows"]
    assert opdock.op("base::softmax")(f32([1, 1])).tolist() == [0.5, 0.5]
    with pytest.raises(AttributeError, match="no op scale_row; it has scale_rows"):
        _ = demo.scale_row
    with pytest.raises(opdock.Error, match="base::softmax") as unknown:
        opdock.op("base::softmx")
    assert unknown.value.code == "unknown_op"
    assert all(inspect.signature(op) for op in library("probe_cpp"))
