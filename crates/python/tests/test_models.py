"""Running models."""

import os

import numpy as np
import pytest

import opdock
from conftest import FIXTURES, f32, python

BACKENDS = ["onnxruntime", "rten"]
X = f32([[1, 1], [2, 2]])


@pytest.fixture(params=BACKENDS)
def affine(request):
    return opdock.load_model(FIXTURES / "affine.onnx", backend=request.param)


def test_a_model_runs(affine):
    assert affine.run({"x": X})["y"].tolist() == [[3, 4], [5, 7]]
    assert affine.run({"x": X.T}, outputs=["y"], timeout=60)["y"].tolist() == [[3, 7], [3, 7]]
    assert (affine.inputs[0].name, affine.inputs[0].dtype, affine.inputs[0].shape[1]) == ("x", "f32", 2)
    y = np.zeros_like(X)
    assert affine.run({"x": X}, out={"y": y})["y"] is y and y[1, 1] == 7


def test_a_run_that_does_not_fit_is_refused(affine):
    for inputs in {}, {"z": X}, {"x": X.astype("f8")}, {"x": [1.0, 2.0]}, X, [X]:
        with pytest.raises(opdock.ArgumentError):
            affine.run(inputs)
    for named in {"out": {"y": X}}, {"out": X}, {"outputs": ["z"]}, {"timeout": -1}:
        with pytest.raises(opdock.ArgumentError):
            affine.run({"x": X}, **named)


def test_a_model_loads_from_bytes_or_says_why_not():
    assert opdock.load_model((FIXTURES / "affine.onnx").read_bytes()).backend == "onnxruntime"
    for source, code in (FIXTURES / "absent.onnx", "not_found"), (b"nonsense", "no_usable_backend"):
        with pytest.raises(opdock.LoadError) as failure:
            opdock.load_model(source)
        assert failure.value.code == code


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("ending", ["interrupted", "timed_out"])
def test_ctrl_c_and_a_timeout_end_a_run(backend, ending):
    script = """
        import os, signal, threading
        # A process that a shell starts in the background ignores SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model, x = opdock.load_model("looping.onnx", backend=sys.argv[1]), np.ones(4, "f4")
        timeout = 0.05 if sys.argv[2] == "timed_out" else None
        try:
            if timeout is None:
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            model.run({"x": x, "turns": np.array(2**31 - 1)}, timeout=timeout)
        except KeyboardInterrupt:
            print("interrupted")
        except opdock.RunError as error:
            print(error.code)
        # rten cannot be interrupted, so that run may still have all its threads.
        assert sys.argv[1] == "rten" or model.run({"x": x, "turns": np.array(1)})["y"][0] == -1
    """
    assert python(script, backend, ending) == ending


@pytest.mark.parametrize("before", ["", "import onnxruntime"])
def test_the_installed_onnxruntime_is_used_and_still_imports(before):
    script = f"""
        {before}
        tokens = np.arange(101, 117)[None]
        inputs = dict(input_ids=tokens, attention_mask=tokens * 0 + 1, token_type_ids=tokens * 0)
        model = opdock.load_model(sys.argv[1])
        ours = model.run(inputs)["last_hidden_state"]
        import onnxruntime
        theirs = onnxruntime.InferenceSession(sys.argv[1]).run(None, inputs)[0]
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
        np.testing.assert_array_equal(model.run(inputs)["last_hidden_state"], ours)
        print(onnxruntime.__path__[0] + "/capi/libonnxruntime.so" in open("/proc/self/maps").read())
    """
    assert python(script, os.environ["OPDOCK_TEST_MINILM"], PATH="/usr/bin") == "True"
