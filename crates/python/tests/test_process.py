"""Threads, processes, memory and exit."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdock
from conftest import FIXTURES, f32, python


def test_a_call_releases_the_gil(forms):
    flag = np.zeros(1, np.int32)
    waiting = threading.Thread(target=forms.wait, args=[flag])
    waiting.start()
    while flag[0] != 1:
        time.sleep(0.001)
    assert waiting.is_alive()
    flag[0] = 2
    waiting.join()


def test_threads_share_libraries_and_models():
    runtime = opdock.Runtime()

    def work(number):
        lib = runtime.load_library(FIXTURES / "libdemo.so")
        model = runtime.load_model(FIXTURES / "affine.onnx")
        for _ in range(200):
            y = model.run({"x": lib.scale_rows(f32([[1, 1]]), f32([number]))})["y"]
            assert y.tolist() == [[2 * number + 1, 3 * number + 1]]
        return lib

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(work, range(8)))) == 1


@pytest.mark.parametrize(("method", "backend"), [("fork", "onnxruntime"), ("spawn", "rten")])
def test_multiprocessing(method, backend, tmp_path):
    (tmp_path / "main.py").write_text(f"""
import multiprocessing, numpy as np, opdock
x = np.ones((1, 2), "f4")
def work(op, passed):
    # A forked child has the parent's objects too.
    y = globals().get("model", passed).run(dict(x=op(x, x[0, :1])))["y"]
    return opdock.load_library("libcdemo.so").clamp(y, high=3.5).tolist()
if __name__ == "__main__":
    lib, model = opdock.load_library("libdemo.so"), opdock.load_model("affine.onnx", backend="{backend}")
    model.run(dict(x=x))
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        print(*pool.starmap(work, [(lib.scale_rows, model)] * 2))
        print(pool.apply_async(lib.scale_rows, (x, x), error_callback=lambda error: print(error.code)).wait())
""")
    printed = python("import runpy; runpy.run_path(sys.argv[1], run_name='__main__')", tmp_path / "main.py")
    assert printed.splitlines() == ["[[3.0, 3.5]] [[3.0, 3.5]]", "invalid_argument", "None"]


def test_a_forked_child_is_told_that_rten_has_lost_its_threads():
    script = """
        import os
        model = opdock.load_model("affine.onnx", backend="rten")
        if os.fork() == 0:
            try:
                model.run({"x": np.ones((1, 2), "f4")})
            except opdock.LoadError as error:
                print(error)
        else:
            assert os.wait()[1] == 0
    """
    assert "spawn a new process" in python(script)


def test_a_million_calls_leave_memory_flat():
    script = """
        lib, model = opdock.load_library("libdemo.so"), opdock.load_model("affine.onnx")
        x, scale, y = np.ones((2, 2), "f4"), np.ones(2, "f4"), np.ones((2, 2), "f4")
        def resident_after(count):
            for turn in range(count // 2):
                lib.scale_rows(lib.scale_rows(x, scale, alpha=turn * 0.5), scale, out=y)
                if turn % 100 == 0:
                    own = lib.scale_rows(opdock.copy(x, "cpu"), scale)
                    own.__dlpack__(), own.__dlpack__(max_version=(1, 0)), model.run({"x": own})
                    try:
                        lib.scale_rows(x, x)
                    except opdock.ArgumentError:
                        pass
            return int(open("/proc/self/statm").read().split()[1]) * 4096, sys.getrefcount(x)
        (before, references), (after, same) = resident_after(20_000), resident_after(1_000_000)
        assert references == same
        print(after - before)
    """
    assert int(python(script)) < 256 * 1024


def test_a_result_outlives_its_library_and_its_runtime():
    script = """
        import gc, weakref
        runtime, x = opdock.Runtime(), np.ones((1000, 2), "f4")
        lib, model = runtime.load_library("libdemo.so"), runtime.load_model("affine.onnx")
        results = [lib.scale_rows(x, x[:, 0] * 3), model.run({"x": x})["y"], runtime.copy(x * 3, "cpu")]
        gone = [weakref.ref(it) for it in (runtime, lib, model)]
        del runtime, lib, model
        gc.collect()
        litter = [np.zeros(2000, "f4") for _ in range(100)]
        print([it() for it in gone], [np.asarray(it)[:, 0].sum().item() for it in results])
    """
    assert python(script) == "[None, None, None] [3000.0, 3000.0, 3000.0]"


@pytest.mark.parametrize("backend", ["onnxruntime", "rten"])
def test_the_interpreter_exits_cleanly_with_calls_in_flight(backend):
    script = """
        import threading, time
        forms, model = opdock.load_library("libforms.so"), opdock.load_model("looping.onnx", backend=sys.argv[1])
        x = np.ones(4, "f4")
        class Slow:
            def __dlpack__(self, **options):
                time.sleep(0.001)
                return x.__dlpack__(**options)
        def refused():
            try:
                forms.gate(x, z=1)
            except opdock.Error:
                pass
        def repeat(work, started):
            while True:
                work()
                started.set()
        for work in [
            lambda: forms.gate(x),
            lambda: forms.gate(Slow()),
            refused,
            lambda: forms.wait(np.zeros(1, "i4"), milliseconds=20),
            lambda: model.run({"x": x, "turns": np.array(1000)}),
            lambda: model.run({"x": x, "turns": np.array(1000)}, timeout=60),
        ]:
            started = threading.Event()
            threading.Thread(target=repeat, args=(work, started), daemon=True).start()
            assert started.wait(60)
        # The interpreter then lingers in its teardown, so that each thread asks for the GIL during it.
        class Lingers:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        sys.lingers = Lingers()
        print("done")
    """
    assert python(script, backend) == "done"
